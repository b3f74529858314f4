package sqltext

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Parse splits text, the content of the named file, into statements, and
// collects its directives. Empty statements are dropped, and so are the
// \restrict and \unrestrict lines of pg_dump.
//
// A semicolon does not end a statement inside a quote, a comment, the actions
// of a rule, or the body of a routine, trigger or event. MySQL's DELIMITER
// command is obeyed, but bodies do not need it.
//
// The error is an [*Error], for a comment, quote, parenthesis or block that is
// not closed, a NUL byte, an unknown directive, another psql command, a COPY
// to the client, or one whose data does not end.
func (d Dialect) Parse(file, text string) (*Script, error) {
	p := parser{lexer: d.lex(text), script: &Script{File: file}, place: startOf(text)}
	err := p.run(func(s Statement) bool {
		p.script.Statements = append(p.script.Statements, s)
		if len(p.script.Statements) == manyStatements {
			all := make([]Statement, 0, manyStatements+p.countRemaining())
			p.script.Statements = append(all, p.script.Statements...)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return p.script, nil
}

// Statements yields what [Dialect.Parse] would find, one at a time, and ends
// with its error if there is one.
func (d Dialect) Statements(file, text string) iter.Seq2[Statement, error] {
	return func(yield func(Statement, error) bool) {
		p := parser{lexer: d.lex(text), script: &Script{File: file}, place: startOf(text)}
		if err := p.run(func(s Statement) bool { return yield(s, nil) }); err != nil {
			yield(Statement{}, err)
		}
	}
}

func (p *parser) run(take func(Statement) bool) error {
	if offset := strings.IndexByte(p.text, 0); offset >= 0 {
		return p.fail(offset, "the file holds a NUL byte", "remove it, or save the file as UTF-8 text")
	}
	for {
		var err error
		switch t := p.next(); {
		case t.Kind == endOfText:
			return p.checkNoOpenMark()
		case t.Kind == Comment:
			err = p.comment(t)
		case t.Kind == Command:
			err = p.command(t)
		case !t.isTerminator():
			var s Statement
			if s, err = p.statement(t); err == nil && !take(s) {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

type parser struct {
	lexer
	script *Script
	place  cursor

	// openMark is a "-- pawl:background" whose statement is yet to come. marks counts the earlier ones.
	openMark *Token
	marks    uint16

	// inStatement is set while a statement is being read. lastEnd is where the previous statement ended.
	inStatement bool
	lastEnd     int
}

func (p *parser) fail(offset int, reason, advice string) error {
	place := startOf(p.text)
	place.advance(p.text, offset)
	fault := &Error{File: p.script.File, Line: place.line, Column: place.column, Reason: reason, Advice: advice}
	// The line may begin before the statement in hand, or the statement before the line.
	line, begun := lineAround(p.text, offset), p.text[min(p.place.offset, offset):lineEnd(p.text, offset)]
	if !mayHoldPassword(line) && !mayHoldPassword(begun) {
		fault.Text = strings.TrimPrefix(line, byteOrderMark)
	}
	if p.dialect == MySQL {
		explainEscapes(p.text, fault)
	}
	return fault
}

func (p *parser) comment(t Token) error {
	if t.Text[0] == '/' {
		if name, _, _ := cutDirective("--" + strings.Trim(t.Text, "/*")); slices.Contains(directiveNames, name) {
			return p.fail(t.Offset, "a directive counts only in a line comment", "write it as -- pawl:"+name)
		}
		return nil
	}
	if _, hidden, _ := strings.Cut(t.Text, "\r"); strings.TrimSpace(hidden) != "" {
		return p.fail(t.Offset,
			"this line ends in a lone CR, so "+p.dialect.String()+" would take the next one for part of the comment",
			"save the file with LF or CRLF line ends")
	}
	name, argument, found := cutDirective(t.Text)
	if !found {
		if name := lacksColon(t.Text); name != "" {
			return p.fail(t.Offset, "this directive has no colon", "write it as -- pawl:"+name+", or reword the comment")
		}
		return nil
	}
	if !slices.Contains(directiveNames, name) {
		return p.fail(t.Offset, fmt.Sprintf("unknown directive %.40q", "pawl:"+name),
			"use one of pawl:"+strings.Join(directiveNames, ", pawl:")+", or reword the comment")
	}
	if name == backgroundDirective {
		if err := p.noteMark(t, argument); err != nil {
			return err
		}
	}
	p.place.advance(p.text, t.Offset)
	p.script.Directives = append(p.script.Directives, Directive{Name: name, Argument: argument, Line: p.place.line})
	return nil
}

// command checks a client's command that stands between statements.
func (p *parser) command(t Token) error {
	switch {
	case isOnlyForClient(t):
		return nil
	case p.dialect == MySQL:
		return p.fail(t.Offset,
			fmt.Sprintf("DELIMITER takes one delimiter of up to %d bytes, with no backslash", maxDelimiter),
			"write a line such as DELIMITER //")
	}
	return p.refuseCommand(t)
}

func (p *parser) refuseCommand(t Token) error {
	return p.fail(t.Offset,
		fmt.Sprintf("%.40s is a psql meta-command, which the server cannot run", commandName(t)),
		"remove it, or write it as SQL")
}

// statement reads the statement that starts with first, and its terminator.
func (p *parser) statement(first Token) (Statement, error) {
	p.place.advance(p.text, first.Offset)
	//nolint:gosec // Files are far below 2 GiB.
	s := Statement{File: p.script.File, Line: int32(p.place.line), Column: int32(p.place.column)}
	s.Mark, p.inStatement = p.takeMark(), true
	end, err := p.statementEnd(first)
	if p.inStatement, p.lastEnd = false, end; err != nil {
		return s, err
	}
	s.SQL = p.text[first.Offset:end]
	rest := lexer{text: s.SQL, pos: len(first.Text), dialect: p.dialect, midStatement: true}
	if p.dialect == Postgres && first.Is("copy") {
		if s.Rows, err = p.copyRows(first, rest); err != nil {
			return s, err
		}
	}
	if p.dialect == MySQL {
		p.followMode(first, s.SQL)
	}
	s.Kind = classify(first, &rest)
	return s, nil
}

// manyStatements is the number of statements at which the parser counts the rest of the file, so as
// to allocate their slice once. Growing it with append would take five times their size.
const manyStatements = 1024

// countRemaining counts the statements ahead, up to the first fault.
func (p *parser) countRemaining() (count int) {
	ahead := parser{lexer: p.lexer, script: &Script{}, place: p.place}
	for t := ahead.nextCode(); t.Kind != endOfText; t = ahead.nextCode() {
		if t.Kind == Command || t.Kind == CopyData || t.isTerminator() {
			continue
		}
		if _, err := ahead.statementEnd(t); err != nil {
			break
		}
		count++
	}
	return count
}

// statementEnd returns the offset just past the statement's last token.
func (p *parser) statementEnd(first Token) (int, error) {
	body, isRule := bodyOf(first, p.lexer)
	// If the author chose a delimiter for a body, only that delimiter ends the statement.
	toDelimiter := p.delimiter != "" && (body != nil || first.Kind == CodeComment)
	if toDelimiter {
		body = nil
	}
	var end, depth, outermost int
	for t := first; ; t = p.next() {
		ends := false
		switch t.Kind {
		case Comment:
			if err := p.comment(t); err != nil {
				return 0, err
			}
			continue
		case Unclosed:
			return 0, p.refuseUnclosed(t)
		case Command:
			if p.dialect != MySQL {
				return 0, p.refuseCommand(t)
			}
			if err := p.command(t); err != nil {
				return 0, err
			}
			ends = true
		case endOfText, Delimiter:
			ends = true
		case Symbol:
			switch t.Text[0] {
			case '(':
				if depth++; depth == 1 {
					outermost = t.Offset
				}
			case ')':
				depth = max(0, depth-1)
			case ';':
				if toDelimiter || isRule && depth > 0 {
					continue
				}
				ends = depth > 0 || body == nil || body.opener().Kind == endOfText
			}
		default:
		}
		if ends {
			return end, p.checkClosed(body, depth, outermost)
		}
		if body != nil && depth == 0 {
			body.read(t)
		}
		end = p.pos
	}
}

func (p *parser) checkClosed(body body, depth, outermost int) error {
	if depth > 0 {
		return p.fail(outermost, "this parenthesis is not closed before the statement ends", "add the missing )")
	}
	if body != nil {
		if opener := body.opener(); opener.Kind != endOfText {
			return p.fail(opener.Offset, "this "+opener.Text+" is never closed",
				"add its END, and a semicolon after each statement inside")
		}
	}
	return nil
}

func (p *parser) refuseUnclosed(t Token) error {
	what, closer := "quote", ""
	switch t.Text[0] {
	case '/':
		what, closer = "comment", "*/"
		if t.dialect == Postgres {
			closer += " (comments nest, so each /* inside needs one too)"
		}
	case '$':
		what, closer = "dollar quote", t.Text[:strings.IndexByte(t.Text[1:], '$')+2]
	case '[':
		closer = "]"
	default:
		closer = t.Text[strings.IndexAny(t.Text, "'\"`"):][:1]
	}
	return p.fail(t.Offset, "this "+what+" is never closed", fmt.Sprintf("add the missing %.80s", closer))
}
