package verify

import (
	"cmp"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// lineDiff shows the lines in which two definitions differ, with a few lines of context.
func lineDiff(left, right string) string {
	lines := func(text string) []byte { return []byte(cmp.Or(strings.TrimPrefix(text, "AS\n"), "(plain)") + "\n") }
	_, hunks, found := strings.Cut(string(diff.Diff("", lines(left), "", lines(right))), "\n@@")
	if !found {
		return "  (what differs is a password, or the object that it belongs to)"
	}
	var shown []string
	for line := range strings.Lines(hunks) {
		switch {
		case shown == nil:
			shown = []string{} // This is the rest of the first hunk's heading.
		case strings.HasPrefix(line, "@@"):
			shown = append(shown, "  ...")
		default:
			shown = append(shown, strings.TrimRight(line[:1]+" "+line[1:], " \n"))
		}
	}
	return strings.Join(shown, "\n")
}
