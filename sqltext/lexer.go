package sqltext

import "strings"

const (
	byteOrderMark = "\uFEFF"
	whiteSpace    = " \t\n\r\f\v"
	maxDelimiter  = 15 // the mysql client's limit
)

const (
	space uint8 = 1 << iota
	letter
	digit
	dollar
	operator // may be part of a PostgreSQL operator
	single   // always a token by itself

	wordPart = letter | digit | dollar
)

var classes = func() (table [256]uint8) {
	for class, members := range map[uint8]string{
		space:    whiteSpace,
		letter:   "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_",
		digit:    "0123456789",
		dollar:   "$",
		operator: "+-*/<>=~!@#%^&|`?",
		single:   "(),;",
	} {
		for _, c := range []byte(members) {
			table[c] = class
		}
	}
	for c := 0x80; c < len(table); c++ {
		table[c] = letter
	}
	return table
}()

// skip returns the offset of the first byte from i on that is not of the class.
func skip(text string, i int, class uint8) int {
	for i < len(text) && classes[text[i]]&class != 0 {
		i++
	}
	return i
}

// at returns the byte at i, or 0 past the end.
func at(text string, i int) byte {
	if i < len(text) {
		return text[i]
	}
	return 0
}

// A lexer is a position in a text. Copy it to look ahead.
type lexer struct {
	text    string
	pos     int
	dialect Dialect

	signsEnd int       // PostgreSQL: the end of the + and - signs that were cut off the end of an operator
	copying  copyState // PostgreSQL

	delimiter    string       // MySQL: empty while it is the semicolon
	midStatement bool         // MySQL: DELIMITER would be a name here
	dollarBody   bodyCue      // MySQL
	backslash    backslashUse // MySQL
}

func (d Dialect) lex(text string) lexer {
	return lexer{text: text, dialect: d, pos: textStart(text)}
}

func textStart(text string) int { return len(text) - len(strings.TrimPrefix(text, byteOrderMark)) }

func (l *lexer) next() Token {
	text := l.text
	start := skip(text, l.pos, space)
	if start >= len(text) {
		l.pos = len(text)
		return Token{Offset: len(text)}
	}
	if l.copying.rowsAt > 0 && start >= l.copying.rowsAt {
		return l.scanRows()
	}
	var kind TokenKind
	var end int
	switch class := classes[text[start]]; {
	case l.dialect == MySQL:
		kind, end = l.scanMySQL(start)
	case class == single:
		if kind, end = Symbol, start+1; text[start] == ';' {
			l.endStatement(start)
		}
	case class == letter:
		kind, end = Word, skip(text, start+1, wordPart)
		if end == start+1 {
			kind, end = l.scanLetter(start)
		} else if lower(text[start+1]) == 't' && hasPrefixFold(text[start:end], "std") {
			l.copying.namesStream = true
		}
	case startsNumber(text, start):
		kind, end = Number, numberEnd(text, start)
	case l.dialect == SQLite:
		kind, end = scanSQLite(text, start)
	default:
		kind, end = l.scanPostgres(start)
	}
	l.pos = end
	return Token{Kind: kind, dialect: l.dialect, Text: text[start:end], Offset: start}
}

// nextCode returns the next token that is not a comment.
func (l *lexer) nextCode() Token {
	for {
		if t := l.next(); t.Kind != Comment {
			return t
		}
	}
}

// accept moves past the words if all of them come next.
func (l *lexer) accept(words ...string) bool {
	ahead := *l
	for _, word := range words {
		if !ahead.nextCode().Is(word) {
			return false
		}
	}
	*l = ahead
	return true
}

// acceptAny moves past the next token if it is one of the words.
func (l *lexer) acceptAny(words ...string) bool {
	ahead := *l
	if !ahead.nextCode().IsAny(words...) {
		return false
	}
	*l = ahead
	return true
}

// seek moves past the first place where the words stand outside parentheses.
// It stays put if there is none.
func (l *lexer) seek(first string, rest ...string) bool {
	ahead, depth := *l, 0
	for t := ahead.nextCode(); t.Kind != endOfText; t = ahead.nextCode() {
		switch {
		case t.Is("("):
			depth++
		case t.Is(")"):
			depth--
		case depth == 0 && t.Is(first) && ahead.accept(rest...):
			*l = ahead
			return true
		}
	}
	return false
}

