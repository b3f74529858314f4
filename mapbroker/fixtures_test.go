package mapbroker_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
)

// release is a template, and then its migrations from 002.
type release []string

const template1 = `
CREATE TABLE IF NOT EXISTS __PREFIX__state (key TEXT PRIMARY KEY, data __DATA_TYPE__);
CREATE INDEX IF NOT EXISTS __PREFIX__state_data ON __PREFIX__state (data);
CREATE TABLE IF NOT EXISTS __PREFIX__shard_lock (shard_id INTEGER PRIMARY KEY);
CREATE OR REPLACE FUNCTION __PREFIX__publish(p_key TEXT) RETURNS TEXT LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO __PREFIX__state (key) VALUES (p_key) ON CONFLICT DO NOTHING;
  RETURN 'one';
END $$;
`

// The second release adds a column with an index, and a DEFAULT parameter. The
// third adds another of each.
var (
	v1 = release{template1}
	v2 = release{
		v1.with("data __DATA_TYPE__", "data __DATA_TYPE__, ttl INTEGER",
			"p_key TEXT", "p_key TEXT, p_ttl INTEGER DEFAULT 0", "'one'", "'two'").
			plus("CREATE INDEX IF NOT EXISTS __PREFIX__state_ttl ON __PREFIX__state (ttl);")[0],
		both("ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS ttl INTEGER;"),
	}
	v3 = v2.with("ttl INTEGER)", "ttl INTEGER, tag TEXT)",
		"DEFAULT 0", "DEFAULT 0, p_tag TEXT DEFAULT ''", "'two'", "'three'").
		then(both("ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS tag TEXT;"))
)

// with edits the template: old text, new text, and so on.
func (r release) with(pairs ...string) release {
	edited := append(release(nil), r...)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(edited[0], pairs[i]) {
			panic("the template has no " + pairs[i])
		}
		edited[0] = strings.ReplaceAll(edited[0], pairs[i], pairs[i+1])
	}
	return edited
}

func (r release) plus(statements string) release {
	return append(release{r[0] + statements + "\n"}, r[1:]...)
}

func (r release) then(migrations ...string) release {
	return append(append(release(nil), r...), migrations...)
}

func (r release) files() fstest.MapFS {
	files := fstest.MapFS{"db/schema.sql": {Data: []byte(r[0])}}
	for i, migration := range r[1:] {
		files[fmt.Sprintf("db/migrations/%03d.sql", i+2)] = &fstest.MapFile{Data: []byte(migration)}
	}
	return files
}

func (r release) source() source.Source { return source.FS(r.files(), "db") }

func (r release) offline(t testing.TB, options ...engine.Option) *mapbroker.Broker {
	t.Helper()
	broker, err := mapbroker.New(postgres.Offline(), r.source(), options...)
	require.NoError(t, err)
	return broker
}

// both writes SQL out for the two default variants.
func both(sql string) string {
	var text strings.Builder
	for _, variant := range mapbroker.DefaultVariants() {
		text.WriteString(variant.Expand(sql) + "\n")
	}
	return text.String()
}

type database struct {
	t      *testing.T
	url    string
	client pgclients.Client
}

func newDatabase(t *testing.T) database {
	t.Helper()
	return database{t, pgtest.Database(t), pgclients.Pgx}
}

func eachClient(t *testing.T, test func(t *testing.T, db database)) {
	t.Helper()
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) { test(t, database{t, pgtest.Database(t), c}) })
}

func (db database) at(url string) database { return database{db.t, url, db.client} }

// reader is a role that may read the tables, and run no DDL.
func (db database) reader() database {
	role, url := pgtest.Role(db.t, db.url)
	db.exec("GRANT SELECT ON ALL TABLES IN SCHEMA public TO " + role)
	return db.at(url)
}

func (db database) broker(r release, options ...engine.Option) *mapbroker.Broker {
	db.t.Helper()
	broker, err := mapbroker.New(db.client.Open(db.t, db.url), r.source(), options...)
	require.NoError(db.t, err)
	return broker
}

// start runs a build, and then checks that it has left nothing for a second start.
func (db database) start(r release, options ...engine.Option) engine.Result {
	db.t.Helper()
	broker := db.broker(r, options...)
	result, err := broker.EnsureSchema(db.t.Context())
	require.NoError(db.t, err)
	again, err := broker.EnsureSchema(db.t.Context())
	require.NoError(db.t, err)
	require.False(db.t, again.Changed, "a second start had work to do")
	require.NoError(db.t, broker.Check(db.t.Context()))
	return result
}

