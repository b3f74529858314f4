// Package sqlwork is the background work that the SQLite and MySQL drivers share:
// the table of jobs, the choice between a job and running in place, and batches.
// Each driver brings its catalog, its transactions and its DDL.
package sqlwork

import (
	"context"
	"iter"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Flavor is how one backend's background work differs from the other's.
type Flavor struct {
	*sqlledger.Flavor

	// Millis is the database's time, in milliseconds since 1970.
	Millis string

	// Join is the format of an expression that joins two texts.
	Join string

	// ComparesRows is set if an index can serve a comparison such as (a, b) > (1, 2).
	ComparesRows bool

	// Tokens yields the tokens that the database acts on.
	Tokens func(text string) iter.Seq[sqltext.Token]

	// ReadDDL returns a [*sqltext.Error] unless a statement that changes no rows can be marked.
	ReadDDL func(sqltext.Statement) (DDL, error)

	// SessionWords are the functions whose result depends on what the session did before.
	SessionWords []string

	// ChangesSession reports whether a statement leaves something in its session that could bear on a later one.
	ChangesSession func(sqltext.Statement) bool
}

// DDL is a marked statement that changes no rows.
type DDL struct {
	// Table is nil if the statement does not name its table. Index is the index that it makes or drops,
	// if it names one.
	Table []sqltext.Token
	Index string
}

// Database is a connection, as the shared code needs it.
type Database interface {
	Query(ctx context.Context, queries ...string) ([]driver.Rows, error)

	// Write runs a statement, and returns how many rows it changed.
	Write(ctx context.Context, statement string) (int64, error)

	Catalog(ctx context.Context) (*Catalog, error)

	// Key returns the columns that order a table's rows, or none if it has no unique key without nulls.
	Key(ctx context.Context, table []sqltext.Token) ([]Column, error)

	// Estimate says about how many rows a table has.
	Estimate(ctx context.Context, table string) (int64, error)
}

// Site is the background work of one ledger, on one connection.
type Site struct {
	*Flavor
	DB     Database
	Schema string
	Ledger driver.Ledger

	// MayHaveWork is set if the table of jobs existed when the ledger was read, or has been created since.
	MayHaveWork *bool

	// Busy is a condition on a job's row that holds while a session is running its DDL.
	Busy string
}

func (s Site) rows(ctx context.Context, query string) (driver.Rows, error) {
	answers, err := s.DB.Query(ctx, query)
	if err != nil {
		return nil, err
	}
	return answers[0], nil
}

// integer parses a number from a result. NULL gives 0.
func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// nameOf returns a table's name without its schema, in lower case. Taking two tables for one can only cause a wait.
func nameOf(parts []sqltext.Token) string { return strings.ToLower(parts[len(parts)-1].Value()) }

// refused describes a statement that pawl will not run.
func refused(statement sqltext.Statement, reason string) error {
	fault := statement.RefuseMark(reason)
	return &driver.StatementError{Statement: statement, Message: fault.Reason, Err: fault}
}
