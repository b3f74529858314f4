package stepwise_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

func (d *database) repair(f files, options ...engine.Option) (shown []string) {
	d.t.Helper()
	_, err := d.migrator(f, options...).Repair(d.t.Context(), agree(&shown))
	require.NoError(d.t, err)
	return shown
}

func TestAFileDoesNotGoOnWithoutItsSessionUntilARepairSaysSo(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const kept = "CREATE TEMPORARY TABLE kept AS SELECT 7 AS n;"
		ending := func(rest string) files { return logOnly.with("2_a.sql", "BEGIN;"+kept+"COMMIT;\n"+rest) }
		d.exec("CREATE TABLE kept (n int)", "INSERT INTO kept VALUES (0)")
		require.Error(t, d.try(ending("INSERT INTO typo SELECT n FROM kept")))
		assert.Empty(t, d.repair(ending("INSERT INTO log SELECT n FROM kept")), "nobody has been told of the session yet")

		err := d.try(ending("INSERT INTO log SELECT n FROM kept"))
		require.ErrorIs(t, err, driver.ErrSessionLost)
		require.ErrorContains(t, err, "make the rest of the file set up what it needs, then run pawl repair")
		assert.Empty(t, d.log())

		mended := ending(kept + "INSERT INTO log SELECT n FROM kept")
		assert.Equal(t, list("let 2_a.sql go on from line 2 in a new session, without what its start left in the old one"),
			d.repair(mended))
		require.ErrorContains(t, d.try(ending("INSERT INTO typo VALUES (1)")),
			"typo", "a second failure needs no second repair")
		d.migrate(mended)
		assert.Equal(t, list("7"), d.log())
	})
}

func TestABlockThatFailedAfterItsCommitIsNotRunAgain(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	block := func(table string) files {
		return logOnly.with("2_a.sql",
			fmt.Sprintf("DO $$ BEGIN INSERT INTO log VALUES (1); COMMIT; INSERT INTO %s VALUES (2); END $$", table))
	}
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) {
		d := d.through(t, c, d.url, 2)
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations")
		require.ErrorContains(t, d.try(block("typo")), "so pawl will not run it again")
		err := d.try(block("log"))
		require.ErrorIs(t, err, stepwise.ErrInterrupted)
		require.ErrorContains(t, err, "the statement at db/2_a.sql:1 failed, and some of its work may have been committed")
		assert.Equal(t, list("1"), d.log())

		var notices []string
		d.repair(block("log"), collectNotices(&notices))
		assert.Equal(t, list("the statement at 2_a.sql:1 failed, and some of its work may have been committed. "+
			"If up cannot finish it, say whether it took effect: pawl repair --took-effect or --had-no-effect."), notices)

		d.exec("DELETE FROM log")
		_, err = d.migrator(block("log")).Settle(t.Context(), stepwise.HadNoEffect, nil)
		require.NoError(t, err)
		d.migrate(block("log"))
		assert.Equal(t, list("1", "2"), d.log())
	})
}

func TestTheMarkerKeepsEveryStatementOutOfATransaction(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		marked := func(table string) files {
			return logOnly.with("2_a.sql",
				"-- pawl:no-transaction\nINSERT INTO log VALUES (1); INSERT INTO "+table+" VALUES (2);")
		}
		require.Error(t, d.try(marked("typo")))
		assert.Equal(t, list("1"), d.log())
		d.migrate(marked("log"))
		assert.Equal(t, list("1", "2"), d.log())
	})
}

func TestAFilesNoticesAreEvents(t *testing.T) {
	t.Parallel()
	var messages []string
	onPostgres(t).migrate(files{"1_a.sql": "SELECT 1;\nDO $$ BEGIN RAISE NOTICE 'moved % rows', 3; END $$"},
		engine.WithEvents(func(event engine.Event) {
			if _, ok := event.(engine.Message); ok {
				messages = append(messages, event.String())
			}
		}))
	assert.Equal(t, list("db/1_a.sql:2: moved 3 rows"), messages)
}

func TestAStatementThatTookEffectUnrecordedMayHaveLeftSomethingInItsSession(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.migrate(logOnly)
	dir := logOnly.with("2_a.sql", "-- pawl:no-transaction\nSELECT 1;\n"+
		"DO $$ BEGIN CREATE TEMP TABLE log (n int); COMMIT; LOCK TABLE public.log; END $$;\nINSERT INTO log VALUES (1);")
	d.interrupt("LOCK TABLE",
		func() error { return d.try(dir, engine.WithLockBudget(engine.LockBudget{FirstWait: 1 << 40})) })
	_, err := d.migrator(dir).Settle(t.Context(), stepwise.TookEffect, nil)
	require.NoError(t, err)
	require.ErrorIs(t, d.try(dir), driver.ErrSessionLost)
	assert.Empty(t, d.log())
}

func TestAFilesSavepointIsNotTakenForPawls(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.migrate(logOnly)
		require.Error(t, d.try(logOnly.with("2_a.sql", "BEGIN; SELECT 1; COMMIT;"+
			"BEGIN; INSERT INTO log VALUES (1); SAVEPOINT pawl; INSERT INTO typo VALUES (2); COMMIT;")))
		assert.Empty(t, d.log())
	})
}

func TestAFileThatNoJournalCouldUndoIsNotRunAgain(t *testing.T) {
	d := open(t, "sqlite", "file:"+filepath.Join(t.TempDir(), "app.db")+"?_pragma=journal_mode(off)", sqlite.New)
	d.migrate(logOnly)
	require.Error(t, d.try(logOnly.with("2_a.sql", "INSERT INTO log VALUES (1); INSERT INTO typo VALUES (2)")))
	mended := logOnly.with("2_a.sql", "INSERT INTO log VALUES (1); INSERT INTO log VALUES (2)")
	require.ErrorIs(t, d.try(mended), stepwise.ErrInterrupted)

	d.exec("DELETE FROM log")
	_, err := d.migrator(mended).Settle(t.Context(), stepwise.TookEffect, nil)
	require.NoError(t, err)
	d.migrate(mended)
	assert.Empty(t, d.log())
	assert.Equal(t, list("1", "2"), d.versions())
}
