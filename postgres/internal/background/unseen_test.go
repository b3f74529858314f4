package background_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestAnEarlierReleaseCannotRecordAVersionAheadOfTheWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	m := d.leave(orders, countUp)
	const insert = "INSERT INTO pawl_migrations (version, name) VALUES (3, 'later')"
	for _, write := range []string{insert, "DELETE FROM pawl_migrations WHERE version = 2"} {
		_, err := d.conn.Exec(t.Context(), write)
		require.ErrorContains(t, err, "background work is unfinished")
	}
	_, err := m.Work(t.Context())
	require.NoError(t, err)
	d.text(insert)
	require.Equal(t, "0", d.text("SELECT count(*) FROM pg_trigger"))
}

func TestAnEarlierReleaseCannotRaiseMapbrokersVersionAheadOfTheWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	_, err := d.broker("", "", nil).EnsureSchema(t.Context())
	require.NoError(t, err)
	d.text("INSERT INTO a_items SELECT generate_series(1, 3000)")
	migration := mark + "UPDATE a_items SET n = 1;\n" + mark + "UPDATE b_items SET n = 1;"
	_, err = d.broker("", "", []string{migration}, engine.WithBackground()).EnsureSchema(t.Context())
	require.NoError(t, err)
	d.text("UPDATE a_schema_version SET note = note") // An older build does that as it starts.
	_, err = d.conn.Exec(t.Context(), "UPDATE a_schema_version SET schema_version = 3")
	require.ErrorContains(t, err, "background work is unfinished")
}

func TestWorkThatPutsSQLTogetherHoldsUpEveryLaterMigration(t *testing.T) {
	t.Parallel()
	const rates = `CREATE TABLE rates AS SELECT 1 AS n; ALTER TABLE rates ADD id serial PRIMARY KEY;
		CREATE FUNCTION rate() RETURNS int LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
			EXECUTE 'SELECT n FROM ra' || 'tes' INTO n; RETURN n; END $$;`
	for _, later := range []string{"UPDATE rates SET n = 2", mark + "UPDATE rates SET n = 2"} {
		d := newDatabase(t)
		_, err := d.stepwise([]string{orders + rates, mark + "UPDATE orders SET n = rate()", later}).Migrate(t.Context())
		require.NoError(t, err)
		require.Equal(t, "1:3000", d.counts(), later)
	}
}

func TestARepeatableFileWaitsToChangeAFunctionThatTheWorkCalls(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const define = "CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN "
	m, err := stepwise.New(d.driver, source.Memory(map[string]string{
		"1_orders.sql": orders + define + "1; END'", "2_fill.sql": mark + "UPDATE orders SET n = rate()",
		"R__rate.sql": define + "2; END'",
	}))
	require.NoError(t, err)
	_, err = m.Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
}

func TestAFailureHidesTheValueThatTheMigrationWasGiven(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{orders, mark + "UPDATE orders SET n = (:'key' || email)::int"}
	given := func(value string) *stepwise.Migrator {
		return d.stepwise(files, engine.WithBackground(), engine.WithVars(map[string]string{"key": value}))
	}
	_, err := given("hunter2hunter2").Migrate(t.Context())
	require.NoError(t, err)
	_, err = given("another").Work(t.Context())
	require.ErrorContains(t, err, "invalid input syntax")
	require.NotContains(t, err.Error(), "hunter2")
	require.NotContains(t, d.text("SELECT failure FROM pawl_migrations_work"), "hunter2")

	_, err = d.stepwise(files).Work(t.Context())
	require.ErrorContains(t, err, "needs the variables that the migration was given")
}

func TestStatusAllowsAnEditOfUnfinishedWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.leave(orders, "SELECT 1;\n"+countUp)
	for text, want := range map[string]engine.State{
		"SELECT 1;\n" + mark + "UPDATE orders SET n = 5": engine.Applied,
		"SELECT 2;\n" + countUp:                          engine.Changed,
	} {
		status, err := d.stepwise([]string{orders, text}).Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, status.Migrations[1].State, text)
	}
}

func TestLaterMigrationWaitsForWhatIsBehindAViewOrADefault(t *testing.T) {
	t.Parallel()
	const (
		setUp = `CREATE TABLE rates AS SELECT 1 AS n;
			CREATE FUNCTION rate() RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT n FROM rates); END';
			CREATE VIEW latest AS SELECT rate(); CREATE TABLE copy (id int, n int DEFAULT rate());`
		redefine = "CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT 2'"
	)
	d := newDatabase(t)
	for _, work := range []string{
		"INSERT INTO copy SELECT id, (SELECT rate FROM latest) FROM orders", "INSERT INTO copy SELECT id FROM orders",
	} {
		for _, later := range []string{redefine, "UPDATE rates SET n = 2"} {
			d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			_, err := d.stepwise([]string{orders + setUp, mark + work, later}).Migrate(t.Context())
			require.NoError(t, err)
			require.Equal(t, "3000", d.text("SELECT sum(n) FROM copy"), "%s; %s", work, later)
		}
	}
}
