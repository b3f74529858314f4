// Package sqlscript writes the text of a script for a database's own shell. Each backend decides what
// the script says, since the shells have little in common.
package sqlscript

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Writer writes one script. Its Flush reports any error in writing.
type Writer struct {
	*bufio.Writer
	driver.Script
}

// Open starts a script with its notes. It refuses work that no script can hold.
func Open(w io.Writer, script driver.Script) (*Writer, error) {
	for _, unit := range script.Units {
		for _, step := range unit.Steps {
			if step.Func != nil || step.Batches != nil {
				return nil, fmt.Errorf("%s is written in Go, and cannot go into a script: apply it with the program itself: %w",
					step.Name, errors.ErrUnsupported)
			}
		}
	}
	s := &Writer{Writer: bufio.NewWriter(w), Script: script}
	for _, note := range script.Notes {
		s.Comment(note)
	}
	return s, nil
}

// Line writes text as it is, and ends the line.
func (s *Writer) Line(text string) { _, _ = s.WriteString(text + "\n") }

// Comment writes a comment on one line. It escapes any line break, since the text after one would be taken for SQL.
func (s *Writer) Comment(text string) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		text = strconv.Quote(text)
	}
	s.Line("-- " + text)
}

// Send writes statements, each with its semicolon.
func (s *Writer) Send(statements ...string) {
	for _, statement := range statements {
		_, _ = s.WriteString(statement)
		s.Line(";")
	}
}

// NotSQL refuses a statement that the shell would take for a command of its own.
func NotSQL(statement sqltext.Statement) error {
	return fmt.Errorf("%s:%d: this is a command of the database's shell, not SQL: take it out of the migration",
		statement.File, statement.Line)
}
