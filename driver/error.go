package driver

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/sqltext"
)

// StatementError is a statement that the database refused, or a step's Func
// that failed. It wraps the client's own error.
//
// Error and Where leave out what may be a password. The fields are the server's
// own words: pass them through [sqltext.Statement.Redact] before showing them.
type StatementError struct {
	// Statement is the statement that failed. For pawl's own SQL or a Func it has no Line,
	// and its File says what was being done.
	Statement sqltext.Statement

	// Position is the 1-based character of Statement.SQL that the database
	// pointed at, or 0.
	Position int

	// Code is the SQLSTATE, where the backend has one.
	Code    string
	Message string
	Detail  string
	Hint    string

	// Context is where in a function or block the error arose.
	Context string

	// InnerSQL is the query that a function or block was preparing, if the error
	// points into that, and InnerPosition is the character.
	InnerSQL      string
	InnerPosition int

	// Advice is what pawl suggests doing next, if it has a suggestion.
	Advice string

	// Contended is set if the statement gave up on a lock, and may be tried again.
	Contended bool

	// Table is the table that a contended statement waited for, if that is known.
	Table string

	// Partial is set if some of the unit's work remains, or may: a block or a
	// procedure had committed, or a table has no transactions. A statement is
	// never both Partial and Contended.
	Partial bool

	Err error
}

// Where returns the line and column in the file, and that line's text. The line
// is 0 for a statement that comes from no file.
func (e *StatementError) Where() (line, column int, text string) {
	if e.Statement.Line == 0 {
		return 0, 0, ""
	}
	if rows := e.Statement.Rows; rows != nil {
		if found := copyLine().FindStringSubmatch(e.Context); found != nil {
			row, _ := strconv.Atoi(found[1])
			return int(rows.Line) + row - 1, 1, ""
		}
	}
	return e.Statement.Position(e.Position)
}

// copyLine finds the row in the context of an error in a COPY's data.
var copyLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^COPY .*?, \pL+ (\d+)`) })

// Location is "file:line:column", or as much of that as is known.
func (e *StatementError) Location() string {
	line, column, _ := e.Where()
	if line == 0 {
		return e.Statement.File
	}
	return fmt.Sprintf("%s:%d:%d", e.Statement.File, line, column)
}

func (e *StatementError) Error() string {
	var text strings.Builder
	if location := e.Location(); location != "" {
		text.WriteString(location + ": ")
	}
	text.WriteString(e.Statement.Redact(e.Message))
	if e.Code != "" {
		text.WriteString(" (SQLSTATE " + e.Code + ")")
	}
	detail, hint := e.Statement.Redact(e.Detail), e.Statement.Redact(e.Hint)
	for _, part := range [][2]string{{"detail: ", detail}, {"hint: ", hint}, {"", e.Advice}} {
		if part[1] != "" {
			text.WriteString("; " + part[0] + strings.TrimSuffix(part[1], "."))
		}
	}
	return text.String()
}

func (e *StatementError) Unwrap() error { return e.Err }

// The SQLSTATEs for which the next step depends on the policy.
const (
	// CodeRefusesTransaction is for a statement that cannot run inside a transaction.
	CodeRefusesTransaction = "25001"

	// CodeEndsTransaction is for a block or a procedure that tried to end its caller's transaction.
	CodeEndsTransaction = "2D000"

	// CodeUncommittedEnumValue is for a use of an enum value in the transaction that added it.
	CodeUncommittedEnumValue = "55P04"
)
