package postgres_test

import (
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestCopySendsItsRowsAsTheyAreWritten(t *testing.T) {
	// A notice for each row fills the socket, unless the client reads while it writes.
	const create = `CREATE TABLE t (n int, a text);
CREATE FUNCTION chatter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', NEW.a; RETURN NEW; END $$;
CREATE TRIGGER chatter BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION chatter();`
	eachWay(t, func(db database, run runner) {
		db = db.with(engine.WithVars(map[string]string{"table": "t"}))
		require.NoError(db, run(db, create, `COPY :"table" FROM stdin;`+"\n1\tit's; :'x' \\t\\\\ é\n2\t\\N\n3\t\n\\.\n"+
			"COPY t (a) FROM stdin;\n\n-- +goose Down\n{{ .a }}\n\\.\nCOPY t FROM stdin;\n\\.\n"+
			"COPY t FROM stdin (FORMAT csv, HEADER);\nn,a\n4,\"a\\b,\n\"\"c\"\"\"\n\\.\n"+
			"COPY t FROM stdin;\n"+strings.Repeat("5\t"+strings.Repeat("x", 2000)+"\n", 600)+
			"\\.\nINSERT INTO t VALUES (6, 'after');"))
		assert.Equal(db, "it's; :'x' \t\\ é|NULL||a\\b,\n\"c\"|after||-- +goose Down|{{ .a }}",
			db.text(`SELECT string_agg(coalesce(a, 'NULL'), '|' ORDER BY n, a COLLATE "C") FROM t WHERE n IS DISTINCT FROM 5`))
		assert.Equal(db, "1200000", db.text("SELECT sum(length(a)) FROM t WHERE n = 5"))
	})
}

func TestACopyThatFailsNamesItsRowAndLeavesNone(t *testing.T) {
	eachClient(t, func(db database) {
		const create, marker = "CREATE TABLE t (n int);", "-- pawl:no-transaction\n"
		many := strings.Repeat("3\n", 200_000) + "\\.\n"
		require.ErrorContains(db, db.stepwise(create, "COPY absent FROM stdin;\n"+many), "0002_m.sql:1:1: relation")
		require.ErrorContains(db, db.stepwise(create, marker+"COPY t FROM stdin;\n1\ntwo\n"+many),
			"0002_m.sql:4:1: invalid input")
		assert.Equal(db, "0", db.text("SELECT count(*) FROM t"))
		require.NoError(db, db.stepwise(create, marker+"COPY t FROM stdin;\n1\n2\n\\.\nVACUUM t;"))
		assert.Equal(db, "2", db.text("SELECT count(*) FROM t"))
	})
}

func TestACopyGivesWayToALockAndIsSentAgain(t *testing.T) {
	eachClient(t, func(db database) {
		const create = "CREATE TABLE t (n int);"
		require.NoError(db, db.stepwise(create))
		holder := pgclients.Connect(db, db.url)
		_, err := holder.Exec(db.Context(), "BEGIN; LOCK t")
		require.NoError(db, err)
		release := sync.OnceFunc(func() { _, _ = holder.Exec(db.Context(), "COMMIT") })
		db = db.with(engine.WithEvents(func(event engine.Event) {
			if _, ok := event.(engine.Retrying); ok {
				release()
			}
		}))
		require.NoError(db, db.stepwise(create, "COPY t FROM stdin;\n1\n2\n\\.\n"))
		assert.Equal(db, "2", db.text("SELECT count(*) FROM t"))
	})
}

func TestADumpIsAMigration(t *testing.T) {
	t.Parallel()
	program, err := pgtest.Binary("pg_dump")
	require.NoError(t, err)
	dump := func(url string) string {
		output, err := exec.CommandContext(t.Context(), program, "--exclude-table=pawl_migrations", url).Output()
		require.NoError(t, err)
		return string(output)
	}
	original := newDatabase(t, pgclients.Pgx)
	version, err := exec.CommandContext(t.Context(), program, "--version").Output()
	require.NoError(t, err)
	major := original.text("SELECT current_setting('server_version_num')::int / 10000")
	if !strings.Contains(string(version), ") "+major) {
		t.Skip("pg_dump is of another release than the server")
	}
	original.exec(`CREATE SCHEMA app; CREATE TABLE app.t (id serial PRIMARY KEY, parent int REFERENCES app.t, a text,
    b bytea, c int[][]);
INSERT INTO app.t (parent, a, b, c) VALUES (2, E'\\.\r\n-- pawl:x', '\x00ff', '{{1},{2}}'), (NULL,
    '---- create above / drop below ----', NULL, NULL);
CREATE TABLE empty (); INSERT INTO empty DEFAULT VALUES;
CREATE MATERIALIZED VIEW v AS SELECT a FROM app.t; SELECT lo_from_bytea(4242, 'large')`)
	text, key := dump(original.url), regexp.MustCompile(`restrict \w+`)

	for _, client := range []pgclients.Client{pgclients.Pgx, pgclients.All[len(pgclients.All)-1]} {
		db := newDatabase(t, client)
		db.driver = client.Open(t, pgbouncer.Start(t, db.url, 4))
		require.NoError(t, db.stepwise("\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")))
		assert.Equal(t, key.ReplaceAllString(text, ""), key.ReplaceAllString(dump(db.url), ""))
	}
}

type withoutCopy struct{ driver.Driver }

func (d withoutCopy) Backend() driver.Backend {
	backend := d.Driver.Backend()
	backend.CopiesRows = false
	return backend
}

func TestADriverThatCannotSendRowsIsNotGivenAny(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	db.driver = withoutCopy{db.driver}
	require.ErrorIs(t, db.stepwise("CREATE TABLE t (n int);", "COPY t FROM stdin;\n1\n\\.\n"), errors.ErrUnsupported)
	assert.Empty(t, db.text("SELECT to_regclass('t')"))
}
