// Package advice lets an error say what to do next in a way that a tool can show apart from the cause.
//
// The advice is the last thing that an error wraps:
//
//	fmt.Errorf("the template is empty: %w", advice.Of("write the whole schema there"))
package advice

import (
	"errors"
	"fmt"
	"strings"
)

type text string

func (t text) Error() string { return string(t) }

// Of formats some advice, for an error to wrap.
func Of(format string, args ...any) error { return text(fmt.Sprintf(format, args...)) }

// Apart returns an error's text without the advice that it wraps, and that advice, which may be empty.
func Apart(err error) (cause, advice string) {
	wrapped, found := errors.AsType[text](err)
	if cause, isLast := strings.CutSuffix(err.Error(), ": "+string(wrapped)); found && isLast {
		return cause, string(wrapped)
	}
	return err.Error(), ""
}
