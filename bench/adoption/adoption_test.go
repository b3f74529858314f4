package adoption

import (
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/stepwise"
)

func insert(n int) step {
	return step{
		up: fmt.Sprintf("INSERT INTO log (n) VALUES (%d)", n), down: fmt.Sprintf("DELETE FROM log WHERE n = %d", n),
	}
}

var history = []step{
	{up: "CREATE TABLE log (n int NOT NULL)", down: "DROP TABLE log"},
	insert(2),
	{up: "CREATE TABLE users (id int PRIMARY KEY)", down: "DROP TABLE users"},
	insert(4),
	{up: "ALTER TABLE users ADD email varchar(100)", down: "ALTER TABLE users DROP COLUMN email"},
	insert(6),
}

func (d database) column(t *testing.T, query string) (values []string) {
	t.Helper()
	rows, err := d.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

func (d database) log(t *testing.T) []string { return d.column(t, "SELECT n FROM log ORDER BY n") }

// schema is everything but pawl's table, as the database's own means give it.
func (d database) schema(t *testing.T) []string {
	switch d.client {
	case "sqlite":
		return d.column(t,
			"SELECT sql FROM sqlite_master WHERE tbl_name <> 'pawl_migrations' AND sql IS NOT NULL ORDER BY name")
	case "mysql":
		return d.column(t, "SELECT concat_ws(' ', table_name, column_name, column_type, column_key) "+
			"FROM information_schema.columns "+
			"WHERE table_schema = DATABASE() AND table_name <> 'pawl_migrations' ORDER BY 1")
	}
	program, err := pgtest.Binary("pg_dump")
	require.NoError(t, err)
	dumping := exec.CommandContext(t.Context(), program, "--schema-only", "--exclude-table", "pawl_migrations", d.url)
	dump, err := dumping.Output()
	require.NoError(t, err)
	return []string{regexp.MustCompile(`(?m)^\\(un)?restrict .*`).ReplaceAllString(string(dump), "")}
}

func (d database) await(t *testing.T, query string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); len(d.column(t, query)) == 0; time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), query)
	}
}

func eachTool(t *testing.T, clients []string, test func(t *testing.T, tl tool, d database)) {
	for _, tl := range tools {
		for _, client := range tl.clients {
			if slices.Contains(clients, client) {
				t.Run(tl.name+"/"+client, func(t *testing.T) {
					t.Parallel()
					test(t, tl, create(t, client))
				})
			}
		}
	}
}

func TestPawlFinishesWhatTheToolBeganAndTheToolCanGoOn(t *testing.T) {
	eachTool(t, []string{"pgx", "sqlite", "mysql"}, func(t *testing.T, tl tool, d database) {
		ctx, files := t.Context(), tl.files(history)
		reference := create(t, d.client)
		require.NoError(t, tl.migrate(ctx, reference, files, 6))

		require.NoError(t, tl.migrate(ctx, d, files, 3))
		m := d.pawl(t, files)
		_, err := m.Migrate(ctx)
		require.ErrorIs(t, err, stepwise.ErrOtherHistory)
		_, err = m.Adopt(ctx, nil)
		require.NoError(t, err)
		result, err := m.Migrate(ctx)
		require.NoError(t, err)
		assert.Len(t, result.Steps, 3)
		assert.Equal(t, reference.schema(t), d.schema(t))

		// The team goes back: the tool has nothing to repeat, and applies its own next one.
		longer := tl.files(append(slices.Clone(history), insert(7), insert(8)))
		require.NoError(t, tl.migrate(ctx, d, longer, 7))
		m = d.pawl(t, longer)
		_, err = m.Migrate(ctx)
		require.NoError(t, err)
		assert.Equal(t, []string{"2", "4", "6", "7", "8"}, d.log(t))

		// Each reverts what the other applied.
		_, err = m.DownTo(ctx, 6, nil)
		require.NoError(t, err)
		require.NoError(t, tl.migrate(ctx, d, longer, 3))
		assert.Equal(t, []string{"2"}, d.log(t))
		_, err = m.Adopt(ctx, nil)
		require.NoError(t, err)
		_, err = m.Migrate(ctx)
		require.NoError(t, err)
		assert.Equal(t, []string{"2", "4", "6", "7", "8"}, d.log(t))
	})
}

