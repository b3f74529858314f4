package postgres_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

const (
	neighbours = `CREATE EXTENSION citext; CREATE TABLE notes (id serial PRIMARY KEY); INSERT INTO notes VALUES (1);
		CREATE INDEX notes_too ON notes (id); CREATE TYPE mood AS ENUM ('a'); CREATE TABLE audit (n int);
		CREATE FUNCTION purge() RETURNS void LANGUAGE plpgsql AS 'BEGIN DELETE FROM notes; END';
		CREATE PROCEDURE purge_slowly() LANGUAGE plpgsql AS 'BEGIN DELETE FROM notes; COMMIT; END';
		CREATE FUNCTION purge_indirectly() RETURNS void LANGUAGE sql AS 'SELECT purge()';
		CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM purge(); RETURN NULL; END';
		CREATE TABLE trail (n int);
		CREATE FUNCTION track() RETURNS void LANGUAGE sql SET search_path = public AS 'INSERT INTO trail VALUES (1)';
		CREATE FUNCTION audit() RETURNS void LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (1); END'`

	notesState = `SELECT concat_ws(' ', (SELECT count(*) FROM public.notes),
		relnatts, relacl, to_regclass('notes_too'), to_regtype('mood'),
		(SELECT last_value FROM public.notes_id_seq))
		FROM pg_class WHERE oid = 'public.notes'::regclass`
)

func TestAnUnqualifiedNameChangesNothingInAnotherSchema(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		db.exec(neighbours)
		before, db := db.text(notesState), db.with(engine.WithSchema("acme"))
		files := []string{
			"DROP TABLE IF EXISTS notes", "DELETE FROM notes", "TRUNCATE notes",
			"ALTER TABLE notes ADD n int", "DROP INDEX notes_too",
			"DROP TYPE IF EXISTS mood", "SELECT purge()", "DO $$ BEGIN EXECUTE 'DROP TABLE no' || 'tes'; END $$",
			"RESET search_path; DROP TABLE notes", "GRANT SELECT ON notes TO PUBLIC", "ALTER TABLE notes ALTER id SET DEFAULT 1",
			"INSERT INTO notes SELECT id + 10 FROM public.notes", "CREATE TABLE u (e public.citext); SELECT purge()",
			"CREATE TABLE u (n int REFERENCES public.notes); SELECT purge()",
			"DELETE FROM public.notes WHERE false; DELETE FROM notes",
			"SELECT setval('notes_id_seq', 9)", "SELECT setval(pg_get_serial_sequence('notes', 'id'), 9)",
		}
		if !strings.HasSuffix(db.Name(), "sqlqueue") {
			files = append(files, "DO $$ BEGIN DELETE FROM /* old */ \"notes\"; COMMIT; END $$",
				"-- pawl:no-transaction\nCREATE VIEW v AS SELECT purge()::text; DO $$ BEGIN PERFORM * FROM v; END $$",
				"DROP INDEX CONCURRENTLY notes_too", "-- pawl:no-transaction\nSELECT purge()",
				"-- pawl:no-transaction\nCALL purge_slowly()", "DO $$ BEGIN EXECUTE 'DROP TABLE no' || 'tes'; COMMIT; END $$",
				"DO $$ BEGIN PERFORM purge_indirectly(); COMMIT; END $$",
				`-- pawl:no-transaction
				CREATE TABLE u (); CREATE TRIGGER t AFTER INSERT ON u EXECUTE FUNCTION on_change();
				DO $$ BEGIN INSERT INTO u DEFAULT VALUES; COMMIT; END $$`)
		}
		for _, file := range files {
			require.ErrorContains(db, run(db, file), "this run is in the schema acme", file)
			require.Equal(db, before, db.text(notesState), file)
			db.exec("DROP SCHEMA IF EXISTS acme CASCADE")
		}
	})
}

func TestARunInASchemaStillUsesWhatIsShared(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		db.exec(neighbours)
		require.NoError(db, run(db.with(engine.WithSchema("acme")),
			"CREATE TABLE users (email citext, notes int REFERENCES notes, n int DEFAULT nextval('notes_id_seq'), m mood)",
			"INSERT INTO users (email, notes) SELECT 'A@B', id FROM notes; "+
				"CREATE TABLE found AS SELECT count(*) FROM users WHERE email = 'a@b'",
			"UPDATE users SET notes = NULL; SELECT audit(), track()",
			"DROP TABLE users",
			"ALTER TABLE public.notes ADD body text; DROP INDEX public.notes_too; CREATE TABLE public.more (id serial)",
			"ALTER TABLE public.notes DROP body; DROP TABLE public.more",
			"CREATE TABLE notes (LIKE public.notes); INSERT INTO notes TABLE public.notes; "+
				"DELETE FROM public.notes; UPDATE notes SET id = 2",
			"RESET ALL; CREATE TABLE last ()"))
		assert.Equal(db, "1 2 0 acme.last", db.text(
			"SELECT concat_ws(' ', (TABLE acme.found), (TABLE acme.notes), "+
				"(SELECT count(*) FROM public.notes), to_regclass('acme.last'))"))
	})
}

