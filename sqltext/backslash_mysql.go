package sqltext

import "strings"

// A backslashUse says whether a backslash escapes a quote in a MySQL string. That depends on the
// session's sql_mode, which a text may or may not show. The driver checks it before it sends a
// statement that would end elsewhere without escapes.
type backslashUse uint8

const (
	undecided backslashUse = iota
	escapes
	isPlain
)

// scanMySQLString decides at the first string where it matters. A backslash is plain only
// if the rest of the text closes its quotes that way, and would not with escapes.
func (l *lexer) scanMySQLString(start int) (TokenKind, int) {
	kind, end := scanQuoted(String, l.text, start, l.backslash != isPlain)
	if l.backslash != undecided || !hasBackslashedQuote(l.text[start:end]) {
		return kind, end
	}
	if l.backslash = escapes; !l.closesQuotes(start, escapes) && l.closesQuotes(start, isPlain) {
		l.backslash = isPlain
	}
	return l.scanMySQLString(start)
}

func hasBackslashedQuote(text string) bool {
	return strings.Contains(text, `\'`) || strings.Contains(text, `\"`)
}

func (l *lexer) closesQuotes(from int, use backslashUse) bool {
	ahead, kind := lexer{text: l.text, backslash: use}, Symbol
	for from < len(l.text) {
		kind, from = ahead.scanMySQLPunctuation(from)
	}
	return kind != Unclosed
}

// followMode reads the rest of a file as a statement that sets the session's sql_mode asks.
func (p *parser) followMode(first Token, sql string) {
	if !first.Is("set") && first.Kind != CodeComment || len(sql) > 1<<10 {
		return
	}
	has := func(word string) bool { return strings.Contains(lowerASCII(sql), word) }
	switch {
	case !has("sql_mode") || has("global") || has("persist") || has("statement"):
	case has("no_backslash_escapes") && !has("replace"):
		p.backslash = isPlain
	case p.backslash == isPlain:
		p.backslash = undecided
	}
}

// explainEscapes gives an error a clearer reason if it arose because a backslash before a quote was
// read as an escape, in a file that means it as a plain backslash.
func explainEscapes(text string, fault *Error) {
	if !hasBackslashedQuote(text) {
		return
	}
	plain := strings.ReplaceAll(text, `\`, "_")
	p := parser{lexer: MySQL.lex(plain), script: &Script{}, place: startOf(plain)}
	if p.run(func(Statement) bool { return true }) == nil {
		fault.Advice += ". If a backslash before a quote is no escape, start the file with " +
			"SET sql_mode = CONCAT(@@sql_mode, ',NO_BACKSLASH_ESCAPES')"
	}
}
