package stepwise_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/stepwise"
)

var three = files{
	"1_log.up.sql": createLog, "1_log.down.sql": "DROP TABLE log;",
	"2_two.up.sql": "INSERT INTO log VALUES (2);", "2_two.down.sql": "DELETE FROM log WHERE n = 2;",
	"10_ten.up.sql": "INSERT INTO log VALUES (10)", "10_undo.down.sql": "DELETE FROM log WHERE n = 10",
}

func TestMigrateAppliesWhatIsPendingOnce(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		dir := three.with("20270101120000_stamp.sql", "INSERT INTO log VALUES (11);")
		m := d.migrator(dir)
		require.ErrorIs(t, m.Check(t.Context()), engine.ErrSchemaMissing)

		result, err := m.MigrateTo(t.Context(), 2)
		require.NoError(t, err)
		assert.Equal(t, list("1_log.up.sql", "2_two.up.sql"), stepNames(result))
		require.ErrorIs(t, m.Check(t.Context()), engine.ErrSchemaBehind)
		assert.Equal(t, []engine.State{engine.Applied, engine.Applied, engine.Pending, engine.Pending}, d.states(dir))

		result, err = m.Migrate(t.Context())
		require.NoError(t, err)
		assert.Equal(t, [2]int64{2, 20270101120000}, [2]int64{result.From, result.To})
		assert.Empty(t, d.migrate(dir))
		assert.Equal(t, list("2", "10", "11"), d.log())
		assert.Equal(t, list("1", "2", "10", "20270101120000"), d.versions())
		require.NoError(t, m.Check(t.Context()))

		_, err = m.MigrateTo(t.Context(), 3)
		assert.ErrorContains(t, err, "there is no version 3")
	})
}

func TestAFailureStopsAtTheMigrationBeforeAndTheFixedFileRuns(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		result, err := d.migrator(three.with("10_ten.up.sql",
			"INSERT INTO log VALUES (9);\nINSERT INTO nowhere VALUES (10)")).Migrate(t.Context())
		require.ErrorContains(t, err, "db/10_ten.up.sql:2")
		require.ErrorContains(t, err, "the database is at version 2")
		assert.Equal(t, list("1_log.up.sql", "2_two.up.sql"), stepNames(result))

		require.Error(t, d.try(three.with("10_ten.up.sql", "CRATE TABLE typo (n int)")))
		assert.Equal(t, engine.Pending, d.states(three)[2])
		assert.Equal(t, list("10_ten.up.sql"), d.migrate(three))
		assert.Equal(t, list("2", "10"), d.log())
	})
}

func TestABadFileIsFoundBeforeAnythingRuns(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		require.ErrorContains(t, d.try(three.with("11_bad.sql", "SELECT 'unclosed")), "db/11_bad.sql:1")
		assert.Equal(t, int64(0), d.status(three).Version)
	})
}

func TestOutOfOrderIsAnErrorUnlessAskedFor(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.migrate(three)
		late := three.with("5_late.sql", "INSERT INTO log VALUES (5);")
		err := d.try(late)
		require.ErrorIs(t, err, stepwise.ErrOutOfOrder)
		require.ErrorContains(t, err, "db/5_late.sql")
		require.ErrorIs(t, d.migrator(late).Check(t.Context()), engine.ErrSchemaBehind)

		result, err := d.migrator(late, stepwise.WithOutOfOrder()).Migrate(t.Context())
		require.NoError(t, err)
		assert.Equal(t, int64(10), result.To)
		assert.Equal(t, list("2", "5", "10"), d.log())
	})
}

func TestAnOlderBuildStartsUnlessItIsShutOut(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		newer := three.with("11_marker.sql", "-- Nothing reads the old column now.")
		d.migrate(newer)
		assert.Empty(t, d.migrate(three))
		require.NoError(t, d.migrator(three).Check(t.Context()))
		assert.Equal(t, engine.Unknown, d.states(three)[3])

		var notices []string
		d.migrate(newer.with("12_contract.sql", "-- pawl:min-build 11\nDROP TABLE log;"), collectNotices(&notices))
		assert.Equal(t, list(minbuild.Note("12_contract.sql", 11)), notices)
		require.ErrorIs(t, d.try(three), engine.ErrSchemaTooNew)
		require.ErrorIs(t, d.migrator(three).Check(t.Context()), engine.ErrSchemaTooNew)
		require.NoError(t, d.try(newer))
	})
}