func TestReplicasOfBothKindsStartAtOnce(t *testing.T) {
	eachTool(t, []string{"pgx"}, func(t *testing.T, tl tool, d database) {
		ctx, files := t.Context(), tl.files(history)
		require.NoError(t, tl.migrate(ctx, d, files, 2))
		var replicas errgroup.Group
		for range 4 {
			m := d.pawl(t, files, stepwise.WithAdoption())
			replicas.Go(func() error {
				_, err := m.Migrate(ctx)
				return err
			})
			replicas.Go(func() error { return tl.migrate(ctx, d, files, 6) })
		}
		require.NoError(t, replicas.Wait())
		assert.Equal(t, []string{"2", "4", "6"}, d.log(t))
	})
}

// The tool is held in the middle of a migration, so pawl waits only if it has the same key.
func TestPawlWaitsForTheToolsLock(t *testing.T) {
	eachTool(t, []string{"pgx", "mysql"}, func(t *testing.T, tl tool, d database) {
		if tl.name == "goose" && d.client == "mysql" {
			return // goose has no such lock there
		}
		ctx, files := t.Context(), tl.files(history)
		require.NoError(t, tl.migrate(ctx, d, files, 3))
		reader := d.holding(t, "SELECT * FROM users")
		var replicas errgroup.Group
		replicas.Go(func() error { return tl.migrate(ctx, d, files, 5) })
		d.await(t, map[string]string{
			"pgx": "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'",
			"mysql": "SELECT id FROM information_schema.processlist " +
				"WHERE db = DATABASE() AND state LIKE 'Waiting for table metadata%'",
		}[d.client])

		result, err := d.pawl(t, files, stepwise.WithAdoption(),
			engine.WithLockBudget(engine.LockBudget{GiveUpAfter: time.Second}),
			engine.WithEvents(func(event engine.Event) {
				if _, ok := event.(engine.Waiting); ok {
					_ = reader.Rollback()
				}
			})).Migrate(ctx)
		_ = reader.Rollback()
		require.NoError(t, err)
		require.NoError(t, replicas.Wait())
		assert.Len(t, result.Steps, 1)
		assert.Equal(t, []string{"2", "4", "6"}, d.log(t))
	})
}

func (d database) holding(t *testing.T, statement string) *sql.Tx {
	tx, err := d.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec(statement)
	require.NoError(t, err)
	return tx
}

// golang-migrate and tern queue on their lock with a snapshot, which a concurrent
// build would wait for if pawl held that lock meanwhile.
func TestAnOldReplicaThatStartsDuringAConcurrentBuild(t *testing.T) {
	eachTool(t, []string{"pgx"}, func(t *testing.T, tl tool, d database) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		build := step{
			up:            "INSERT INTO log VALUES (3);\nCREATE INDEX CONCURRENTLY a ON log (n)",
			down:          "DROP INDEX CONCURRENTLY a",
			noTransaction: true,
		}
		files := tl.files([]step{history[0], insert(2), build, insert(4)})
		require.NoError(t, tl.migrate(ctx, d, files, 1))

		writer, m := d.holding(t, "INSERT INTO log VALUES (0)"), d.pawl(t, files, stepwise.WithAdoption())
		var (
			replicas errgroup.Group
			result   engine.Result
		)
		replicas.Go(func() (err error) {
			result, err = m.Migrate(ctx)
			return err
		})
		d.await(t, "SELECT pid FROM pg_stat_progress_create_index WHERE datname = current_database()")
		if tl.name == "goose" {
			replicas.Go(func() error { return tl.migrate(ctx, d, files, 4) })
			d.await(t,
				"SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'SELECT pg_try_advisory_lock%'")
		} else {
			err := tl.migrate(ctx, d, files, 4)
			require.Error(t, err)
			require.Regexp(t, "Dirty database version 3|current version -3", err.Error())
		}
		require.NoError(t, writer.Rollback())
		require.NoError(t, replicas.Wait())

		assert.Equal(t, [3]int64{0, 4, 3}, [3]int64{result.From, result.To, int64(len(result.Steps))})
		require.NoError(t, tl.migrate(ctx, d, files, 4))
		assert.Equal(t, []string{"2", "3", "4"}, d.log(t))

		asked := 0
		_, err := m.DownTo(ctx, 1, func([]string) bool { asked++; return true })
		require.NoError(t, err)
		assert.Equal(t, 1, asked)
		assert.Equal(t, []string{"3"}, d.log(t))
		assert.Empty(t, d.column(t, "SELECT indexname FROM pg_indexes WHERE tablename = 'log'"))
		require.NoError(t, tl.migrate(ctx, d, files, 1))
	})
}
