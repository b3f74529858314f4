package postgres_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/testfiles"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// database is a new one, and a driver for it.
type database struct {
	*testing.T
	client  pgclients.Client
	url     string
	driver  driver.Driver
	options []engine.Option
}

func newDatabase(t *testing.T, c pgclients.Client) database {
	url := pgtest.Database(t)
	return database{T: t, client: c, url: url, driver: c.Open(t, url)}
}

func eachClient(t *testing.T, test func(db database)) {
	t.Parallel()
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) { test(newDatabase(t, c)) })
}

func numbered(texts ...string) source.Source { return testfiles.Numbered("m", texts...) }

func (db database) exec(statements string)   { db.Helper(); pgclients.Exec(db, db.url, statements) }
func (db database) text(query string) string { db.Helper(); return pgclients.Text(db, db.url, query) }

func (db database) with(options ...engine.Option) database {
	db.options = options
	return db
}

func (db database) migrator(texts ...string) *stepwise.Migrator {
	db.Helper()
	m, err := stepwise.New(db.driver, numbered(texts...), db.options...)
	require.NoError(db, err)
	return m
}

// stepwise, sqlqueue and plan are the ways to run files: in a transaction each, in one, and through psql.
func (db database) stepwise(texts ...string) error {
	_, err := db.migrator(texts...).Migrate(db.Context())
	return err
}

func (db database) sqlqueue(texts ...string) error {
	_, err := sqlqueue.Open(db.Context(), db.driver, numbered(texts...), append(db.options, sqlqueue.WithMigrate())...)
	return err
}

func (db database) plan(texts ...string) error {
	var script bytes.Buffer
	if err := db.migrator(texts...).Plan(db.Context(), &script); err != nil {
		return err
	}
	path, err := pgtest.Binary("psql")
	require.NoError(db, err)
	psql := exec.CommandContext(db.Context(), path, "-X", "-d", db.url)
	psql.Stdin = &script
	if output, err := psql.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

type runner func(db database, texts ...string) error

// eachWay tests stepwise through every client, and the other ways through one.
func eachWay(t *testing.T, test func(db database, run runner)) {
	t.Parallel()
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) { test(newDatabase(t, c), database.stepwise) })
	t.Run("sqlqueue", func(t *testing.T) { test(newDatabase(t, pgclients.Pgx), database.sqlqueue) })
	t.Run("plan", func(t *testing.T) { test(newDatabase(t, pgclients.Pgx), database.plan) })
}
