package postgres

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// PL/pgSQL's WHEN OTHERS also catches the lock budget's timeout. Left alone, it
// would have a migration recorded without its work, and only under traffic.

const passTimeout = "WHEN lock_not_available OR deadlock_detected THEN RAISE; "

// passingTimeouts puts a handler that raises the timeout again before each WHEN
// OTHERS of a DO block. One that names the timeout comes earlier, and still gets it.
func passingTimeouts(statement sqltext.Statement) sqltext.Statement {
	written := statement.Written()
	if !written.HasPrefix(dialect, "do") {
		return statement
	}
	sql := written.SQL
	for _, token := range slices.Backward(slices.Collect(written.Tokens(dialect))) {
		if token.Kind != sqltext.String {
			continue
		}
		body := token.Value()
		passing := insertAt(body, catchAlls(body), passTimeout)
		if passing == body {
			continue
		}
		literal := quoteText(passing)
		if tag := (len(token.Text) - len(body)) / 2; token.Text[0] == '$' {
			literal = token.Text[:tag] + passing + token.Text[:tag]
		}
		sql = sql[:token.Offset] + literal + sql[token.Offset+len(token.Text):]
	}
	if sql != written.SQL {
		statement.SQL, statement.Wraps = strings.Replace(statement.SQL, written.SQL, sql, 1), &written
	}
	return statement
}

// catchAlls returns the offset of each handler that takes the timeout without naming it.
func catchAlls(body string) (offsets []int) {
	var previous, handler sqltext.Token
	handling := false
	for token := range (sqltext.Statement{SQL: body}).Tokens(dialect) {
		switch {
		case token.Is("when") && (previous.Is("exception") || handling && previous.Is(";")):
			handling, handler = true, token
		case token.Is("then"), token.Is("lock_not_available"):
			handler = sqltext.Token{}
		case handler.Text != "" && (token.Is("others") || token.Is("object_not_in_prerequisite_state")):
			offsets, handler = append(offsets, handler.Offset), sqltext.Token{}
		}
		previous = token
	}
	return offsets
}

func insertAt(text string, offsets []int, insertion string) string {
	if len(offsets) == 0 {
		return text
	}
	var result strings.Builder
	done := 0
	for _, offset := range offsets {
		result.WriteString(text[done:offset] + insertion)
		done = offset
	}
	return result.String() + text[done:]
}

// callsCatchAll returns a condition that holds if a function that the statement
// calls has a WHEN OTHERS, or "" if it calls none. Such a function cannot be
// changed, so it has to run with no timeout.
func callsCatchAll(statement sqltext.Statement) string {
	statement = statement.Written()
	isBlock := statement.HasPrefix(dialect, "do")
	if statement.Line == 0 || !isBlock && !statement.HasPrefix(dialect, "select") && !statement.HasPrefix(dialect, "call") {
		return ""
	}
	names := calledIn(statement.SQL, isBlock)
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return "EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname IN (" + each(slices.Compact(names), quoteText) +
		") AND prosrc ~* " + quoteText(`\m(when|or)\s+others\M(?!\s+then\s+raise\s*;)`) + ")"
}

// calledIn returns the names that have a parenthesis after them.
func calledIn(sql string, inStrings bool) (names []string) {
	var previous sqltext.Token
	for token := range (sqltext.Statement{SQL: sql}).Tokens(dialect) {
		if token.Is("(") && previous.IsName() {
			names = append(names, previous.Name())
		} else if token.Kind == sqltext.String && inStrings {
			names = append(names, calledIn(token.Value(), false)...)
		}
		previous = token
	}
	return names
}