func TestAnEditIsNoticedOnlyInWhatRan(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		original := files{"1_a.sql": "-- +goose Up\nCREATE TABLE a (n int);\n-- +goose Down\nDROP TABLE b;\n"}
		d.migrate(original)
		require.NoError(t,
			d.try(files{"1_a.sql": "\uFEFF-- +goose NO TRANSACTION\r\n-- +goose Up\r\n-- +goose StatementBegin\r\n" +
				"CREATE TABLE a (n int);\r\n-- +goose StatementEnd\r\n-- +goose Down\r\nDROP TABLE a;\r\n"}))

		edited := files{"1_a.sql": "-- +goose Up\nCREATE TABLE a (n bigint);\n"}
		require.ErrorIs(t, d.try(edited), engine.ErrChecksumMismatch)
		assert.Equal(t, []engine.State{engine.Changed}, d.states(edited))
		require.NoError(t, d.migrator(edited).Check(t.Context()))

		var shown []string
		_, err := d.migrator(edited).Repair(t.Context(), agree(&shown))
		require.NoError(t, err)
		assert.Equal(t, list("accept the edited 1_a.sql, without running it"), shown)
		require.NoError(t, d.try(edited))
		require.NoError(t, d.try(original))
	})
}

func TestDown(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		ctx, m := t.Context(), d.migrator(three)
		d.migrate(three)
		_, err := m.Down(ctx, func([]string) bool { return false })
		require.ErrorIs(t, err, engine.ErrDeclined)

		result, err := m.Down(ctx, nil)
		require.NoError(t, err)
		assert.Equal(t, engine.Result{
			From: 10, To: 2, Changed: true, Steps: []engine.Step{{Version: 10, Name: "10_undo.down.sql", RecordedAs: "ten"}},
		}, result)
		assert.Equal(t, list("2"), d.log())

		_, err = d.migrator(three.with("1_log.down.sql", newfile.Scaffold)).DownTo(ctx, 0, nil)
		require.ErrorIs(t, err, stepwise.ErrIrreversible)
		require.ErrorContains(t, err, "db/1_log.up.sql has no down")
		_, err = d.migrator(files{"1_log.up.sql": createLog}).Down(ctx, nil)
		require.ErrorIs(t, err, stepwise.ErrIrreversible)
		_, err = d.migrator(three.with("2_two.up.sql", "SELECT 1")).Down(ctx, nil)
		require.ErrorIs(t, err, engine.ErrChecksumMismatch)
		assert.Equal(t, list("2"), d.log())

		var shown []string
		_, err = d.migrator(three.with("2_two.down.sql", "")).DownTo(ctx, 0, agree(&shown))
		require.NoError(t, err)
		assert.Equal(t, list("revert 2_two.up.sql, whose down has no statements", "revert 1_log.up.sql"), shown)
		result, err = m.Down(ctx, nil)
		require.NoError(t, err)
		assert.False(t, result.Changed)
		assert.Len(t, d.migrate(three), 3)
	})
}

func TestVersionZeroIsAMigration(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		dir := files{"0_log.up.sql": createLog, "0_log.down.sql": "DROP TABLE log"}
		require.Error(t, d.migrator(dir).Check(t.Context()))
		assert.Len(t, d.migrate(dir), 1)
		assert.Empty(t, d.migrate(dir))
		require.NoError(t, d.migrator(dir).Check(t.Context()))
		_, err := d.migrator(dir).Down(t.Context(), nil)
		require.NoError(t, err)
		assert.Len(t, d.migrate(dir), 1)
	})
}

func TestAnEmptyFileOfAnotherToolAppliesWithANote(t *testing.T) {
	var notices []string
	ran := onSQLite(t).migrate(files{
		"1_a.up.sql": "\n",
		"2_b.sql":    "-- +goose Up\n\n-- +goose Down\n",
		"3_c.up.sql": "-- Moved elsewhere.",
	}, collectNotices(&notices))
	assert.Len(t, ran, 3)
	assert.Equal(t,
		list("1_a.up.sql is empty, and is recorded as applied.", "2_b.sql is empty, and is recorded as applied."), notices)
}