// scanLetter scans a one-letter word, or the quote that it is the prefix of.
func (l *lexer) scanLetter(start int) (TokenKind, int) {
	text, prefix := l.text, lower(l.text[start])
	quoted := at(text, start+1) == '\''
	switch {
	case l.dialect != Postgres:
		if quoted && l.dialect == MySQL && strings.IndexByte("xbn", prefix) >= 0 {
			return l.scanMySQLString(start + 1)
		} else if quoted && prefix == 'x' {
			return scanQuoted(String, text, start+1, false)
		}
	case quoted && strings.IndexByte("ebxn", prefix) >= 0:
		return scanPostgresString(text, start+1, prefix == 'e')
	case prefix == 'u' && strings.HasPrefix(text[start+1:], "&'"):
		return scanPostgresString(text, start+2, false)
	case prefix == 'u' && strings.HasPrefix(text[start+1:], `&"`):
		return scanQuoted(QuotedName, text, start+2, false)
	}
	return Word, start + 1
}

// scanQuoted scans from the quote at start to its partner. A doubled quote
// stands for itself.
func scanQuoted(kind TokenKind, text string, start int, backslashes bool) (TokenKind, int) {
	quote := text[start]
	for i := start + 1; ; i++ {
		n := strings.IndexByte(text[i:], quote)
		if n < 0 {
			return Unclosed, len(text)
		}
		i += n
		if backslashes && (i-len(strings.TrimRight(text[:i], `\`)))%2 == 1 {
			continue
		}
		if i++; at(text, i) != quote {
			return kind, i
		}
	}
}

// scanThrough scans to the end of the first closer at or after from.
func scanThrough(kind TokenKind, text string, from int, closer string) (TokenKind, int) {
	n := strings.Index(text[from:], closer)
	if n < 0 {
		return Unclosed, len(text)
	}
	return kind, from + n + len(closer)
}

// lineEnd returns the offset of the first CR or LF from i on.
func lineEnd(text string, i int) int {
	for i < len(text) && text[i] != '\n' && text[i] != '\r' {
		i++
	}
	return i
}

// lineFeedEnd is lineEnd for SQLite and MySQL, where a lone CR ends no comment.
func lineFeedEnd(text string, i int) int {
	line, _, _ := strings.Cut(text[i:], "\n")
	return i + len(strings.TrimRight(line, "\r"))
}

func startsNumber(text string, i int) bool {
	return classes[text[i]] == digit || text[i] == '.' && classes[at(text, i+1)] == digit
}

// numberEnd returns the offset past a number. It includes letters, since 0x1F and 1_000 are
// numbers, and 1a is not the same as 1 a.
func numberEnd(text string, start int) int {
	i := skip(text, start, digit|letter)
	if lower(at(text, start+1)) == 'x' {
		return i
	}
	if at(text, i) == '.' && at(text, i+1) != '.' {
		i = skip(text, i+1, digit|letter)
	}
	if sign := at(text, i); (sign == '+' || sign == '-') && lower(text[i-1]) == 'e' && classes[at(text, i+1)] == digit {
		i = skip(text, i+1, digit|letter)
	}
	return i
}

// symbolEnd returns the offset past a symbol in SQLite and MySQL, which have a fixed set of operators.
func symbolEnd(text string, start int) int {
	switch text[start:min(start+3, len(text))] {
	case "<=>", "->>":
		return start + 3
	}
	switch text[start:min(start+2, len(text))] {
	case "<=", ">=", "<>", "!=", "==", "<<", ">>", "||", "&&", ":=", "->", "@@":
		return start + 2
	}
	return start + 1
}

func scanSQLite(text string, start int) (TokenKind, int) {
	switch c, following := text[start], at(text, start+1); {
	case c == '\'':
		return scanQuoted(String, text, start, false)
	case c == '"' || c == '`':
		return scanQuoted(QuotedName, text, start, false)
	case c == '[':
		return scanThrough(QuotedName, text, start, "]")
	case c == '$':
		return Word, skip(text, start, wordPart)
	case c == '-' && following == '-':
		return Comment, lineFeedEnd(text, start)
	case c == '/' && following == '*':
		return scanThrough(Comment, text, start+2, "*/")
	}
	return Symbol, symbolEnd(text, start)
}
