// Package sqlparse reads the few parts of a statement that pawl needs to understand, such as the table that an
// ALTER names. It works on the tokens of package sqltext.
package sqlparse

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// A Cursor holds the tokens that are left to read, for code that parses a small part of a
// statement. A copy reads on without moving the original. Words are compared as [sqltext.Token.Is] does.
type Cursor []sqltext.Token

// Head returns a statement's first tokens, at most n, since a statement can be megabytes long.
func Head(s sqltext.Statement, d sqltext.Dialect, n int) Cursor {
	head := make(Cursor, 0, min(n, 16))
	for token := range s.Tokens(d) {
		if head = append(head, token); len(head) == n {
			break
		}
	}
	return head
}

// At reports whether the phrase comes next.
func (c Cursor) At(phrase ...string) bool {
	return len(c) >= len(phrase) && slices.EqualFunc(c[:len(phrase)], phrase, sqltext.Token.Is)
}

// AtAny reports whether the next token is one of the words.
func (c Cursor) AtAny(words ...string) bool { return len(c) > 0 && c[0].IsAny(words...) }

// Has reports whether the word is still to come.
func (c Cursor) Has(word string) bool {
	return slices.ContainsFunc(c, func(t sqltext.Token) bool { return t.Is(word) })
}

// Next consumes one token and returns it. At the end it returns the zero token.
func (c *Cursor) Next() (token sqltext.Token) {
	if len(*c) > 0 {
		token, *c = (*c)[0], (*c)[1:]
	}
	return token
}

// Accept consumes the phrase if it comes next, and reports whether it did.
func (c *Cursor) Accept(phrase ...string) bool {
	found := c.At(phrase...)
	if found {
		*c = (*c)[len(phrase):]
	}
	return found
}

// AcceptAny consumes the next token if it is one of the words, and reports whether it did.
func (c *Cursor) AcceptAny(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return c.Accept(word) })
}

// SkipPast moves beyond the next occurrence of the phrase, or to the end if
// there is none.
func (c *Cursor) SkipPast(phrase ...string) bool {
	for ; len(*c) > 0; c.Next() {
		if c.Accept(phrase...) {
			return true
		}
	}
	return false
}

// Identifier consumes a name, quoted or not, and returns its [sqltext.Token.Name]. It returns "" if
// something else comes next.
func (c *Cursor) Identifier() string {
	if len(*c) == 0 || !(*c)[0].IsName() {
		return ""
	}
	return c.Next().Name()
}

// QualifiedName consumes a name such as schema.table, and returns its parts without the dots.
func (c *Cursor) QualifiedName() (parts []sqltext.Token) {
	for more := true; more && len(*c) > 0 && (*c)[0].IsName(); more = c.Accept(".") {
		parts = append(parts, c.Next())
	}
	return parts
}

// List splits at the commas outside brackets, up to the end or to the bracket that closes the list.
// The result has at least one item, which may be empty.
func (c Cursor) List() []Cursor {
	var items []Cursor
	start, depth := 0, 0
	for i, t := range c {
		switch {
		case t.IsAny("(", "["):
			depth++
		case depth > 0 && t.IsAny(")", "]"):
			depth--
		case depth == 0 && t.Is(","):
			items, start = append(items, c[start:i]), i+1
		case t.Is(")"):
			return append(items, c[start:i])
		}
	}
	return append(items, c[start:])
}

// eachOutermost yields the index of each token that is outside all brackets and may be a keyword.
func (c Cursor) eachOutermost(yield func(int) bool) {
	depth := 0
	for i, t := range c {
		switch {
		case t.IsAny("(", "["):
			depth++
		case t.IsAny(")", "]"):
			depth--
		case depth > 0, i > 0 && (c[i-1].IsAny(".", "as") && !t.Is("select") || c[i-1].Is("distinct") && t.Is("from")):
		case !yield(i):
			return
		}
	}
}

// outermost returns the index of the first token outside all brackets that is one of the words, or len(c).
func (c Cursor) outermost(words ...string) int {
	for i := range c.eachOutermost {
		if c[i].IsAny(words...) {
			return i
		}
	}
	return len(c)
}

// Until returns what comes before the first of the words that stands outside all brackets, or else everything.
func (c Cursor) Until(words ...string) Cursor { return c[:c.outermost(words...)] }

// JoinName returns a qualified name as it was written, from the parts that [Cursor.QualifiedName] gave.
func JoinName(parts []sqltext.Token) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = part.Text
	}
	return strings.Join(texts, ".")
}

// TextIn returns the part of sql that the tokens span. They must have come from it.
func (c Cursor) TextIn(sql string) string {
	if len(c) == 0 {
		return ""
	}
	last := c[len(c)-1]
	return sql[c[0].Offset : last.Offset+len(last.Text)]
}
