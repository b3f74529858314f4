package engine_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

type migrator interface {
	Migrate(ctx context.Context) (engine.Result, error)
	Gate(ctx context.Context) (engine.Versions, error)
	Exclusive(ctx context.Context, work any) error
}

// eachPolicy gives a test a new database with a version table called versions, and the builds of version 1 and 2.
func eachPolicy(t *testing.T, test func(t *testing.T, db *sql.DB, first, second migrator)) {
	for name, open := range map[string]func(*sql.DB, source.Source) (migrator, error){
		"sqlqueue": func(db *sql.DB, src source.Source) (migrator, error) {
			return sqlqueue.New(sqlite.New(db), src, sqlqueue.WithTable("versions"))
		},
		"stepwise": func(db *sql.DB, src source.Source) (migrator, error) {
			return stepwise.New(sqlite.New(db), src, stepwise.WithTable("versions"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "db"))
			require.NoError(t, err)
			t.Cleanup(func() { _ = db.Close() })
			files := map[string]string{"0001_start.sql": "CREATE TABLE t (n INTEGER);"}
			first, err := open(db, source.Memory(files))
			require.NoError(t, err)
			files["./0002_add_note.sql"] = "ALTER TABLE t ADD note TEXT;"
			second, err := open(db, source.Memory(files))
			require.NoError(t, err)
			test(t, db, first, second)
		})
	}
}

func TestGateTellsWhatItSaw(t *testing.T) {
	eachPolicy(t, func(t *testing.T, db *sql.DB, first, second migrator) {
		_, err := first.Gate(t.Context())
		require.ErrorIs(t, err, engine.ErrSchemaMissing)
		_, err = first.Migrate(t.Context())
		require.NoError(t, err)

		seen, err := second.Gate(t.Context())
		require.ErrorIs(t, err, engine.ErrSchemaBehind)
		assert.Equal(t, engine.Versions{Database: 1, Build: 2}, seen)

		result, err := second.Migrate(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []engine.Step{{Version: 2, Name: "0002_add_note.sql", RecordedAs: "add_note"}}, result.Steps)
		seen, err = first.Gate(t.Context())
		require.NoError(t, err)
		assert.Equal(t, engine.Versions{Database: 2, Build: 1}, seen)
		assert.True(t, seen.Newer())

		_, err = db.ExecContext(t.Context(), "DELETE FROM versions")
		require.NoError(t, err)
		_, err = first.Gate(t.Context())
		require.ErrorIs(t, err, engine.ErrSchemaBehind)
	})
}

func TestExclusiveCommitsOnlyWorkThatSucceeds(t *testing.T) {
	eachPolicy(t, func(t *testing.T, db *sql.DB, m, _ migrator) {
		_, err := m.Migrate(t.Context())
		require.NoError(t, err)
		for _, outcome := range []error{nil, errors.New("no")} {
			err := m.Exclusive(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO t VALUES (1)")
				require.NoError(t, err)
				return outcome
			})
			require.ErrorIs(t, err, outcome)
			require.NotErrorIs(t, err, engine.ErrOutcomeUnknown)
		}
		var rows int
		require.NoError(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM t").Scan(&rows))
		assert.Equal(t, 1, rows)

		for _, work := range []any{nil, "DELETE FROM t", func(context.Context, *sql.DB) error { return nil }} {
			assert.ErrorContains(t, m.Exclusive(t.Context(), work), "must be a func(context.Context, *sql.Tx) error")
		}
	})
}