// refuse runs a build that must fail, and checks that it changed nothing.
func (db database) refuse(r release, options ...engine.Option) error {
	db.t.Helper()
	before := db.dump()
	_, err := db.broker(r, options...).EnsureSchema(db.t.Context())
	require.Error(db.t, err)
	require.Equal(db.t, before, db.dump())
	return err
}

func (db database) exec(sql string) { db.t.Helper(); pgclients.Exec(db.t, db.url, sql) }

func (db database) text(sql string) string { db.t.Helper(); return pgclients.Text(db.t, db.url, sql) }

func (db database) versions() string {
	db.t.Helper()
	return db.text("SELECT a.schema_version || ' ' || b.schema_version " +
		"FROM cf_map_schema_version a, cf_binary_map_schema_version b")
}

func (db database) signatures(function string) string {
	db.t.Helper()
	return db.text("SELECT string_agg('(' || oidvectortypes(proargtypes) || ')', ' ' " +
		"ORDER BY pronargs, oidvectortypes(proargtypes)) FROM pg_proc WHERE proname = '" + function + "'")
}

func (db database) retired() string {
	db.t.Helper()
	return db.text("SELECT count(*) FROM pg_proc WHERE starts_with(proname, '" + mapbroker.RetiredPrefix + "')")
}

// installWithoutPawl does what a build from before pawl does.
func (db database) installWithoutPawl(r release) {
	db.t.Helper()
	db.exec(strings.Join(r[1:], "\n") + both(r[0]+fmt.Sprintf(`
		CREATE TABLE IF NOT EXISTS __PREFIX__schema_version (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL);
		INSERT INTO __PREFIX__schema_version VALUES (1, %d)
			ON CONFLICT (id) DO UPDATE SET schema_version = excluded.schema_version;`, len(r))))
}

// hold opens a transaction that runs the statements, and lasts until release is called.
func (db database) hold(statements string) (release func()) {
	db.t.Helper()
	conn := pgclients.Connect(db.t, db.url)
	_, err := conn.Exec(db.t.Context(), "BEGIN; "+statements)
	require.NoError(db.t, err)
	return func() {
		_, err := conn.Exec(db.t.Context(), "ROLLBACK")
		require.NoError(db.t, err)
	}
}

func (db database) awaitLock(condition string) {
	db.t.Helper()
	query := "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database " +
		"WHERE datname = current_database() AND " + condition
	require.Eventually(db.t, func() bool { return db.text(query) != "0" }, time.Minute, 10*time.Millisecond)
}

// impatient makes any wait for a table lock an error.
var impatient = engine.WithLockBudget(engine.LockBudget{GiveUpAfter: time.Millisecond})

func (db database) tool(name, input string, arguments ...string) (string, error) {
	db.t.Helper()
	program, err := pgtest.Binary(name)
	require.NoError(db.t, err)
	command := exec.CommandContext(db.t.Context(), program, append(arguments, "--dbname", db.url)...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	return string(output), err
}

var dumpNoise = regexp.MustCompile(`(?m)^\\(un)?restrict .*\n`)

func (db database) dump(arguments ...string) string {
	db.t.Helper()
	output, err := db.tool("pg_dump", "", arguments...)
	require.NoError(db.t, err, output)
	return dumpNoise.ReplaceAllString(output, "")
}

func (db database) dropRetired() {
	db.t.Helper()
	db.exec(`DO $$ DECLARE f regprocedure; BEGIN
		FOR f IN SELECT oid FROM pg_proc WHERE starts_with(proname, '` + mapbroker.RetiredPrefix + `')
		LOOP EXECUTE 'DROP ROUTINE ' || f; END LOOP; END $$`)
}

// requireLikeFresh compares the schema with a fresh install's, retired functions aside.
func (db database) requireLikeFresh(r release) {
	db.t.Helper()
	db.dropRetired()
	fresh := newDatabase(db.t)
	fresh.start(r)
	require.Equal(db.t, fresh.dump("--schema-only"), db.dump("--schema-only"))
}

func generate(t *testing.T, broker *mapbroker.Broker) string {
	t.Helper()
	var script bytes.Buffer
	require.NoError(t, broker.Generate(&script))
	return script.String()
}

func stepNames(result engine.Result) []string {
	var names []string
	for _, step := range result.Steps {
		names = append(names, step.Name)
	}
	return names
}
