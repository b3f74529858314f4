package verify

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
)

// Config says what to verify, and where. Policy and Source are required.
type Config struct {
	// Policy is [SQLQueue], [MapBroker] or [Stepwise], with the options that the
	// application gives it.
	Policy Policy

	// Source is the directory as it is now.
	Source source.Source

	// Against lists earlier releases, oldest first. The last is the previous
	// release, and the rules look at what is new since. With none, they look at
	// each migration against the version before it.
	Against []Release

	// ScratchURL is a PostgreSQL server on which to create and drop databases.
	// The database that it names is only connected to. If it is empty, a
	// throwaway server is started.
	ScratchURL string

	// Server takes the place of ScratchURL, for a caller that has one open. It is left open.
	Server *rehearsal.Server

	// Setup is SQL that prepares each scratch database, for the roles, schemas
	// and extensions that the migrations expect to find.
	Setup string

	// HotTables narrows table-rewrite and table-scan to the tables that match
	// one of these patterns, and their partitions. A pattern is a name, with or
	// without its schema, in which * stands for any text. One that matches no
	// table is an error.
	HotTables []string

	// Rules are run after the policy's own.
	Rules []Rule

	// OldQueries runs the previous release's queries on the new schema. An error
	// is a finding of the rule rollback. It is for PostgreSQL.
	OldQueries func(ctx context.Context, conn *pgx.Conn) error

	// Client is for migrations in Go that do not take a pgx.Tx. It makes the
	// driver from a pool on pgx: pgxdriver.FromDB for a *sql.Tx, or a function
	// that calls sqlxdriver.New for a *sqlx.Tx.
	Client func(*sql.DB) driver.Driver

	// ScratchDriver is for SQLite and MySQL. It is a driver on an empty database, which
	// verify fills and empties again as often as it needs to, and the caller throws away afterwards.
	ScratchDriver driver.Driver

	// LiveDriver is for SQLite and MySQL. It takes the place of the URL of the live database in [Drift] and [DumpLive].
	LiveDriver driver.Driver
}
