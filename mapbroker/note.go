package mapbroker

import "strings"

// note is what the last run left in the version row, as key=value pairs. It has
// more keys, which only the server reads: see pawl_run_note.
type note struct {
	// by is the fingerprint of the template whose functions that run installed,
	// and build is that build's version.
	by    string
	build int64

	// exact is set if it made no exception for functions with more parameters.
	exact bool

	// functions are the digests of those functions as the run left them.
	functions functionDigests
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
		}
	}
	return n
}
