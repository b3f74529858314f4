//go:build unix

package faults

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// policy lets one test drive any of the three.
type policy struct {
	name           string
	oneTransaction bool

	// pattern names a migration's file, given its version.
	pattern string

	// first gives the file that is version 1, in a build of some version.
	first func(build int) (name, text string)

	// versions lists all that the version tables record.
	table, versions string

	open func(driver.Driver, source.Source, ...engine.Option) (build, error)
}

// build is one release of an application, bound to a database.
type build struct {
	migrate func(context.Context) (engine.Result, error)
	check   func(context.Context) error
	work    func(context.Context) (engine.WorkResult, error)
}

const firstMigration = "CREATE TABLE settings (name text)"

var (
	sqlqueuePolicy = policy{
		name: "sqlqueue", oneTransaction: true, pattern: "%04d_step.sql",
		first: func(int) (string, string) { return "0001_step.sql", firstMigration },
		table: "async_schema_migrations", versions: "SELECT version FROM async_schema_migrations",
		open: func(drv driver.Driver, src source.Source, options ...engine.Option) (build, error) {
			m, err := sqlqueue.New(drv, src, options...)
			return build{m.Migrate, m.Check, m.Work}, err
		},
	}
	mapbrokerPolicy = policy{
		name: "mapbroker", oneTransaction: true, pattern: "migrations/%03d.sql",
		first: func(build int) (string, string) {
			// From version 2 the function has another signature, so the old one is retired.
			return mapbroker.TemplateFile, fmt.Sprintf(`CREATE TABLE IF NOT EXISTS __PREFIX__state (value __DATA_TYPE__);
				CREATE OR REPLACE FUNCTION __PREFIX__build(%s) RETURNS int LANGUAGE sql AS 'SELECT %d';`,
				[]string{"", "unused int DEFAULT 0"}[min(build-1, 1)], build)
		},
		table: "cf_map_schema_version",
		versions: "SELECT schema_version FROM cf_map_schema_version UNION ALL SELECT schema_version " +
			"FROM cf_binary_map_schema_version",
		open: func(drv driver.Driver, src source.Source, options ...engine.Option) (build, error) {
			b, err := mapbroker.New(drv, src, options...)
			return build{b.EnsureSchema, b.Check, b.Work}, err
		},
	}
	stepwisePolicy = policy{
		name: "stepwise", pattern: "%04d_step.up.sql",
		first: func(int) (string, string) { return "0001_step.up.sql", firstMigration },
		table: "pawl_migrations", versions: "SELECT version FROM pawl_migrations",
		open: func(drv driver.Driver, src source.Source, options ...engine.Option) (build, error) {
			m, err := stepwise.New(drv, src, options...)
			return build{m.Migrate, m.Check, m.Work}, err
		},
	}
	policies = []policy{sqlqueuePolicy, mapbrokerPolicy, stepwisePolicy}
)

func policyNamed(name string) policy {
	return policies[slices.IndexFunc(policies, func(p policy) bool { return p.name == name })]
}

func clientNamed(name string) pgclients.Client {
	return pgclients.All[slices.IndexFunc(pgclients.All, func(c pgclients.Client) bool { return c.Name == name })]
}

func (p policy) file(version int) string { return fmt.Sprintf(p.pattern, version) }

// build has version 1 and then the migrations, which count from 2.
func (p policy) build(t testing.TB, drv driver.Driver, migrations []string, options ...engine.Option) build {
	t.Helper()
	name, text := p.first(len(migrations) + 1)
	files := fstest.MapFS{name: {Data: []byte(text)}}
	for i, migration := range migrations {
		files[p.file(i+2)] = &fstest.MapFile{Data: []byte(migration)}
	}
	b, err := p.open(drv, source.FS(files, "."), options...)
	require.NoError(t, err)
	return b
}
