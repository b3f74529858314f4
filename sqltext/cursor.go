package sqltext

import "slices"

// A Cursor holds the tokens that are left to read, for code that parses a small part of a
// statement. A copy reads on without moving the original. Words are compared as [Token.Is] does.
type Cursor []Token

// At reports whether the phrase comes next.
func (c Cursor) At(phrase ...string) bool {
	return len(c) >= len(phrase) && slices.EqualFunc(c[:len(phrase)], phrase, Token.Is)
}

// AtAny reports whether the next token is one of the words.
func (c Cursor) AtAny(words ...string) bool { return len(c) > 0 && c[0].IsAny(words...) }

// Has reports whether the word is still to come.
func (c Cursor) Has(word string) bool {
	return slices.ContainsFunc(c, func(t Token) bool { return t.Is(word) })
}

// Next consumes one token and returns it. At the end it returns the zero Token.
func (c *Cursor) Next() (token Token) {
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

// Identifier consumes a name, quoted or not, and returns its [Token.Name]. It returns "" if
// something else comes next.
func (c *Cursor) Identifier() string {
	if len(*c) == 0 || !(*c)[0].IsName() {
		return ""
	}
	return c.Next().Name()
}

// QualifiedName consumes a name such as schema.table, and returns its parts without the dots.
func (c *Cursor) QualifiedName() (parts []Token) {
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
