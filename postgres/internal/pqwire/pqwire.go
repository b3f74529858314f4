// Package pqwire is what is particular to lib/pq.
package pqwire

import (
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

// Adapt makes the most of a connection that may be lib/pq's.
func Adapt(conn *sqlwire.Conn, raw sqldriver.Conn) {
	const wrapperDepth = 6

	conn.LoginPID = loginPID(reflect.ValueOf(raw), wrapperDepth)
	if t := reflect.TypeOf(raw); t.Kind() != reflect.Pointer || !isOwn(t.Elem()) {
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

func isOwn(t reflect.Type) bool { return t.PkgPath() == reflect.TypeFor[pq.Driver]().PkgPath() }

// loginPID reads the process number that lib/pq keeps to itself, looking through
// the connections that wrap its own. Nothing else tells a pooler from the server.
// If it is not found, the result is 0, and pawl assumes a pooler.
func loginPID(conn reflect.Value, depth int) uint32 {
	for conn.Kind() == reflect.Interface || conn.Kind() == reflect.Pointer {
		conn = conn.Elem()
	}
	if conn.Kind() != reflect.Struct || depth == 0 {
		return 0
	}
	for i := range conn.NumField() {
		field, declared := conn.Field(i), conn.Type().Field(i)
		if isOwn(conn.Type()) && (declared.Name == "pid" || declared.Name == "processID") && field.CanInt() {
			return uint32(field.Int())
		}
		if declared.Anonymous || declared.Type.Implements(reflect.TypeFor[sqldriver.Conn]()) {
			if pid := loginPID(field, depth-1); pid != 0 {
				return pid
			}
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