func TestBaseline(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.exec(createLog)
		var shown []string
		_, err := d.migrator(three).Baseline(t.Context(), 2, agree(&shown))
		require.NoError(t, err)
		assert.Len(t, shown, 2)
		assert.Equal(t, list("10_ten.up.sql"), d.migrate(three))
		_, err = d.migrator(three).Baseline(t.Context(), 2, nil)
		assert.ErrorContains(t, err, "never goes back")
	})
}

func TestRepeatableFiles(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		view := func(dir files, n int) files {
			return dir.with("R_answer.sql", fmt.Sprintf("DROP VIEW IF EXISTS answer;\nCREATE VIEW answer AS SELECT %d AS n;", n))
		}
		answer := func() string { return d.column("SELECT n FROM answer")[0] }
		result, err := d.migrator(view(three, 1)).MigrateTo(t.Context(), 2)
		require.NoError(t, err)
		assert.Len(t, result.Steps, 2)
		assert.Equal(t, list("10_ten.up.sql", "R_answer.sql"), d.migrate(view(three, 1)))
		assert.Empty(t, d.migrate(view(three, 1)))

		require.ErrorIs(t, d.migrator(view(three, 2)).Check(t.Context()), engine.ErrSchemaBehind)
		assert.Equal(t, engine.Pending, d.states(view(three, 2))[3])
		assert.Equal(t, list("R_answer.sql"), d.migrate(view(three, 2)))

		// The build before has the same version. Both stay ready, whichever ran last.
		ready := func(n int) error { return d.migrator(view(three, n)).Check(t.Context()) }
		require.NoError(t, ready(1))
		assert.Equal(t, list("R_answer.sql"), d.migrate(view(three, 1)), "a rollback is applied")
		assert.Equal(t, "1", answer())
		require.NoError(t, errors.Join(ready(1), ready(2)))

		newer := three.with("11_a.up.sql", "-- A marker.").with("11_a.down.sql", "DROP VIEW answer")
		d.migrate(view(newer, 2))
		assert.Empty(t, d.migrate(view(three, 3)))
		assert.Equal(t, "2", answer())

		_, err = d.migrator(view(newer, 2)).Down(t.Context(), nil)
		require.NoError(t, err)
		d.migrate(view(newer, 2))
		assert.Equal(t, "2", answer(), "the view that the down dropped is back")
	})
}

func TestRepeatableFilesRunAgainAfterAnyMigration(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		old := three.with("R_answer.sql", "DROP VIEW IF EXISTS answer;\nCREATE VIEW answer AS SELECT 42 AS n;")
		d.migrate(old)
		require.Error(t, d.try(old.with("13_fails.sql", "SELECT * FROM absent;")))
		assert.Empty(t, d.migrate(old), "a migration that was rolled back took nothing")

		dir := old.with("13_drop.sql", "DROP VIEW answer;")
		require.Error(t, d.try(dir.with("14_fails.sql", "SELECT * FROM absent;")))
		require.NoError(t, d.migrator(old).Check(t.Context()))
		require.ErrorIs(t, d.migrator(dir).Check(t.Context()), engine.ErrSchemaBehind)
		dir = dir.with("14_fails.sql", "-- Mended.")
		assert.Equal(t, list("14_fails.sql", "R_answer.sql"), d.migrate(dir), "even in a later run")
		assert.Equal(t, list("42"), d.column("SELECT n FROM answer"))
	})
}

