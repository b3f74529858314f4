package fleet

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// ErrNoTargets means that a pattern matches nothing, or that a list of targets is empty. Nothing was run.
var ErrNoTargets = errors.New("nothing to work on")

// Error names the targets that failed, or that Check found not ready. [errors.Is] and [errors.As]
// look at the error of each group.
type Error struct {
	// Groups are in the order of their first targets.
	Groups []Group

	// summary is such as "2 of 50 targets failed".
	summary string
}

// Group is a set of targets that have the same error. The comparison ignores the target's own name in the
// text and, for a refused statement, the server's detail. Each [Outcome] has its target's exact error.
type Group struct {
	Targets []string

	// Err is the error of the first target.
	Err error
}

// Summary counts the targets, as in "2 of 50 targets failed".
func (e *Error) Summary() string { return e.summary }

func (e *Error) Error() string {
	lines := []string{e.summary + ":"}
	for _, group := range e.Groups {
		lines = append(lines, fmt.Sprintf("%s: %v", strings.Join(group.Targets, ", "), group.Err))
	}
	return strings.Join(lines, "\n")
}

func (e *Error) Unwrap() []error {
	errs := make([]error, len(e.Groups))
	for i, group := range e.Groups {
		errs[i] = group.Err
	}
	return errs
}

// errorFor takes an error from each outcome with errorOf, and groups them. It returns nil if there are none.
func (r *Report) errorFor(what string, errorOf func(*Outcome) error) error {
	var groups []Group
	places, count := map[string]int{}, 0
	for i := range r.Targets {
		outcome := &r.Targets[i]
		err := errorOf(outcome)
		if err == nil {
			continue
		}
		key := withoutName(gist(err), outcome.Name)
		if _, known := places[key]; !known {
			places[key], groups = len(groups), append(groups, Group{Err: err})
		}
		groups[places[key]].Targets = append(groups[places[key]].Targets, outcome.Name)
		count++
	}
	if count == 0 {
		return nil
	}
	return &Error{Groups: groups, summary: fmt.Sprintf("%d of %d targets %s", count, len(r.Targets), what)}
}

// gist returns an error's text without what differs between targets that have the same
// fault: the rows, the blockers and the times.
func gist(err error) string {
	refused, ok := errors.AsType[*driver.StatementError](err)
	switch {
	case !ok:
		return err.Error()
	case errors.Is(err, engine.ErrLockTimeout):
		return refused.Location() + ": " + engine.ErrLockTimeout.Error()
	}
	return refused.Location() + ": " + refused.Code + ": " + refused.Message
}

// withoutName removes a name wherever it is not part of a longer word.
func withoutName(text, name string) string {
	isWord := func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	parts := strings.Split(text, name)
	var kept strings.Builder
	for i, part := range parts[:len(parts)-1] {
		kept.WriteString(part)
		before, _ := utf8.DecodeLastRuneInString(part)
		after, _ := utf8.DecodeRuneInString(parts[i+1])
		if isWord(before) || isWord(after) {
			kept.WriteString(name)
		}
	}
	return kept.String() + parts[len(parts)-1]
}
