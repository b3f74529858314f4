package postgres

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// words is a statement, less its comments, from some token on.
type words []sqltext.Token

func (w words) at(phrase ...string) bool {
	return len(w) >= len(phrase) && slices.EqualFunc(w[:len(phrase)], phrase, sqltext.Token.Is)
}

func (w *words) skip(phrase ...string) bool {
	found := w.at(phrase...)
	if found {
		*w = (*w)[len(phrase):]
	}
	return found
}

func (w *words) skipEach(optional ...string) {
	for _, word := range optional {
		w.skip(word)
	}
}

func (w *words) skipPast(phrase ...string) bool {
	for ; len(*w) > 0; *w = (*w)[1:] {
		if w.skip(phrase...) {
			return true
		}
	}
	return false
}

// name takes a name that may be qualified, and returns "" if none comes next.
func (w *words) name() string {
	var parts []string
	for len(*w) > 0 && ((*w)[0].Kind == sqltext.Word || (*w)[0].Kind == sqltext.QuotedName) {
		part := (*w)[0].Text
		if (*w)[0].Kind == sqltext.Word {
			part = (*w)[0].Name()
		}
		parts, *w = append(parts, part), (*w)[1:]
		if !w.skip(".") {
			break
		}
	}
	return strings.Join(parts, ".")
}

func (w words) hasSeveralActions() bool {
	depth := 0
	return slices.ContainsFunc(w, func(token sqltext.Token) bool {
		if token.Is("(") {
			depth++
		} else if token.Is(")") {
			depth--
		}
		return depth == 0 && token.Is(",")
	})
}
