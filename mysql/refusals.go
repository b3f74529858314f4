package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// checkFile refuses a file whose result would differ from the shell's because pawl sends statements
// of its own in between. It is called before any of the file runs. units starts with the file's
// first unit.
func checkFile(units []driver.Unit) error {
	cause := errors.ErrUnsupported
	for _, unit := range units {
		for _, step := range unit.Steps {
			if !isNamed(step) {
				continue
			}
			if err := checkPart(step, cause); err != nil || !step.Continued {
				return err
			}
			if cause = errors.ErrUnsupported; step.Resumes != nil && !step.Resumes.Accepted {
				cause = driver.ErrSessionLost
			}
		}
	}
	return nil
}

// checkPart is checkFile for one part. It relies on pawl sending its own statements only before the
// part's first statement that evaluates anything, and after its last.
func checkPart(step driver.Step, cause error) error {
	var follows, followsQuery bool
	return sqlledger.EachStatement(step, func(statement sqltext.Statement) error {
		switch word := sessionWord(statement); {
		case word == "release_all_locks":
			return refuse(statement, errors.ErrUnsupported, "RELEASE_ALL_LOCKS() would release the migration lock too",
				"release the file's own locks by name")
		case word == "found_rows" && !followsQuery, word != "" && !follows:
			return refuse(statement, cause,
				strings.ToUpper(word)+" would report on pawl's record of its progress, which comes just before it",
				"read it into a variable straight after the statement that it reports on, before any COMMIT")
		}
		follows = follows || !evaluatesNothing(statement)
		followsQuery = followsQuery || firstWords(statement).AtAny("select", "with", "(")
		return nil
	})
}

var sessionWords = strings.Fields("row_count found_rows warning_count error_count diagnostics release_all_locks")

// sessionWord returns the word, such as row_count, by which a statement reads what the previous
// statement left, or "". A definition reads nothing, and nor does a query whose result nobody sees.
func sessionWord(statement sqltext.Statement) string {
	lower := strings.ToLower(statement.SQL)
	if !slices.ContainsFunc(sessionWords, func(word string) bool { return strings.Contains(lower, word) }) ||
		!canChangeSession(statement) {
		return ""
	}
	head := firstWords(statement)
	unseen := head.At("select") && !hasWord(statement.SQL, "into", ":=")
	tokens := sqlparse.Cursor(slices.Collect(codeTokens(statement.SQL)))
	for len(tokens) > 0 && !tokens.At(";") {
		switch {
		case tokens.At("release_all_locks", "("):
			return "release_all_locks"
		case unseen:
		case tokens.At("row_count", "("), tokens.At("found_rows", "("):
			return nameOf(tokens[0])
		case tokens.At("@@", "warning_count"), tokens.At("@@", "error_count"), tokens.At("get", "diagnostics"):
			return nameOf(tokens[1])
		case tokens.At("@@", "session", ".", "warning_count"), tokens.At("get", "current", "diagnostics"):
			return "diagnostics"
		case isString(tokens[0]) && head.AtAny("prepare", "execute"):
			if word := sessionWord(sqltext.Statement{SQL: tokens[0].Value()}); word != "" {
				return word
			}
		}
		tokens.Next()
	}
	return ""
}

// escapeCheck is a test of sql_mode, for a statement that would be misread if a backslash were no
// escape: it would end elsewhere, or a variable in it would have another value.
type escapeCheck struct {
	statement sqltext.Statement
	mode      string
}

// escapeChecks returns the checks to make, by the index of the statement that each precedes. That
// is the first statement or one that follows a setting, since a check cannot change ROW_COUNT()
// there.
func escapeChecks(statements []sqltext.Statement) map[int]escapeCheck {
	checks, at := map[int]escapeCheck{}, 0
	for i, statement := range statements {
		mode := splitsDifferently(statement.SQL)
		if mode == "" && hasEscapedValue(statement) {
			mode = noEscapes
		}
		if len(mode) > len(checks[at].mode) {
			checks[at] = escapeCheck{statement, mode}
		}
		if isSetting(firstWords(statement)) {
			at = i + 1
		}
	}
	return checks
}

const (
	noEscapes  = "NO_BACKSLASH_ESCAPES"
	eitherMode = noEscapes + "|ANSI_QUOTES"

	escapesAdvice = "write '' for a quote. If the backslash ends its string, say so at the top of the file, " +
		"with SET sql_mode = CONCAT(@@sql_mode, ',NO_BACKSLASH_ESCAPES')"
)

// hasEscapedValue reports whether a variable has put a backslash into a statement's strings.
func hasEscapedValue(statement sqltext.Statement) bool {
	count := func(s sqltext.Statement) (backslashes int) {
		for token := range codeTokens(s.SQL) {
			if isString(token) {
				backslashes += strings.Count(token.Text, `\`)
			}
		}
		return backslashes
	}
	written := statement.Unbound()
	return written.SQL != statement.SQL && count(statement) > count(written)
}

// splitsDifferently returns a pattern for the modes under which a text is not one statement, or "".
func splitsDifferently(text string) string {
	if !strings.Contains(text, `\'`) && !strings.Contains(text, `\"`) {
		return ""
	}
	if script, err := dialect.Parse("", strings.ReplaceAll(text, `\`, "_")); err == nil &&
		len(script.Statements) == 1 && len(script.Statements[0].SQL) == len(text) {
		return ""
	}
	for token := range codeTokens(text) {
		// ANSI_QUOTES makes this a name, in which a backslash escapes nothing.
		if isString(token) && token.Text[0] == '"' && strings.Contains(token.Text, `\"`) {
			return eitherMode
		}
	}
	return noEscapes
}

// sql returns a statement that fails under the check's mode, with an error that quotes the message.
// Otherwise the statement changes nothing.
func (e escapeCheck) sql(message string) string {
	return fmt.Sprintf("SET SESSION sql_mode = IF(@@sql_mode REGEXP '%s', %s, @@sql_mode)",
		e.mode, dialect.QuoteText(message))
}

func (c *conn) checkEscapes(ctx context.Context, check escapeCheck) error {
	if check.mode == "" {
		return nil
	}
	err := c.exec(ctx, check.sql("refused"))
	if number(err) != wrongValue {
		return err
	}
	if hasEscapedValue(check.statement) {
		return refuse(check.statement, errors.ErrUnsupported,
			"a variable's value has a backslash, which this statement cannot be given under "+noEscapes,
			"put SET sql_mode = REPLACE(@@sql_mode, '"+noEscapes+"', '') before it")
	}
	return refuse(check.statement, errors.ErrUnsupported,
		"this statement has a backslash before a quote, which is no escape under the session's sql_mode ("+
			strings.ReplaceAll(check.mode, "|", " or ")+")", escapesAdvice)
}
