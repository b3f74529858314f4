package verify

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/source"
)

// Config says what to verify, and where. Policy and Source are required.
type Config struct {
	// Policy is [SQLQueue], [MapBroker] or [Stepwise], with the options that the
	// application gives it.
	Policy Policy

	// Source is the directory of migrations to check, as it is now.
	Source source.Source

	// Against lists earlier releases, oldest first. The last one is the previous release,
	// and the rules check what is new since then. If the list is empty, they check each
	// migration against the version before it.
	Against []Release

	// ScratchURL is the URL of a PostgreSQL server on which verify may create and drop
	// databases. verify connects to the database in the URL, but does not migrate it. If
	// ScratchURL is empty, a throwaway server is started.
	ScratchURL string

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

	// OldQueries should run the previous release's queries. It is given a connection to a
	// database with the new schema, and its error becomes a finding of the rule "rollback".
	// It works only on PostgreSQL.
	OldQueries func(ctx context.Context, conn *pgx.Conn) error

	// Client is needed if the migrations in Go take a transaction other than a pgx.Tx. It
	// makes the driver from a pool of pgx connections. Use pgxdriver.FromDB for a *sql.Tx,
	// or a function that calls sqlxdriver.New for a *sqlx.Tx.
	Client func(*sql.DB) driver.Driver

	// ScratchDriver provides the scratch database on SQLite and MySQL. The database must be
	// empty. verify fills and empties it as often as it needs to, and the caller throws it
	// away afterwards.
	ScratchDriver driver.Driver

	// LiveDriver provides the live database on SQLite and MySQL. [Drift] and [DumpLive] use
	// it instead of their URL argument.
	LiveDriver driver.Driver
}
