package sqltext

import "strings"

const delimiterCommand = "delimiter"

func (l *lexer) scanMySQL(start int) (TokenKind, int) {
	text := l.text
	if !l.midStatement && hasPrefixFold(text[start:], delimiterCommand) &&
		at(text, start+len(delimiterCommand)) <= ' ' {
		end := lineEnd(text, start)
		if l.delimiter = chosenDelimiter(text[start:end]); l.delimiter == ";" {
			l.delimiter = ""
		}
		return Command, end
	}
	if l.atDelimiter(start) {
		l.midStatement, l.dollarBody = false, l.dollarBody.after(";")
		return Delimiter, start + len(l.delimiter)
	}
	if l.dollarBody == bodyIsNext && text[start] == '$' {
		if tagEnd := skip(text, start+1, letter|digit); at(text, tagEnd) == '$' {
			l.dollarBody = noBody
			return scanThrough(String, text, tagEnd+1, text[start:tagEnd+1])
		}
	}
	kind, end := l.scanMySQLCode(start)
	if kind != Comment {
		l.midStatement, l.dollarBody = text[start] != ';', l.dollarBody.after(text[start:end])
	}
	return kind, end
}

// A bodyCue says whether $$ opens a quote, as it does after LANGUAGE … AS in
// MySQL 9. Anywhere else it is a name, or part of a delimiter.
type bodyCue uint8

const (
	noBody bodyCue = iota
	afterLanguage
	bodyIsNext
	bodiesAreCode // as checksums were first stored
)

func (c bodyCue) after(token string) bodyCue {
	switch {
	case c == bodiesAreCode:
		return c
	case token == ";":
		return noBody
	case c == noBody && !equalFold(token, "language"):
		return noBody
	case equalFold(token, "as"):
		return bodyIsNext
	}
	return afterLanguage
}

func (l *lexer) atDelimiter(i int) bool {
	return l.delimiter != "" && strings.HasPrefix(l.text[i:], l.delimiter)
}

// chosenDelimiter returns the argument of a DELIMITER line, or "" if the line
// does not hold exactly one that can be used.
func chosenDelimiter(line string) string {
	fields := strings.Fields(line[len(delimiterCommand):])
	if len(fields) == 0 || len(fields) > 1 && !startsMySQLLineComment(fields[1], 0) {
		return ""
	}
	delimiter := strings.Trim(fields[0], "'\"`")
	if len(delimiter) > maxDelimiter || strings.Contains(delimiter, `\`) {
		return ""
	}
	return delimiter
}

func (l *lexer) scanMySQLCode(start int) (TokenKind, int) {
	text := l.text
	switch c := text[start]; {
	case classes[c] == single:
		return Symbol, start + 1
	case classes[c]&(letter|dollar) != 0:
		end := start + 1
		for classes[at(text, end)]&wordPart != 0 && !l.atDelimiter(end) { // END$$ is two tokens
			end++
		}
		if end == start+1 {
			return l.scanLetter(start)
		}
		return Word, end
	case startsNumber(text, start):
		return Number, numberEnd(text, start)
	case strings.HasPrefix(text[start:], "/*M!999999"):
		// No server has that version. mariadb-dump uses such a comment to instruct the shell.
		return scanThrough(Comment, text, start+2, "*/")
	case strings.HasPrefix(text[start:], "/*!"), strings.HasPrefix(text[start:], "/*M!"):
		return l.scanVersionComment(start)
	case strings.HasPrefix(text[start:], "/*+"):
		return scanThrough(CodeComment, text, start+2, "*/")
	}
	return l.scanMySQLPunctuation(start)
}

// scanMySQLPunctuation scans a quote, a comment or a symbol.
func (l *lexer) scanMySQLPunctuation(start int) (TokenKind, int) {
	text := l.text
	switch c := text[start]; {
	case c == '\'' || c == '"':
		return l.scanMySQLString(start)
	case c == '`':
		return scanQuoted(QuotedName, text, start, false)
	case startsMySQLLineComment(text, start):
		return Comment, lineFeedEnd(text, start)
	case c == '/' && at(text, start+1) == '*':
		return scanThrough(Comment, text, start+2, "*/")
	}
	return Symbol, symbolEnd(text, start)
}

func startsMySQLLineComment(text string, i int) bool {
	return text[i] == '#' || text[i] == '-' && at(text, i+1) == '-' && at(text, i+2) <= ' '
}

// scanVersionComment scans /*! */. Its inside is code, so a */ in a string
// does not end it.
func (l *lexer) scanVersionComment(start int) (TokenKind, int) {
	text := l.text
	for i := start + len("/*!"); i < len(text); _, i = l.scanMySQLPunctuation(i) {
		if strings.HasPrefix(text[i:], "*/") {
			return CodeComment, i + 2
		}
	}
	return Unclosed, len(text)
}
