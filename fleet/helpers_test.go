package fleet_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/runexamples"
	"github.com/pawlmigrate/pawl/internal/testkit/testfiles"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestMain(m *testing.M) { runexamples.Main(m) }

const (
	createNotes = "CREATE TABLE notes (id int)"
	addBody     = "ALTER TABLE notes ADD body text"
)

func numbered(texts ...string) source.Source { return testfiles.Numbered("m", texts...) }

// tenants is a database with some schemas whose names start with t.
type tenants struct {
	*testing.T
	url           string
	driver        driver.Driver
	policyOptions []engine.Option
	options       []fleet.Option
}

func newTenants(t *testing.T, names ...string) tenants {
	db := tenants{T: t, url: pgtest.Database(t)}
	db.driver = pgclients.Pgx.Open(t, db.url)
	var statements strings.Builder
	for _, name := range names {
		statements.WriteString("CREATE SCHEMA " + sqltext.Postgres.QuoteName(name) + ";")
	}
	db.exec(statements.String())
	return db
}

func numberedNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("t%03d", i))
	}
	return names
}

func (db tenants) exec(statements string)   { db.Helper(); pgclients.Exec(db, db.url, statements) }
func (db tenants) text(query string) string { db.Helper(); return pgclients.Text(db, db.url, query) }

func (db tenants) with(options ...fleet.Option) tenants { db.options = options; return db }

func (db tenants) policy(options ...engine.Option) tenants { db.policyOptions = options; return db }

// hold runs statements in a transaction that stays open until commit is called.
func (db tenants) hold(statements string) (commit func()) {
	conn := pgclients.Connect(db, db.url)
	_, err := conn.Exec(db.Context(), "BEGIN; "+statements)
	require.NoError(db, err)
	return sync.OnceFunc(func() { _, _ = conn.Exec(db.Context(), "COMMIT") })
}

func (db tenants) fleet(texts ...string) *fleet.Fleet[*stepwise.Migrator] {
	m, err := stepwise.New(db.driver, numbered(texts...), db.policyOptions...)
	require.NoError(db, err)
	return fleet.New(m, fleet.Schemas(db.driver, "t*"), db.options...)
}

func (db tenants) try(texts ...string) (*fleet.Report, error) {
	return db.fleet(texts...).Migrate(db.Context(), (*stepwise.Migrator).Migrate)
}

func (db tenants) migrate(texts ...string) *fleet.Report {
	db.Helper()
	report, err := db.try(texts...)
	require.NoError(db, err)
	return report
}

func inState(report *fleet.Report, state fleet.State) []string {
	return report.Named(func(o fleet.Outcome) bool { return o.State == state })
}

func changed(report *fleet.Report) []string {
	return report.Named(func(o fleet.Outcome) bool { return o.Changed })
}
