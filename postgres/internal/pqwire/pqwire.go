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
		conn.ResultSets = Owns(raw)
		return conn
	}}
}

// Owns reports whether a connection is lib/pq's own. A wrapper may drop every
// result set but the first, and say nothing.
func Owns(raw sqldriver.Conn) bool {
	t := reflect.TypeOf(raw)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == reflect.TypeFor[pq.Driver]().PkgPath()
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
