package postgres

import (
	"slices"
	"strings"
	"unicode/utf8"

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
	handling := false
	for c := sqltext.Cursor(slices.Collect(sqltext.Statement{SQL: body}.Tokens(dialect))); len(c) > 0; c.Next() {
		if handling = handling || c.At("exception", "when"); !handling || !c.At("exception", "when") && !c.At(";", "when") {
			continue
		}
		// A CASE statement has an expression here, and a handler only names.
		rest, conditions := c[2:], []string{}
		for more := true; more; more = rest.Accept("or") {
			rest.Accept("sqlstate")
			conditions = append(conditions, rest.Next().Name())
		}
		if rest.At("then") && !slices.Contains(conditions, "lock_not_available") &&
			slices.ContainsFunc(conditions, func(condition string) bool { return slices.Contains(takeTimeout, condition) }) {
			offsets = append(offsets, c[1].Offset)
		}
	}
	return offsets
}

// takeTimeout are the conditions that cover lock_not_available.
var takeTimeout = []string{"others", "object_not_in_prerequisite_state", "55000"}

// positionAsWritten takes the server's position in what [passingTimeouts] made of
// a block back to the block, or to 0 if the sent statement is something else.
func positionAsWritten(sent sqltext.Statement, position int) int {
	characters := []rune(sent.SQL)
	if position < 1 || position > len(characters) {
		return 0
	}
	before := strings.ReplaceAll(string(characters[:position-1]), passTimeout, "")
	if !strings.HasPrefix(sent.Written().SQL, before) {
		return 0
	}
	return utf8.RuneCountInString(before) + 1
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

// calledIn returns the names that have a parenthesis after them, and do not
// follow FUNCTION as in a GRANT.
func calledIn(sql string, inStrings bool) (names []string) {
	var previous sqltext.Token
	merelyNamed := false
	for token := range (sqltext.Statement{SQL: sql}).Tokens(dialect) {
		switch {
		case token.Is("(") && previous.IsName() && !merelyNamed:
			names = append(names, previous.Name())
		case token.Kind == sqltext.String && inStrings:
			names = append(names, calledIn(token.Value(), false)...)
		case token.Is("function"), token.Is("procedure"), token.Is("routine"):
			merelyNamed = true
		case token.Is("("), token.Is(";"):
			merelyNamed = false
		}
		previous = token
	}
	return names
}
