// Package pqwire is what is particular to lib/pq.
package pqwire

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"reflect"
	"strconv"

	"github.com/lib/pq"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/sqlwire"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Client lends the connections of a pool that lib/pq opened, wrapped or not.
func Client(db *sql.DB) sqlwire.Client {
	return sqlwire.Client{DB: db, Decode: Decode, Adapt: func(conn *sqlwire.Conn, raw sqldriver.Conn) wire.Conn {
		Adapt(conn, raw)
		return conn
	}}
}

// Adapt uses lib/pq's own features where a connection turns out to be lib/pq's, directly or behind a wrapper.
func Adapt(conn *sqlwire.Conn, raw sqldriver.Conn) {
	own := sqlwire.Unwrap(raw, reflect.TypeFor[pq.Driver]().PkgPath())
	if own == nil {
		return
	}
	conn.LoginPID = loginPID(own)
	conn.Copy = func(ctx context.Context, statement wire.Statement) error { return copyRows(ctx, own, statement) }
	if reflect.TypeOf(raw) != reflect.TypeOf(own) {
		// A wrapper may drop every result set but the first, and say nothing.
		return
	}
	conn.ResultSets = true
	conn.OnNotice = func(notice func(string)) (stop func()) {
		callers := pq.NoticeHandler(raw)
		pq.SetNoticeHandler(raw, func(message *pq.Error) {
			if wire.IsShown(message.Severity, message.Routine) {
				notice(message.Message)
			}
			if callers != nil {
				callers(message)
			}
		})
		return func() { pq.SetNoticeHandler(raw, callers) }
	}
}

// loginPID reads the process number that lib/pq keeps to itself. Nothing else tells
// a pooler from the server. If it is not found, the result is 0, and pawl assumes a pooler.
func loginPID(own sqldriver.Conn) uint32 {
	for declared, field := range reflect.ValueOf(own).Elem().Fields() {
		if (declared.Name == "pid" || declared.Name == "processID") && field.CanInt() {
			return uint32(field.Int())
		}
	}
	return 0
}

// Decode returns the server's report within err, or nil.
func Decode(err error) *driver.StatementError {
	report, ok := errors.AsType[*pq.Error](err)
	if !ok {
		return nil
	}
	position, _ := strconv.Atoi(report.Position)
	innerPosition, _ := strconv.Atoi(report.InternalPosition)
	return &driver.StatementError{
		Position: position, Code: string(report.Code), Message: report.Message,
		Detail: report.Detail, Hint: report.Hint, Context: report.Where, Err: err,
		InnerSQL: report.InternalQuery, InnerPosition: innerPosition,
	}
}
