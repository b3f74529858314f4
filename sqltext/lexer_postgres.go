package sqltext

import "strings"

func (l *lexer) scanPostgres(start int) (TokenKind, int) {
	text := l.text
	switch c, following := text[start], at(text, start+1); {
	case c == '\'':
		return scanPostgresString(text, start, false)
	case c == '"':
		return scanQuoted(QuotedName, text, start, false)
	case c == '$':
		return scanDollar(text, start)
	case c == '-' && following == '-':
		return Comment, lineEnd(text, start)
	case c == '/' && following == '*':
		return scanNestedComment(text, start)
	case c == '\\':
		return Command, lineEnd(text, start)
	case c == ':' && (following == ':' || following == '='), c == '.' && following == '.':
		return Symbol, start + 2
	case classes[c] == operator && start >= l.signsEnd:
		return Symbol, l.operatorEnd(start)
	}
	return Symbol, start + 1
}

// operatorEnd returns the offset past an operator, by the server's rules. An operator stops where a
// comment starts. One that is made only of standard SQL's signs does not end in + or -, so =-1 is =
// -1.
func (l *lexer) operatorEnd(start int) int {
	text, end := l.text, start+1
	for classes[at(text, end)] == operator &&
		!strings.HasPrefix(text[end:], "--") && !strings.HasPrefix(text[end:], "/*") {
		end++
	}
	if end == start+1 || strings.ContainsAny(text[start:end], "~!@#%^&|`?") {
		return end
	}
	l.signsEnd = end
	return start + max(1, len(strings.TrimRight(text[start:end], "+-")))
}

func scanDollar(text string, start int) (TokenKind, int) {
	if end := skip(text, start+1, digit); end > start+1 {
		return Parameter, end
	}
	tagEnd := skip(text, start+1, letter|digit)
	if at(text, tagEnd) != '$' {
		return Symbol, start + 1
	}
	return scanThrough(String, text, tagEnd+1, text[start:tagEnd+1])
}

func scanNestedComment(text string, start int) (TokenKind, int) {
	depth := 0
	for i := start; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			if depth--; depth == 0 {
				return Comment, i + 2
			}
			i++
		}
	}
	return Unclosed, len(text)
}

// scanPostgresString scans a string and its continuations, in which the
// backslashes of an E string keep their meaning.
func scanPostgresString(text string, quote int, backslashes bool) (TokenKind, int) {
	for {
		kind, end := scanQuoted(String, text, quote, backslashes)
		if quote = continuation(text, end); quote < 0 {
			return kind, end
		}
	}
}

// continuation returns the offset of the quote that continues a string that ended at i, or -1.
// There must be a line end between the two, and nothing else but white space and line comments.
func continuation(text string, i int) int {
	for newLine := false; ; {
		switch c := at(text, i); {
		case classes[c] == space:
			newLine = newLine || c == '\n' || c == '\r'
			i++
		case c == '-' && at(text, i+1) == '-':
			i = lineEnd(text, i)
		case c == '\'' && newLine:
			return i
		default:
			return -1
		}
	}
}

// cutPart cuts the text of a single-quoted PostgreSQL string after its first
// closing quote. The rest starts at the next opening one.
func cutPart(text string, backslashes bool) (part, rest string) {
	_, end := scanQuoted(String, text, strings.IndexByte(text, '\''), backslashes)
	if next := continuation(text, end); next >= 0 {
		rest = text[next:]
	}
	return text[:end], rest
}

// commandName returns the first word of a Command token.
func commandName(t Token) string {
	if end := strings.IndexAny(t.Text, whiteSpace); end >= 0 {
		return t.Text[:end]
	}
	return t.Text
}

// isOnlyForClient reports whether a Command token asks nothing of the server: a well-formed DELIMITER, or
// the \restrict and \unrestrict that pg_dump puts around its output.
func isOnlyForClient(t Token) bool {
	if t.dialect == MySQL {
		return chosenDelimiter(t.Text) != ""
	}
	name := commandName(t)
	return (name == `\restrict` || name == `\unrestrict`) && len(strings.Fields(t.Text)) <= 2
}