func TestNoStatementOutsideATransactionChangesAnotherSchema(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx).with(engine.WithSchema("acme"))
	db.exec("CREATE TABLE notes AS SELECT 1 id")
	for _, statement := range []string{
		"TRUNCATE u, notes", "DROP TABLE u, notes", "COPY notes FROM stdin;\n2\n\\.\n",
		"COMMENT ON COLUMN notes.id IS 'theirs'", "CREATE VIEW v AS SELECT id FROM notes; DELETE FROM v",
	} {
		require.ErrorContains(t, db.stepwise("CREATE TABLE u ()", "-- pawl:no-transaction\n"+statement),
			"this run is in the schema acme", statement)
		require.Equal(t, "1", db.text("SELECT sum(id) FROM public.notes"), statement)
	}
}

func TestABlockThatCommitsCanUseWhatIsSharedByItsFullName(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	db.exec(neighbours + "; DROP FUNCTION purge; ALTER PROCEDURE purge_slowly SET search_path = public")
	require.NoError(t, db.with(engine.WithSchema("acme")).stepwise("CREATE TABLE u (n int, email citext)",
		"DO $$ BEGIN INSERT INTO u SELECT id FROM public.notes; COMMIT; UPDATE u SET n = 2 WHERE n = 1; END $$",
		"DO $$ BEGIN PERFORM public.audit(), track(), setval('public.notes_id_seq', 9); COMMIT; END $$",
		"-- pawl:no-transaction\nUPDATE u SET n = n + (SELECT id FROM public.notes)",
		`SELECT set_config('search_path', quote_ident(current_schema), false);
		-- pawl:no-transaction
		DO $$ BEGIN EXECUTE 'UPDATE u SET n = n + 1'; COMMIT; END $$`))
	assert.Equal(t, "4", db.text("SELECT n FROM acme.u"))
}

func TestAMovedSearchPathNeverStartsAHistoryAfresh(t *testing.T) {
	eachClient(t, func(db database) {
		const pay = "CREATE TABLE IF NOT EXISTS app.credit (n int); INSERT INTO app.credit VALUES (100)"
		for _, path := range []string{"app", "app, public"} {
			db.exec("DROP SCHEMA IF EXISTS app, public CASCADE; CREATE SCHEMA public")
			alter := "ALTER DATABASE " + db.text("SELECT current_database()")
			db.exec(alter + " RESET ALL")
			files := []string{"CREATE SCHEMA IF NOT EXISTS app; " + alter + " SET search_path = " + path, pay}
			db.driver = db.client.Open(db, db.url)
			require.NoError(db, db.stepwise(files...))

			db.driver = db.client.Open(db, db.url)
			require.ErrorContains(db, db.stepwise(files...), "say which schema is meant")
			require.NoError(db, db.with(engine.WithSchema("public")).stepwise(files...))
			assert.Equal(db, "100", db.text("SELECT sum(n) FROM app.credit"))
		}
	})
}

func TestASubscriberThatGetsTheVersionTableIsRefused(t *testing.T) {
	t.Parallel()
	pgtest.Database(t) // This skips the test wherever the others are skipped.
	server := pgtest.New(t, pgtest.WithSetting("wal_level", "logical"))
	open := func() database {
		url, err := server.CreateDatabase(t.Context())
		require.NoError(t, err)
		db := database{T: t, url: url, driver: pgclients.Pgx.Open(t, url)}
		require.NoError(t, db.stepwise("CREATE TABLE t (n int PRIMARY KEY)"))
		return db
	}
	publisher, subscriber := open(), open()
	publisher.exec("CREATE PUBLICATION p FOR TABLE t")
	subscriber.exec("CREATE SUBSCRIPTION s CONNECTION '" + publisher.url +
		"' PUBLICATION p WITH (create_slot = false, copy_data = false)")
	require.NoError(t, subscriber.stepwise("CREATE TABLE t (n int PRIMARY KEY)"))

	publisher.exec("ALTER PUBLICATION p ADD TABLE pawl_migrations")
	subscriber.exec("ALTER SUBSCRIPTION s REFRESH PUBLICATION WITH (copy_data = false)")
	require.ErrorContains(t, subscriber.stepwise("CREATE TABLE t (n int PRIMARY KEY)"), "logical replication")
	require.ErrorContains(t,
		subscriber.migrator("CREATE TABLE t (n int PRIMARY KEY)").Check(t.Context()), "logical replication")
}
