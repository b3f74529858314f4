package sqltext

import (
	"iter"
	"slices"
)

// A TokenKind says what a [Token] is.
type TokenKind uint8

// The kinds of token.
const (
	Word        TokenKind = iota + 1 // a keyword or an unquoted name
	QuotedName                       // "name", U&"name", `name` or [name]
	String                           // with its prefix, if any; also dollar-quoted, or continued on a later line
	Number                           // without its sign
	Parameter                        // PostgreSQL's $1
	Symbol                           // an operator or a punctuation mark
	Comment                          // a line comment, without its line end, or a block comment
	CodeComment                      // a comment that MySQL acts on: /*! */, /*M! */ or /*+ */
	Command                          // a line meant for a client: psql's \name, or MySQL's DELIMITER
	Delimiter                        // what DELIMITER chose in place of the semicolon
	Unclosed                         // a comment or quote that runs to the end of the text
	CopyData                         // the lines after a COPY … FROM stdin, through the \. that ends them

	endOfText TokenKind = 0
)

// A Token is one lexical unit of SQL.
type Token struct {
	Kind    TokenKind
	dialect Dialect
	Text    string // as written
	Offset  int    // in bytes, from the start of the text
}

// Tokens yields every token of text, comments included. Only white space and
// a leading byte-order mark are left out.
func (d Dialect) Tokens(text string) iter.Seq[Token] {
	return func(yield func(Token) bool) {
		l := d.lex(text)
		for t := l.next(); t.Kind != endOfText && yield(t); {
			t = l.next()
		}
	}
}

// Is reports whether t is the given unquoted word, in any letter case, or the given symbol.
func (t Token) Is(word string) bool {
	return len(t.Text) == len(word) && (t.Kind == Word || t.Kind == Symbol) && equalFold(t.Text, word)
}

// IsAny reports whether the token [Token.Is] one of the words.
func (t Token) IsAny(words ...string) bool { return slices.ContainsFunc(words, t.Is) }

// IsName reports whether t is an unquoted word or a quoted name.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

func (t Token) isTerminator() bool {
	return t.Kind == Symbol && t.Text[0] == ';' || t.Kind == Delimiter
}

// Name returns the identifier that t spells: an unquoted word with its ASCII letters in lower case,
// a quoted one without its quotes and escapes.
func (t Token) Name() string {
	if t.Kind == QuotedName || t.Kind == String {
		return t.Value()
	}
	return lowerASCII(t.Text)
}

// equalFold ignores the case of ASCII letters only, as the servers do. Unicode's rules would also
// take the Kelvin sign for a K.
func equalFold(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if lower(a[i]) != lower(b[i]) {
			return false
		}
	}
	return true
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && equalFold(text[:len(prefix)], prefix)
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func lowerASCII(text string) string {
	lowered := []byte(text)
	for i, c := range lowered {
		lowered[i] = lower(c)
	}
	return string(lowered)
}
