package postgres_test

import (
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/internal/testkit/citus"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

const distributedOrders = `CREATE TABLE orders (id int PRIMARY KEY, n int);
	SELECT create_distributed_table('orders', 'id');`

// onCitus runs a test in a schema of its own, since only one database is set up as a cluster.
type onCitus struct {
	database
	cluster citus.Cluster
	schema  string
}

func TestCitus(t *testing.T) {
	t.Parallel()
	cluster := citus.Start(t)
	for name, test := range map[string]func(onCitus){
		"stepwise": onCitus.stepwise, "sqlqueue": onCitus.sqlqueue, "mapbroker": onCitus.mapbroker,
		"budget": onCitus.budget, "unwatched": onCitus.unwatched,
		"tenants": onCitus.tenants, "background": onCitus.background, "script": onCitus.script,
	} {
		for _, c := range pgclients.All {
			if c.Name != "pgxpool" && c.Name != "pq" {
				continue
			}
			t.Run(name+"/"+c.Name, func(t *testing.T) {
				db := database{T: t, client: c, url: cluster.Coordinator, driver: c.Open(t, cluster.Coordinator)}
				schema := name + "_" + c.Name
				test(onCitus{db.with(engine.WithSchema(schema)), cluster, schema})
			})
		}
	}
}

func (db onCitus) up(options []engine.Option, texts ...string) {
	db.Helper()
	_, err := db.with(append(options, db.options...)...).migrator(texts...).Migrate(db.Context())
	require.NoError(db, err)
}

// onShards adds up a count for each shard of a table, in which %s is the shard's name.
func (db onCitus) onShards(table, count string) string {
	return db.text("SELECT sum(result::int) FROM run_command_on_shards('" + table + "', $$" + count + "$$)")
}

const (
	countIndexes = "SELECT count(*) FROM pg_index WHERE indrelid = '%s'::regclass AND indisvalid"
	countColumns = "SELECT count(*) FROM pg_attribute WHERE attrelid = '%s'::regclass AND attnum > 0"
)

func (db onCitus) stepwise() {
	db.up(nil, distributedOrders,
		"CREATE INDEX ON orders (n); INSERT INTO orders VALUES (1, 1); ALTER TABLE orders ADD m int",
		"CREATE INDEX CONCURRENTLY by_m ON orders (m)")
	assert.Equal(db, "12", db.onShards(db.schema+".orders", countIndexes))
}

func (db onCitus) script() {
	_, err := sqlqueue.Open(db.Context(), db.driver, numbered(distributedOrders),
		append(db.options, sqlqueue.WithMigrate())...)
	require.NoError(db, err)
	m, err := sqlqueue.New(db.driver, numbered(distributedOrders,
		"CREATE INDEX ON orders (n)", "CREATE TYPE mood AS ENUM ('ok')", "ALTER TABLE orders ADD m mood"), db.options...)
	require.NoError(db, err)
	var script strings.Builder
	require.NoError(db, m.Plan(db.Context(), &script))
	program, err := pgtest.Binary("psql")
	require.NoError(db, err)
	psql := exec.CommandContext(db.Context(), program, "-X", db.url)
	psql.Stdin = strings.NewReader(script.String())
	output, err := psql.CombinedOutput()
	require.NoError(db, err, "%s", output)
	assert.Equal(db, "12", db.onShards(db.schema+".orders", countColumns))
}

func (db onCitus) sqlqueue() {
	for _, texts := range [][]string{
		{distributedOrders},
		{distributedOrders, "CREATE INDEX ON orders (n)", "CREATE TYPE mood AS ENUM ('ok')", "ALTER TABLE orders ADD m mood"},
	} {
		_, err := sqlqueue.Open(db.Context(), db.driver, numbered(texts...), append(db.options, sqlqueue.WithMigrate())...)
		require.NoError(db, err)
	}
	assert.Equal(db, "8", db.onShards(db.schema+".orders", countIndexes))
}

func (db onCitus) mapbroker() {
	const template = `CREATE TABLE IF NOT EXISTS __PREFIX__state (id int PRIMARY KEY, n int%);
		SELECT create_distributed_table('__PREFIX__state', 'id')
		  WHERE NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = '__PREFIX__state'::regclass);
		CREATE INDEX IF NOT EXISTS __PREFIX__by_n ON __PREFIX__state (n);
		CREATE OR REPLACE FUNCTION __PREFIX__size(a int%) RETURNS bigint
			LANGUAGE sql AS 'SELECT count(*) FROM __PREFIX__state';`
	ensure := func(files fstest.MapFS) bool {
		broker, err := mapbroker.New(db.driver, source.FS(files, "."),
			append(db.options, mapbroker.WithTemplatedMigrations())...)
		require.NoError(db, err)
		result, err := broker.EnsureSchema(db.Context())
		require.NoError(db, err)
		return result.Changed
	}
	assert.True(db, ensure(fstest.MapFS{"schema.sql": {Data: []byte(strings.ReplaceAll(template, "%", ""))}}))
	next := fstest.MapFS{
		"schema.sql": {Data: []byte(strings.ReplaceAll(template, "%", ", m int DEFAULT 0") +
			"CREATE INDEX IF NOT EXISTS __PREFIX__by_m ON __PREFIX__state (m);")},
		"migrations/002.sql": {Data: []byte("ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS m int DEFAULT 0;")},
	}
	assert.True(db, ensure(next))
	assert.False(db, ensure(next))
	assert.Equal(db, "12", db.onShards(db.schema+".cf_map_state", countIndexes))
}

// holdOnWorker runs a statement on a shard of orders, in a transaction on the worker that has it.
func (db onCitus) holdOnWorker(statement string) (commit func()) {
	worker := db.cluster.Workers[0]
	port := worker[strings.LastIndex(worker, ":")+1 : strings.LastIndex(worker, "/")]
	shard := db.text("SELECT shard_name(logicalrelid, shardid) " +
		"FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid) " +
		"WHERE logicalrelid = '" + db.schema + ".orders'::regclass AND nodeport = " + port)
	conn := pgclients.Connect(db, db.cluster.Workers[0])
	_, err := conn.Exec(db.Context(), "BEGIN; "+strings.ReplaceAll(statement, "%s", shard))
	require.NoError(db, err)
	return sync.OnceFunc(func() { _, _ = conn.Exec(db.Context(), "COMMIT") })
}

// whenRetrying ends a blocker, after it has made sure that the application is no longer held up.
func (db onCitus) whenRetrying(commit func(), seen *[]engine.Retrying) engine.Option {
	return engine.WithEvents(func(event engine.Event) {
		if retrying, ok := event.(engine.Retrying); ok {
			*seen = append(*seen, retrying)
			db.exec("SET lock_timeout = '30s'; TABLE " + db.schema + ".orders")
			commit()
		}
	})
}

func (db onCitus) budget() {
	db.up(nil, distributedOrders)
	// The handler would swallow a lock_timeout, so only the watcher can end this wait.
	const handled = "DO $$ BEGIN ALTER TABLE orders ADD m int; EXCEPTION WHEN OTHERS THEN NULL; END $$"
	var seen []engine.Retrying
	db.up([]engine.Option{db.whenRetrying(db.holdOnWorker("TABLE %s"), &seen)}, distributedOrders, handled)
	require.NotEmpty(db, seen)
	require.Len(db, seen[0].Blockers, 1)
	assert.Equal(db, "idle in transaction", seen[0].Blockers[0].State)
	assert.Equal(db, "12", db.onShards(db.schema+".orders", countColumns))

	db.holdOnWorker("TABLE %s")
	impatient := engine.WithLockBudget(engine.LockBudget{GiveUpAfter: 300 * time.Millisecond})
	_, err := db.with(append(db.options, impatient)...).
		migrator(distributedOrders, handled, "CREATE INDEX ON orders (m); ALTER TABLE orders DROP n").Migrate(db.Context())
	require.ErrorIs(db, err, engine.ErrLockTimeout)
}

func (db onCitus) unwatched() {
	if db.client.Pipelines() {
		return // It connects its watcher outside the pool.
	}
	db.driver = db.client.OpenPool(db, db.url, 1).Driver
	db.up(nil, distributedOrders)
	var seen []engine.Retrying
	db.up([]engine.Option{db.whenRetrying(db.holdOnWorker("TABLE %s"), &seen)},
		distributedOrders, "CREATE TABLE other ()", "ALTER TABLE orders ADD m int")
	assert.NotEmpty(db, seen)
}

func (db onCitus) tenants() {
	db.exec(strings.ReplaceAll("SET citus.enable_schema_based_sharding = on; "+
		"CREATE SCHEMA %_a; CREATE SCHEMA %_b; CREATE SCHEMA %_c",
		"%", db.schema))
	files := []string{
		"CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders DEFAULT VALUES",
		"ALTER TABLE orders ADD n int; CREATE INDEX ON orders (n)",
	}
	for _, want := range [][2]int{{1, 3}, {2, 3}, {2, 0}} {
		report, err := fleet.New(db.migrator(files[:want[0]]...), fleet.Schemas(db.driver, db.schema+"_*")).
			Migrate(db.Context(), (*stepwise.Migrator).Migrate)
		require.NoError(db, err)
		assert.Len(db, report.Named(func(o fleet.Outcome) bool { return o.Changed }), want[1])
	}
	assert.Equal(db, "2", db.onShards(db.schema+"_b.orders", countIndexes))

	// A tenant that pawl creates is distributed if the session says so.
	db.driver = db.client.Open(db, db.url+"&options=-ccitus.enable_schema_based_sharding%3Don")
	db.up(nil, append(files, "INSERT INTO orders (id) SELECT generate_series(2, 3000)",
		"-- pawl:background\nUPDATE orders SET n = id;\n-- pawl:background\nCREATE INDEX ON orders (n, id)")...)
	assert.Equal(db, "3000", db.onShards(db.schema+".orders", "SELECT count(n) FROM %s"))
}

func (db onCitus) background() {
	files := []string{distributedOrders, "INSERT INTO orders SELECT generate_series(1, 6000), 0", `
		-- pawl:background
		UPDATE orders SET n = n + 1;
		-- pawl:background
		CREATE INDEX by_n ON orders (n);
		-- pawl:background
		ALTER TABLE orders ADD CONSTRAINT once CHECK (n = 1);
		-- pawl:background
		ALTER TABLE orders ADD CONSTRAINT pair UNIQUE (id, n);
		-- pawl:background
		ALTER TABLE orders ALTER n SET NOT NULL;`}
	db.up([]engine.Option{engine.WithBackground()}, files...)
	status, err := db.migrator(files...).Status(db.Context())
	require.NoError(db, err)
	require.Len(db, status.Work, 5, "the table is empty on the coordinator, but is not small")

	var seen []engine.Retrying
	db.up([]engine.Option{db.whenRetrying(db.holdOnWorker("TABLE %s"), &seen)}, files...)
	assert.NotEmpty(db, seen)
	assert.Equal(db, "6000", db.onShards(db.schema+".orders", "SELECT count(*) FROM %s WHERE n = 1"))
	assert.Equal(db, "12", db.onShards(db.schema+".orders", countIndexes))
	assert.Equal(db, "8", db.onShards(db.schema+".orders",
		"SELECT count(*) FROM pg_attribute WHERE attrelid = '%s'::regclass AND attnum > 0 AND attnotnull"))

	// A build that fails leaves no index on any shard, and goes on once the data is mended.
	files = append(files, "-- pawl:background\nCREATE INDEX by_ratio ON orders ((1 / (id - 7)))")
	_, err = db.migrator(files...).Migrate(db.Context())
	require.ErrorContains(db, err, "division by zero")
	assert.Equal(db, "12",
		db.onShards(db.schema+".orders", "SELECT count(*) FROM pg_index WHERE indrelid = '%s'::regclass"))
	db.exec("DELETE FROM " + db.schema + ".orders WHERE id = 7")
	db.up(nil, files...)
	assert.Equal(db, "16", db.onShards(db.schema+".orders", countIndexes))

	_, err = db.migrator(append(files,
		"-- pawl:background\nUPDATE orders o SET n = (SELECT max(n) FROM orders WHERE id = o.id)")...).Migrate(db.Context())
	require.ErrorContains(db, err, "cannot run in the background")
}