func TestWhatOneRepeatableFileTookFromAnotherComesBack(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		build := func(n int, ending string) files {
			return logOnly.with("R_2_report.sql", "DROP VIEW IF EXISTS report; CREATE VIEW report AS SELECT n FROM base;").
				with("R_1_base.sql", fmt.Sprintf("-- pawl:no-transaction\nDROP VIEW IF EXISTS report; DROP VIEW IF EXISTS base;"+
					"CREATE VIEW base AS SELECT %d AS n; %s", n, ending))
		}
		d.migrate(build(1, ""))
		assert.Equal(t, list("R_1_base.sql", "R_2_report.sql"), d.migrate(build(2, "")))
		assert.Equal(t, list("2"), d.column("SELECT n FROM report"))

		require.Error(t, d.try(build(3, "SELECT * FROM absent")))
		require.NoError(t, d.migrator(build(2, "")).Check(t.Context()), "the running build stays ready")
		require.ErrorIs(t, d.migrator(build(3, "")).Check(t.Context()), engine.ErrSchemaBehind)
		d.migrate(build(2, ""))
		assert.Equal(t, list("2"), d.column("SELECT n FROM report"), "a rollback undoes the parts that committed")
	})
}

func TestManyReplicasRunEachMigrationOnce(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		dir := three.with("11_parts.sql",
			"-- pawl:no-transaction\nINSERT INTO log VALUES (11);\nCREATE INDEX a ON log (n);\nINSERT INTO log VALUES (12);").
			with("R_log.sql", "INSERT INTO log VALUES (13);")
		var replicas []func() error
		for range 32 {
			replicas = append(replicas, migrating(t.Context(), d.migrator(dir)))
		}
		for _, wait := range replicas {
			require.NoError(t, wait())
		}
		assert.Equal(t, list("2", "10", "11", "12", "13"), d.log())
	})
}

func TestFilesPastTheMemoryLimitAreReadAgain(t *testing.T) {
	d := onSQLite(t)
	big := func(n int) string {
		return fmt.Sprintf("INSERT INTO log SELECT %d WHERE '%s' <> '';\n", n, strings.Repeat("x", 5<<20))
	}
	d.migrate(files{
		"1_a.sql": createLog + big(1),
		"2_b.sql": "BEGIN;" + big(2) + "COMMIT; INSERT INTO log VALUES (3)",
		"3_c.sql": "-- +goose Up\nBEGIN; SAVEPOINT s;" + big(4) + "COMMIT;\n-- +goose Down\nDROP TABLE log;",
	})
	assert.Equal(t, list("1", "2", "3", "4"), d.log())
}

func TestGoMigrationsRunAmongFiles(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		broken := errors.New("out of coffee")
		withGo := func(failure error) engine.Option {
			run := func(query string) func(context.Context, *sql.Tx) error {
				return func(ctx context.Context, tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, query)
					return errors.Join(err, failure)
				}
			}
			return stepwise.WithGo(5, "five", run("INSERT INTO log SELECT 3 + n FROM log"), run("DELETE FROM log WHERE n = 5"))
		}
		dir := three.with("5_five.go", "package db").with("5_five_test.go", "package db")
		require.ErrorContains(t, d.try(dir), "db/5_five.go: nothing has registered this Go migration")

		err := d.try(dir, withGo(broken))
		require.ErrorIs(t, err, broken)
		assert.Equal(t, list("2"), d.log())

		assert.Equal(t, list("5_five.go", "10_ten.up.sql"), d.migrate(dir, withGo(nil)))
		assert.Equal(t, list("2", "5", "10"), d.log())
		require.NoError(t, d.try(dir), "once it is applied, a program without the function can go on")

		result, err := d.migrator(three, withGo(nil)).DownTo(t.Context(), 2, nil)
		require.NoError(t, err)
		assert.Equal(t, list("10_undo.down.sql", "5_five (Go)"), stepNames(result))
		assert.Equal(t, list("2"), d.log())
	})
}

