// Package sqlwords reads a statement as a flat list of words, for simple questions about its text.
package sqlwords

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Words is SQL as a list of names, keywords in lower case, and symbols.
type Words []string

// Of returns the words of a statement. For a DO block, they include the words of its
// body and of the strings in it, which it may execute. Any other string becomes the
// single word "'". In a statement of over a megabyte, every number becomes "0", and a
// clause that repeats an earlier one is left out.
func Of(statement sqltext.Statement) Words {
	statement, depth := statement.Written(), 0
	if statement.HasPrefix(sqltext.Postgres, "do") {
		depth = 2
	}
	if len(statement.SQL) > hugeStatement {
		return digestOf(statement.SQL, depth)
	}
	var words Words
	for token := range sqlparse.Code(sqltext.Postgres, statement.SQL, depth) {
		// A statement that is put together from several strings goes on past the end of each.
		if token != sqlparse.EndOfString {
			words = append(words, wordFor(token))
		}
	}
	return words
}

// Mentions reports whether a statement's text has any of the phrases, in any case and with any spacing.
// Strings and comments count, so a function's body does. An INSERT is taken to be data, and mentions nothing.
func Mentions(statement sqltext.Statement, phrases ...string) bool {
	if statement.HasPrefix(sqltext.Postgres, "insert") {
		return false
	}
	text := strings.Join(strings.Fields(strings.ToLower(statement.SQL)), " ")
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func wordFor(token sqltext.Token) string {
	switch {
	case token.Kind == sqltext.String:
		return "'"
	case token.IsName():
		return token.Name()
	}
	return token.Text
}

// Has reports whether any of the words occurs.
func (w Words) Has(anyOf ...string) bool {
	return slices.ContainsFunc(w, func(word string) bool { return slices.Contains(anyOf, word) })
}

// StartsWith reports whether the first word is one of these.
func (w Words) StartsWith(anyOf ...string) bool { return len(w) > 0 && w[:1].Has(anyOf...) }

// RunsCode reports whether the statement may run functions, and so do what its words do not show.
func (w Words) RunsCode() bool { return w.StartsWith("do", "call", "select", "with", "execute") }

// Index returns where the phrase first occurs, or -1.
func (w Words) Index(phrase ...string) int {
	for i := 0; i+len(phrase) <= len(w); i++ {
		if slices.Equal(w[i:i+len(phrase)], phrase) {
			return i
		}
	}
	return -1
}

// HasPhrase reports whether the words occur one after the other.
func (w Words) HasPhrase(phrase ...string) bool { return w.Index(phrase...) >= 0 }

// After returns the names that follow any of the keywords, without their schemas.
func (w Words) After(keywords ...string) (names []string) {
	for i := 1; i < len(w); i++ {
		if !slices.Contains(keywords, w[i-1]) {
			continue
		}
		for i+2 < len(w) && w[i+1] == "." {
			i += 2
		}
		names = append(names, w[i])
	}
	return names
}

// Split cuts the words at each separator that is outside brackets. It stops at a closing
// bracket that has no opening one.
func (w Words) Split(separators ...string) []Words {
	var pieces []Words
	start, depth := 0, 0
	for i, word := range w {
		switch {
		case word == "(" || word == "[":
			depth++
		case word == ")" || word == "]":
			if depth--; depth < 0 {
				return append(pieces, w[start:i])
			}
		case depth == 0 && slices.Contains(separators, word):
			pieces, start = append(pieces, w[start:i]), i+1
		}
	}
	return append(pieces, w[start:])
}
