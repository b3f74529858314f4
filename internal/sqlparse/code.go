package sqlparse

import (
	"iter"

	"github.com/pawlmigrate/pawl/sqltext"
)

// EndOfString follows the tokens that [Code] has found in a string. It reads as a semicolon, so that a
// statement in a string ends with the string. It is not equal to any token of a text.
var EndOfString = sqltext.Token{Kind: sqltext.Symbol, Text: ";"}

// Code yields the tokens that a server may run. It leaves out comments, and opens MySQL's /*! */.
//
// A string may be code too: the body of a block, or SQL that a block executes. So strings are replaced by their
// own tokens, down to the given depth. At depth 0 they stay strings, and at 1 only the strings within strings do.
// A token's Offset is into the string or the comment that holds it.
func Code(d sqltext.Dialect, sql string, depth int) iter.Seq[sqltext.Token] {
	return func(yield func(sqltext.Token) bool) { yieldCode(d, sql, depth, yield) }
}

// Names returns the names among the tokens of [Code].
func Names(d sqltext.Dialect, sql string, depth int) map[string]bool {
	names := map[string]bool{}
	for token := range Code(d, sql, depth) {
		if token.IsName() {
			names[token.Name()] = true
		}
	}
	return names
}

func yieldCode(d sqltext.Dialect, sql string, depth int, yield func(sqltext.Token) bool) bool {
	for token := range d.Tokens(sql) {
		more := true
		switch {
		case token.Kind == sqltext.Comment:
		case token.Kind == sqltext.CodeComment:
			more = yieldCode(d, token.Value(), depth, yield)
		case token.Kind == sqltext.String && depth > 0:
			more = yieldCode(d, token.Value(), depth-1, yield) && yield(EndOfString)
		default:
			more = yield(token)
		}
		if !more {
			return false
		}
	}
	return true
}
