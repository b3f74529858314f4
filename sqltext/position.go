package sqltext

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// An Error is a fault in a file.
type Error struct {
	File         string
	Line, Column int    // from 1, or 0 for the whole file; the column counts characters
	Text         string // the offending line, cut off 200 characters past Column; empty if it may hold a password
	Reason       string // the cause
	Advice       string // the next step, or empty
}

// Advise sets the error's Advice, and returns the error.
func (e *Error) Advise(advice string) *Error {
	e.Advice = advice
	return e
}

// Error returns "file:line:column: reason: advice", without the parts that it does not have.
func (e *Error) Error() string {
	text := e.Reason
	if e.Advice != "" {
		text += ": " + e.Advice
	}
	if e.Line == 0 {
		return e.File + ": " + text
	}
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, text)
}

const trailingContext = 200

// Position turns an offset into s.SQL, in characters from 1 as PostgreSQL reports it, into a
// position in the file. 0 means the statement's start, and an offset past its end means its end.
//
// The text is the part of that line that belongs to the statement. It is padded with spaces so that
// column also counts correctly within it, and is cut off 200 characters past the position. It is
// empty if the statement may hold a password.
func (s Statement) Position(character int) (line, column int, text string) {
	offset := skipCharacters(s.SQL, character-1)
	if s.binding != nil {
		s, offset = s.Unbound(), s.binding.writtenOffset(offset)
	}
	if offset > 0 && strings.HasPrefix(s.SQL[offset-1:], "\r\n") {
		offset--
	}
	place := cursor{line: int(s.Line), column: int(s.Column)}
	place.advance(s.SQL, offset)
	if mayHoldPassword(s.SQL) {
		return place.line, place.column, ""
	}
	text = s.binding.hide(lineAround(s.SQL, offset))
	if place.line == int(s.Line) && s.Column > 1 {
		text = strings.Repeat(" ", int(s.Column)-1) + text
	}
	return place.line, place.column, text
}

// Refuse returns an error that points at the start of the statement.
func (s Statement) Refuse(reason string) *Error {
	line, column, text := s.Position(0)
	return &Error{File: s.File, Line: line, Column: column, Text: text, Reason: reason}
}

// skipCharacters returns the length in bytes of the first n characters.
func skipCharacters(text string, n int) int {
	for offset := range text {
		if n--; n < 0 {
			return offset
		}
	}
	return len(text)
}

func lineAround(text string, offset int) string {
	start := strings.LastIndexAny(text[:offset], "\r\n") + 1
	limit := offset + skipCharacters(text[offset:], trailingContext)
	return text[start:lineEnd(text[:limit], offset)]
}

// A cursor knows the line and column of an offset. It only moves forward, so
// that placing all the statements of a file reads the file once.
type cursor struct{ offset, line, column int }

func startOf(text string) cursor { return cursor{offset: textStart(text), line: 1, column: 1} }

func (c *cursor) advance(text string, offset int) {
	passed := text[c.offset:offset]
	lineEnds := strings.Count(passed, "\n")
	if returns := strings.Count(passed, "\r"); returns > 0 {
		lineEnds += returns - strings.Count(passed, "\r\n")
	}
	if lineEnds > 0 {
		c.line, c.column = c.line+lineEnds, 1
		passed = passed[strings.LastIndexAny(passed, "\r\n")+1:]
	}
	c.offset, c.column = offset, c.column+utf8.RuneCountInString(passed)
}
