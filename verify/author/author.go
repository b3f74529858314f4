// Package author writes migrations for PostgreSQL.
//
// [Diff] writes the migration that turns the schema that a directory builds into a wanted
// schema. [Squash] replaces the oldest migrations with one file. Both test their result
// on scratch databases, and then return it as a [Draft]. Nothing is written to disk until
// [Draft.Write] is called.
package author

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Config says which directory to write migrations for, and where to test them. Policy and
// Source are required.
type Config struct {
	// Policy is [SQLQueue], [MapBroker] or [Stepwise], with the options that the application gives it.
	Policy Policy

	// Source is the directory of migrations, as it is now.
	Source source.Source

	// ScratchURL is a PostgreSQL server on which to create and drop databases.
	// If it is empty, a throwaway server is started.
	ScratchURL string

	// Setup is SQL that prepares each scratch database, for the roles, schemas
	// and extensions that the migrations expect to find.
	Setup string

	// Client is needed if the migrations in Go take a transaction other than a pgx.Tx. See
	// verify.Config.
	Client func(*sql.DB) driver.Driver
}

// ErrNotProved means that the generated SQL did not build what it should when it ran on a
// scratch database.
var ErrNotProved = errors.New("the result could not be proved")

// notProved returns an error that names the first few differences between a result and
// what was asked for.
func notProved(result, wanted string, differences []schema.Difference) error {
	return fmt.Errorf("%w, so nothing was written:%s", ErrNotProved, pgddl.ListDifferences(result, wanted, differences))
}
