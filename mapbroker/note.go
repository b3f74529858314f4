package mapbroker

import (
	"fmt"
	"strings"
)

// note is what the last run left in the version row, as key=value pairs.
type note struct {
	// by is the fingerprint of the template whose functions that run installed,
	// and build is that build's version.
	by    string
	build int64

	// exact is set if it made no exception for functions with more parameters.
	exact bool

	// functions are the digests of those functions as the run left them.
	functions functionDigests

	// definitions has a digest for each view and trigger that the template
	// defined, separated by commas.
	definitions string
}

func parseNote(text string) note {
	var n note
	for field := range strings.FieldsSeq(text) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "by":
			n.by = value
		case "build":
			n.build = int64(number(value))
		case "exact":
			n.exact = value == "t"
		case "functions":
			n.functions.portable = value
		case "parsed":
			n.functions.parsed = value
		case "catalog":
			n.functions.catalog = value
		case "definitions":
			n.definitions = value
		}
	}
	return n
}

// definitionsSetting carries the digests of the views and triggers from the end
// of the run to the note. It lasts for the transaction.
const definitionsSetting = "pawl.definitions"

// noteSQL is the expression for the note. The time sets each run's apart, so that
// one whose COMMIT went unanswered can tell whether it took effect.
func (r *run) noteSQL(definitions string) string {
	flag := "f"
	if r.exact {
		flag = "t"
	}
	return fmt.Sprintf("'by=%s build=%d exact=%s ' || (SELECT %s FROM %s) || ' at=' || round(extract(epoch FROM now()) * 1e6) || ' definitions=' || %s",
		r.template.fingerprint, r.build(), flag, r.functionDigestsSQL(), r.template.installedFunctions(), definitions)
}
