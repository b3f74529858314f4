package sqltext

import "strings"

// Rows is the data that follows a COPY … FROM stdin in a file, as pg_dump writes it.
type Rows struct {
	// Text is the lines of data, with their line ends. It leaves out the closing line, which holds only \.
	Text string

	// Line is the line of the file that holds the first row.
	Line int32
}

const endOfRows = `\.`

// copyState is what the lexer needs to find a COPY's data, in which nothing is SQL.
type copyState struct {
	// start is where the statement begins. namesStream is set once it has named stdin or the like.
	start       int
	namesStream bool

	// rowsAt is where data begins that has yet to be scanned, or 0.
	rowsAt int

	// rowsAreSQL is set for [Dialect.ChecksumWithRowsAsSQL].
	rowsAreSQL bool
}

// endStatement is called after a semicolon. As in psql, a COPY's data starts on the next line.
func (l *lexer) endStatement(semicolon int) {
	if l.copying.namesStream && l.dialect == Postgres && !l.copying.rowsAreSQL {
		statement := lexer{text: l.text[:semicolon], pos: max(l.copying.start, textStart(l.text)), dialect: Postgres}
		first := statement.nextCode()
		for first.Kind == Command {
			first = statement.nextCode()
		}
		if first.Is("copy") && readsRows(statement) {
			line, _, _ := strings.Cut(l.text[semicolon:], "\n")
			l.copying.rowsAt = min(semicolon+len(line)+1, len(l.text))
		}
	}
	l.copying.start, l.copying.namesStream = semicolon+1, false
}

// readsRows reports whether a COPY reads from the client, given a lexer just past the word COPY.
// The server accepts FROM stdout as well as FROM stdin.
func readsRows(l lexer) bool { return l.seek("from", "stdin") || l.seek("from", "stdout") }

func (l *lexer) scanRows() Token {
	t := Token{Kind: Unclosed, dialect: l.dialect, Offset: max(l.copying.rowsAt, l.pos)}
	end := t.Offset
	for line := range strings.Lines(l.text[t.Offset:]) {
		if line[0] == '\\' && strings.TrimRight(line, "\r\n") == endOfRows {
			t.Kind, end = CopyData, end+len(endOfRows)
			break
		}
		end += len(line)
	}
	t.Text, l.pos, l.copying = l.text[t.Offset:end], end, copyState{start: end}
	return t
}

// copyRows reads the data of a COPY whose semicolon has just been read. It returns nil for a COPY
// that reads or writes a file on the server.
func (p *parser) copyRows(first Token, rest lexer) (*Rows, error) {
	if rest.seek("to", "stdout") || rest.seek("to", "stdin") {
		return nil, p.fail(first.Offset,
			"COPY ... TO STDOUT sends rows to a client, and a migration has none to read them", "remove it")
	} else if !readsRows(rest) {
		return nil, nil
	}
	rowsAt := p.copying.rowsAt
	switch t := p.nextCode(); {
	case t.Kind != endOfText && t.Offset != rowsAt:
		return nil, p.fail(t.Offset, "the data of a COPY starts on the line after its semicolon",
			"end that line there")
	case t.Kind != CopyData:
		return nil, p.fail(first.Offset, "the data of this COPY never ends, so the file may be cut short",
			"after the last row, add a line that holds only \\.")
	default:
		p.place.advance(p.text, t.Offset)
		line := int32(p.place.line) //nolint:gosec // Files are far below 2 GiB.
		return &Rows{Text: strings.TrimSuffix(t.Text, endOfRows), Line: line}, nil
	}
}

// Checksum is [Dialect.Checksum] of the statement as it is written, with its rows.
func (s Statement) Checksum(d Dialect) string {
	if s.Rows != nil {
		return d.Checksum(s.Unbound().SQL + ";\n" + s.Rows.Text + endOfRows)
	}
	return d.Checksum(s.Unbound().SQL)
}

// ChecksumWithRowsAsSQL is [Dialect.Checksum], except that it reads the data of a COPY as more
// tokens. A baseline or an adoption stored that checksum before pawl could run a COPY.
func (d Dialect) ChecksumWithRowsAsSQL(text string) string {
	l := d.lex(text)
	l.copying.rowsAreSQL = true
	return checksum(l)
}
