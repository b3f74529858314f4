package verify_test

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/citus"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
)

func TestCitus(t *testing.T) {
	t.Parallel()
	url := citus.Start(t).Coordinator
	files := fstest.MapFS{}
	add := func(name, sql string) { files[name] = &fstest.MapFile{Data: []byte(sql)} }
	add("1_tables.up.sql", `CREATE EXTENSION IF NOT EXISTS citus;
		CREATE TABLE plans (id int PRIMARY KEY); SELECT create_reference_table('plans');
		CREATE TABLE orders (shop int, id int, n int, PRIMARY KEY (shop, id));
		SELECT create_distributed_table('orders', 'shop');`)
	add("1_tables.down.sql", "DROP TABLE orders, plans")
	add("2_index.up.sql", "CREATE INDEX CONCURRENTLY by_n ON orders (n)")
	add("2_index.down.sql", "DROP INDEX CONCURRENTLY by_n")
	config := verify.Config{Policy: verify.Stepwise(), Source: source.FS(files, "."), ScratchURL: url}
	up := func(options ...engine.Option) {
		m, err := stepwise.New(pgclients.Pgx.Open(t, url), config.Source, options...)
		require.NoError(t, err)
		_, err = m.Migrate(t.Context())
		require.NoError(t, err)
	}
	differences := func() (names []string) {
		report, err := verify.Drift(t.Context(), config, url)
		require.NoError(t, err)
		for _, d := range report.Differences {
			names = append(names, d.State+" "+d.Name)
		}
		return names
	}

	up()
	assert.Empty(t, differences())
	pgclients.Exec(t, url, "SELECT alter_distributed_table('orders', distribution_column := 'id')")
	pgclients.Exec(t, url, "SELECT undistribute_table('plans')")
	assert.Equal(t, []string{"changed distribution of public.orders", "missing distribution of public.plans"},
		differences())

	report, err := verify.Run(t.Context(), config)
	require.NoError(t, err)
	assert.Empty(t, report.Findings)
	add("3_blocks.up.sql", "CREATE INDEX by_id ON orders (id)")
	add("3_blocks.down.sql", "DROP INDEX by_id")
	add("4_rewrites.up.sql", "ALTER TABLE orders ALTER n TYPE bigint")
	add("4_rewrites.down.sql", "ALTER TABLE orders ALTER n TYPE int")
	report, err = verify.Run(t.Context(), config)
	require.NoError(t, err)
	var rules []string
	for _, finding := range report.Findings {
		rules = append(rules, finding.Rule+" "+finding.File)
		assert.NotRegexp(t, `orders_\d+`, finding.Message, "a shard is not the user's table")
	}
	assert.Subset(t, rules, []string{"table-scan 3_blocks.up.sql", "table-rewrite 4_rewrites.up.sql"})

	// A tenant's distribution is its schema's, which the files do not decide.
	clear(files)
	add("1_notes.sql", "CREATE TABLE notes (id serial PRIMARY KEY)")
	pgclients.Exec(t, url, "SET citus.enable_schema_based_sharding = on; CREATE SCHEMA tenant")
	up(engine.WithSchema("tenant"))
	config.Policy = verify.Stepwise(engine.WithSchema("tenant"))
	assert.Empty(t, differences())
}
