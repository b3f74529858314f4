package stepwise_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The first release wrote the records in this file, for these files.
var releasedFiles = files{
	"1_log.sql":  "CREATE TABLE log (n int);\nSELECT 'a\r\nb\r\r\nc';\n",
	"R_view.sql": "CREATE OR REPLACE VIEW v AS SELECT 2 n",
}

const releasedIndexFile = "INSERT INTO log VALUES (1), (1);\nSET work_mem = '5MB';\n" +
	"CREATE UNIQUE INDEX CONCURRENTLY a ON log (n);\nINSERT INTO log VALUES (2);"

func migratedByTheFirstRelease(t *testing.T) *database {
	d := onPostgres(t)
	d.exec(createLog, `CREATE TABLE pawl_migrations (version bigint PRIMARY KEY, name text NOT NULL,
		applied_at timestamptz NOT NULL DEFAULT now(), checksum text, min_build bigint, note text)`,
		`INSERT INTO pawl_migrations (version, name, checksum, note) VALUES
		(-5206337642046379009, 'R_view', '739b4900d8cd8cd2 4a109925c9e7e53e', '{"build":1}'),
		(1, 'log', '2abf294b35c9e766', NULL)`)
	return d
}

func TestTheFirstReleasesRecordsAreCurrent(t *testing.T) {
	t.Parallel()
	d := migratedByTheFirstRelease(t)
	assert.Empty(t, d.migrate(releasedFiles))
	require.NoError(t,
		d.migrator(releasedFiles.with("R_view.sql", "CREATE OR REPLACE VIEW v AS SELECT 1 n")).Check(t.Context()))
}

func TestAFileThatTheFirstReleaseLeftUnfinishedGoesOn(t *testing.T) {
	t.Parallel()
	const (
		failed = `{"done":1,"sum":"06c285cee546d38c","index":{"action":"create","target":"\"log\"","name":"a"}}`
		killed = `{"sum": "06c285cee546d38c", "done": 1, "count": 0, ` +
			`"index": {"name": "a", "action": "create", "target": "\"log\""}, ` +
			`"running": {"sum": "5809c35a5a994a35", "done": 3, "line": 3}}`
	)
	for name, c := range map[string]struct {
		note  string
		built bool
	}{"failed": {failed, false}, "killed during the build": {killed, false}, "killed after the build": {killed, true}} {
		t.Run(name, func(t *testing.T) {
			d := migratedByTheFirstRelease(t)
			d.exec("INSERT INTO pawl_migrations (version, name, note) VALUES (2, 'index', '" + c.note + "')")
			if !c.built {
				d.exec("INSERT INTO log VALUES (1), (1)")
			}
			_, err := d.db.Exec("CREATE UNIQUE INDEX CONCURRENTLY a ON log (n)")
			require.Equal(t, c.built, err == nil)
			d.exec("DELETE FROM log")

			assert.Equal(t, list("2_index.sql", "R_view.sql"), d.migrate(releasedFiles.with("2_index.sql", releasedIndexFile)))
			assert.Equal(t, list("a"), d.indexes())
			assert.Equal(t, list("2"), d.log())
		})
	}
}
