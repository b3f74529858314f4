package sqlwork_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

func TestAnEarlierReleaseFindsAChecksumThatItRefusesUntilTheWorkIsDone(t *testing.T) {
	eachBackend(t, func(d database) {
		files := []string{"SELECT 1", increment, "SELECT 3"}
		d.leave(files...)
		assert.Equal(d, 2, d.count("SELECT sum(version) FROM pawl_migrations WHERE checksum LIKE '~%'"))
		d.migrate(numbered(files...))
		assert.Zero(d, d.count("SELECT count(*) FROM pawl_migrations WHERE checksum LIKE '%~%'"))
	})
}

func TestAVirtualTableLeadsToTheTableThatItReads(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	d.exec("CREATE VIRTUAL TABLE words USING fts5(n, content='t', content_rowid='id')")
	assert.Zero(d, d.leave(increment, "INSERT INTO words (words) VALUES ('rebuild')"))
}

func TestAMigrationThatReadsAnotherDatabaseWaits(t *testing.T) {
	t.Parallel()
	d, elsewhere := onMySQL(t), onMySQL(t)
	var own, other string
	require.NoError(t, d.db.QueryRow("SELECT DATABASE()").Scan(&own))
	require.NoError(t, elsewhere.db.QueryRow("SELECT DATABASE()").Scan(&other))
	elsewhere.exec("CREATE VIEW v AS SELECT n FROM " + own + ".t")
	assert.Zero(d, d.leave(increment, "INSERT INTO other SELECT 1, sum(n) FROM "+other+".v"))
}

func TestARepeatableFileWaitsToChangeAViewThatTheWorkReads(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("CREATE VIEW rate AS SELECT 1 AS r")
		d.migrate(source.Memory(map[string]string{
			"1_fill.sql":  mark + "UPDATE t SET n = (SELECT r FROM rate)",
			"R__rate.sql": "DROP VIEW IF EXISTS rate; CREATE VIEW rate AS SELECT 2 AS r",
		}))
		assert.Equal(d, rows, d.changed(1))
	})
}

func TestAFailureHidesTheValueThatTheMigrationWasGiven(t *testing.T) {
	t.Parallel()
	d := onMySQL(t)
	files := numbered(mark + "UPDATE t SET n = CONCAT(:'key', id)")
	d.migrate(files, engine.WithBackground(), engine.WithVars(map[string]string{"key": "hunter2hunter2"}))
	_, err := d.migrator(files, engine.WithVars(map[string]string{"key": "another"})).Work(d.Context())
	require.ErrorContains(t, err, "Incorrect integer value")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestATriggerBehindATriggerCountsToo(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	d.exec("CREATE TABLE log (n integer)", "CREATE TRIGGER a AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (1); END",
		"CREATE TRIGGER b AFTER INSERT ON log BEGIN UPDATE other SET n = n + 1; END")
	_, err := d.migrator(numbered(mark + "UPDATE t SET n = (SELECT n FROM other)")).Migrate(d.Context())
	require.ErrorContains(t, err, "it reads other")
}

func TestAfterMustNameAMigration(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	_, err := d.migrator(source.Memory(map[string]string{
		"10_fill.sql": increment, "20_use.sql": "-- pawl:after 11\nSELECT 1",
	})).Migrate(d.Context())
	require.ErrorContains(t, err, "there is no migration 11")
}

func TestAnUpdateMayNotReadWhatItCascadesTo(t *testing.T) {
	eachBackend(t, func(d database) {
		d.exec("CREATE TABLE codes (id integer PRIMARY KEY, code integer UNIQUE, n integer)",
			"CREATE TABLE uses (used integer, FOREIGN KEY (used) REFERENCES codes (code) ON UPDATE CASCADE)")
		const update = mark + "UPDATE codes SET n = (SELECT min(used) FROM uses)"
		_, err := d.migrator(numbered(update + ", code = -code")).Migrate(d.Context())
		require.ErrorContains(d, err, "foreign key on used")
		d.migrate(numbered(update + ";" + mark + "UPDATE codes SET code = -code"))
	})
}

func TestATriggerMayNotChangeTheRowsOfLaterBatches(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	const insert = "INSERT INTO other SELECT id, n FROM t"
	for trigger, work := range map[string]string{
		"INSERT ON other BEGIN DELETE FROM t WHERE id = NEW.id + 1":   insert,
		"INSERT ON other BEGIN UPDATE t SET n = 1 WHERE id = NEW.id":  insert,
		"UPDATE ON t BEGIN UPDATE t SET n = 1 WHERE id = NEW.id + 1":  "UPDATE t SET n = n + 1",
		"UPDATE ON t BEGIN UPDATE t SET n = 1 WHERE n = NEW.n":        "UPDATE t SET n = n + 1",
		"DELETE ON t BEGIN UPDATE t SET n = 1 WHERE id = OLD.id + 17": "DELETE FROM t WHERE n = 0",
	} {
		d.exec("CREATE TRIGGER spreads AFTER " + trigger + "; END")
		_, err := d.migrator(numbered(mark + work)).Migrate(d.Context())
		require.ErrorContains(t, err, "it reads t", trigger)
		d.exec("DROP TRIGGER spreads")
	}
	d.exec("CREATE TRIGGER touches AFTER UPDATE ON t BEGIN UPDATE t SET n = n + 1 WHERE t.id = NEW.id; END")
	d.migrate(numbered(increment))
	require.Equal(t, 2*rows, d.count("SELECT sum(n) FROM t"))
}
