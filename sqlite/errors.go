package sqlite

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// No client is imported, so errors are told apart by SQLite's own words.

func says(err error, words string) bool { return err != nil && strings.Contains(err.Error(), words) }

// isBusy reports whether another connection is in the way. It goes by the error's code where the
// client gives one. That rules out a lock that a connection holds against itself, and a trigger
// that raises the same words.
func isBusy(err error) bool {
	const busy, lockedInSharedCache = 5, 262
	if code, ok := extendedCode(err); ok {
		return code&0xff == busy || code == lockedInSharedCache
	}
	return says(err, "database is locked") || says(err, "table is locked") || says(err, "schema is locked")
}

// extendedCode returns SQLite's extended error code. modernc.org/sqlite gives it by a method, and
// mattn/go-sqlite3 in a field.
func extendedCode(err error) (int64, bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		if coded, ok := err.(interface{ Code() int }); ok {
			return int64(coded.Code()), true
		}
		if v := reflect.ValueOf(err); v.Kind() == reflect.Struct && v.FieldByName("ExtendedCode").CanInt() {
			return v.FieldByName("ExtendedCode").Int(), true
		}
	}
	return 0, false
}

func wrapIfBusy(err error) error {
	if isBusy(err) {
		return fmt.Errorf("%w: %w", driver.ErrBusy, err)
	}
	return err
}

// refusal turns a statement's failure into a [*driver.StatementError]. It returns err unchanged if
// that is one already, or if the context or the connection was the cause.
func refusal(ctx context.Context, statement sqltext.Statement, err error) error {
	_, described := errors.AsType[*driver.StatementError](err)
	disconnected := errors.Is(err, sqldriver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
	if described || err == nil || ctx.Err() != nil || disconnected {
		return err
	}
	refused := &driver.StatementError{Statement: statement, Message: err.Error(), Err: err}
	switch {
	case errors.Is(err, driver.ErrBusy), isBusy(err):
		refused.Contended, refused.Message = true, "another connection is using the database"
	case says(err, "readonly database"):
		refused.Advice = "open the database for writing, as a user who may write to the file and its directory"
	case says(err, "error in view "), says(err, "error in trigger "):
		refused.Advice = "drop that view or trigger before this statement, and create it again afterwards"
	default:
		refused.Position = position(statement.SQL, refused.Message)
	}
	return refused
}

// position finds the token that a syntax error quotes, if it occurs just once.
// Clients do not pass on SQLite's own offset.
func position(statement, message string) (character int) {
	near := regexp.MustCompile(`near "(.+)": syntax error`).FindStringSubmatch(message)
	if near == nil {
		return 0
	}
	for token := range dialect.Tokens(statement) {
		if token.Text != near[1] {
			continue
		}
		if character != 0 {
			return 0
		}
		character = utf8.RuneCountInString(statement[:token.Offset]) + 1
	}
	return character
}
