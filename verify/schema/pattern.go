package schema

import (
	"regexp"
	"slices"
	"strings"
)

// Pattern selects objects by name, with or without the schema, and with or without
// quotes: jobs, public.jobs, jobs.state, events_*, audit.*. A * stands for any text, and
// every other character for itself. A function also matches without its arguments, and a
// grant matches as "jobs to reader". An object that is in no schema matches with its kind
// in front, as in "publication *".
type Pattern struct{ name *regexp.Regexp }

// NewPattern returns a pattern that matches an object if any of the texts does.
func NewPattern(texts ...string) Pattern {
	if len(texts) == 0 {
		return Pattern{}
	}
	choices := make([]string, len(texts))
	for i, text := range texts {
		choices[i] = strings.ReplaceAll(regexp.QuoteMeta(unquoted(text)), `\*`, ".*")
	}
	return Pattern{regexp.MustCompile(`(?s)^(?:` + strings.ToValidUTF8(strings.Join(choices, "|"), "\uFFFD") + `)$`)}
}

// Matches reports whether the pattern selects the object.
func (p Pattern) Matches(object *Object) bool {
	if p.name == nil {
		return false
	}
	names := []string{unquoted(object.Name)}
	switch object.Kind {
	case Function:
		names = append(names, object.Schema+"."+object.Local)
	case Other:
		if object.Schema != "" {
			names = append(names, object.Schema+"."+object.Local)
		}
	case Schema:
		names = append(names, object.Local+".") // so that audit.* takes the schema too
	case DefaultPrivileges, Publication, Published, EventTrigger:
		names = []string{unquoted(object.String())}
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return p.name.MatchString(name) || p.name.MatchString(strings.TrimPrefix(name, object.Schema+"."))
	})
}

func unquoted(name string) string { return strings.ReplaceAll(name, `"`, "") }

// Without returns a copy of the snapshot that lacks the objects for which drop is true,
// and their parts.
func (s Snapshot) Without(drop func(*Object) bool) Snapshot {
	kept := make(Snapshot, len(s))
	parts := s.byParent()
	var keep func(parent string)
	keep = func(parent string) {
		for _, object := range parts[parent] {
			if drop(object) {
				continue
			}
			kept[object.Key()] = object
			if object.HasParts() {
				keep(object.Name)
			}
		}
	}
	keep("")
	return kept
}