func TestGoMigrationsGetTheClientsTransaction(t *testing.T) {
	t.Parallel()
	const insert = "INSERT INTO log VALUES (5)"
	options := map[string]engine.Option{
		"pgx.Tx": stepwise.WithGo(5, "five", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insert)
			return err
		}, nil),
		"*sql.Tx": stepwise.WithGo(5, "five", func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, insert)
			return err
		}, nil),
		"*sqlx.Tx": stepwise.WithGo(5, "five", func(ctx context.Context, tx *sqlx.Tx) error {
			_, err := tx.NamedExecContext(ctx, "INSERT INTO log VALUES (:n)", map[string]any{"n": 5})
			return err
		}, nil),
	}
	d := onPostgres(t)
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) {
		d := d.through(t, c, d.url, 1)
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations")
		for tx, option := range options {
			if tx != d.driver.Backend().Tx.String() {
				_, err := stepwise.New(d.driver, three.source(), option)
				require.ErrorContains(t, err, "takes a "+tx)
				continue
			}
			d.migrate(three, option)
			_, err := d.migrator(three, option).DownTo(t.Context(), 2, nil)
			require.ErrorIs(t, err, stepwise.ErrIrreversible)
		}
		assert.Equal(t, list("2", "5", "10"), d.log())
	})
}

func TestAFileInPartsGoesOnFromThePartThatFailed(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		parts := func(first, second string) files {
			text := "BEGIN;\nINSERT INTO log VALUES (" + first +
				");\nCOMMIT;\nBEGIN;\nINSERT INTO log VALUES (4);\nINSERT INTO " + second + " VALUES (5);\nCOMMIT;\n"
			return files{
				"1_log.sql":        createLog,
				"2_parts.up.sql":   text,
				"2_parts.down.sql": strings.ReplaceAll(text, "VALUES (", "VALUES (-"),
			}
		}
		ctx, broken, fixed := t.Context(), parts("3", "nowhere"), parts("3", "log")
		err := d.try(broken)
		refused, ok := errors.AsType[*driver.StatementError](err)
		require.True(t, ok, err)
		assert.EqualValues(t, 6, refused.Statement.Line)
		require.ErrorContains(t, err, "the next run goes on from this one")
		assert.Equal(t, list("3"), d.log())
		assert.Equal(t, engine.Interrupted, d.states(fixed)[1])
		require.ErrorIs(t, d.migrator(fixed).Check(ctx), engine.ErrSchemaBehind)
		require.NoError(t, d.migrator(files{"1_log.sql": createLog}).Check(ctx), "the build before still runs")
		require.ErrorIs(t, d.try(files{"1_log.sql": createLog, "3_other.sql": "SELECT 1"}), stepwise.ErrInterrupted)
		_, err = d.migrator(fixed).Down(ctx, nil)
		require.ErrorIs(t, err, stepwise.ErrIrreversible)

		require.ErrorIs(t, d.try(parts("33", "log")), engine.ErrChecksumMismatch)
		assert.Equal(t, list("2_parts.up.sql"), d.migrate(fixed))
		assert.Equal(t, list("3", "4", "5"), d.log())

		_, err = d.migrator(fixed.with("2_parts.down.sql", broken["2_parts.down.sql"])).Down(ctx, nil)
		require.ErrorContains(t, err, "the database is at version 2")
		require.ErrorIs(t, d.migrator(fixed).Check(ctx), engine.ErrSchemaBehind)
		require.ErrorContains(t, d.try(fixed), "half reverted")

		edited := d.migrator(fixed.with("2_parts.down.sql", parts("33", "log")["2_parts.down.sql"]))
		var shown []string
		_, err = edited.Repair(ctx, agree(&shown))
		require.NoError(t, err)
		assert.Equal(t,
			list("accept the edited start of 2_parts.down.sql, without running it, and let the next run go on from line 4"),
			shown)
		_, err = edited.Down(ctx, nil)
		require.NoError(t, err)
		assert.Equal(t, list("-5", "-4", "-3", "3", "4", "5"), d.log())
		assert.Equal(t, list("1"), d.versions())
	})
}

func TestAnUnfinishedMigrationThatWasWithdrawnCanBeForgotten(t *testing.T) {
	d := onSQLite(t)
	require.Error(t, d.try(three.with("11_withdrawn.sql", "BEGIN; SELECT 1; COMMIT; SELECT nothing;")))
	next := three.with("12_next.sql", "SELECT 1")
	require.ErrorIs(t, d.try(next), stepwise.ErrInterrupted)
	_, err := d.migrator(next).Settle(t.Context(), stepwise.HadNoEffect, nil)
	require.NoError(t, err)
	assert.Equal(t, list("12_next.sql"), d.migrate(next))
}
