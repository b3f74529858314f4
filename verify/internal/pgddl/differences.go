package pgddl

import (
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// ListDifferences describes the first few differences, each on a new line, for the end of an error.
// result and wanted say what the left and the right schema are.
func ListDifferences(result, wanted string, differences []schema.Difference) string {
	const few = 10
	indent := strings.NewReplacer("\n", "\n      ").Replace
	var text strings.Builder
	for _, d := range differences[:min(few, len(differences))] {
		switch left, right := d.Sides(); {
		case d.Left == nil:
			fmt.Fprintf(&text, "\n  %v is only in %s", d.Right, wanted)
		case d.Right == nil:
			fmt.Fprintf(&text, "\n  %v is only in %s", d.Left, result)
		default:
			fmt.Fprintf(&text, "\n  %v differs\n    in %s: %s\n    in %s: %s",
				d.Left, result, indent(left), wanted, indent(right))
		}
	}
	if len(differences) > few {
		fmt.Fprintf(&text, "\n  and %d more", len(differences)-few)
	}
	return text.String()
}
