package engine_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/sqlite"
)

// losing is a real driver whose Apply commits some units and then loses its answer.
type losing struct {
	driver.Driver
	commits int

	// meanwhile is called before the engine hears of the loss.
	meanwhile func()
}

type losingConn struct {
	driver.Conn
	losing
}

func (l losing) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := l.Driver.Connect(ctx)
	return losingConn{conn, l}, err
}

func (c losingConn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	if c.commits > 0 {
		if _, err := c.Conn.Apply(ctx, units[:c.commits], attempt); err != nil {
			return 0, err
		}
	}
	if c.meanwhile != nil {
		c.meanwhile()
	}
	return 0, io.ErrUnexpectedEOF
}

// counting is a policy whose version is its number of records.
type counting struct{ engine.Policy }

func (counting) Version(state driver.State) int64 { return int64(len(state.Tables[0].Records)) }
func (counting) Ledger() driver.Ledger {
	return driver.Ledger{Tables: []driver.Table{{Name: "versions", Layout: driver.History64}}}
}

// run applies units, each of which is a named step with the given changes.
func run(t *testing.T, drv driver.Driver, changes ...[]driver.Change) (engine.Result, error) {
	var work engine.Work
	for i, list := range changes {
		step := driver.Step{Name: fmt.Sprint(i), Statements: driver.Statements()}
		work.Units = append(work.Units, engine.Unit{Unit: driver.Unit{Steps: []driver.Step{step}, Changes: list}})
	}
	config, err := engine.Configure(new(struct{}), nil)
	require.NoError(t, err)
	decide := func(context.Context, engine.View) (engine.Work, error) { return work, nil }
	return engine.New(drv, counting{}, config).Run(t.Context(), decide, nil)
}

func open(t *testing.T, client, dsn string) *sql.DB {
	db, err := sql.Open(client, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func change(action driver.Action, version int64, note string) driver.Change {
	return driver.Change{Action: action, Record: driver.Record{Version: version, Note: note}}
}

func computed(start string) driver.Change {
	c := change(driver.Update, 1, start)
	c.NoteSQL = "'" + start + "' || hex(randomblob(4))"
	return c
}

func TestALostAnswerIsSettledFromTheVersionTable(t *testing.T) {
	const insert, update, remove = driver.Insert, driver.Update, driver.Delete
	for name, units := range map[string][][]driver.Change{
		"inserts":        {{change(insert, 2, "")}, {change(insert, 3, "")}},
		"computed notes": {{computed("a")}, {computed("b")}, {computed("c")}, {change(update, 1, "")}},
		"a row replaced": {{change(remove, 1, ""), change(insert, 1, "a")}, {change(remove, 1, ""), change(insert, 1, "b")}},
		"a row restored": {{change(update, 1, "due"), change(insert, 2, "")}, {change(update, 1, "first")}},
		"a min-build":    {{{Action: update, Record: driver.Record{Version: 1, Note: "first", MinBuild: 1}}}},
		"a delete":       {{change(remove, 1, "")}},
	} {
		for commits := range len(units) + 1 {
			t.Run(fmt.Sprint(name, " ", commits), func(t *testing.T) {
				drv := sqlite.New(open(t, "sqlite", filepath.Join(t.TempDir(), "app.db")+"?_pragma=synchronous(0)"))
				_, err := run(t, drv, []driver.Change{change(insert, 1, "first")})
				require.NoError(t, err)

				result, err := run(t, losing{Driver: drv, commits: commits}, units...)
				assert.Len(t, result.Steps, commits)
				if commits == len(units) {
					require.NoError(t, err)
					return
				}
				require.ErrorIs(t, err, io.ErrUnexpectedEOF)
				failed, _ := errors.AsType[*engine.RunError](err)
				assert.Equal(t, commits == 0, failed.Unchanged)
			})
		}
	}
}

func TestAStandbyCannotSettleARun(t *testing.T) {
	pgtest.Database(t) // This skips the test wherever the others are skipped.
	primary := pgtest.New(t)
	standby, err := primary.StartStandby(t.Context())
	require.NoError(t, err)
	both, err := url.Parse(primary.URL())
	require.NoError(t, err)
	second, err := url.Parse(standby.URL())
	require.NoError(t, err)
	both.Host += "," + second.Host
	_, err = open(t, "pgx", standby.URL()).Exec("SELECT pg_wal_replay_pause()")
	require.NoError(t, err)

	drv := losing{pgxdriver.FromDB(open(t, "pgx", both.String())), 1, func() { require.NoError(t, primary.Crash()) }}
	_, err = run(t, drv, []driver.Change{change(driver.Insert, 1, "")})
	require.ErrorIs(t, err, engine.ErrOutcomeUnknown)
}

// unsupported is a driver that turns its server down.
type unsupported struct{ driver.Driver }

func (unsupported) Connect(context.Context) (driver.Conn, error) {
	return nil, fmt.Errorf("too old: %w", errors.ErrUnsupported)
}

func TestAnUnsupportedServerIsNotSaidToBeDown(t *testing.T) {
	_, err := run(t, unsupported{sqlite.New(nil)})
	require.ErrorIs(t, err, engine.ErrNoConnection)
	assert.EqualError(t, err, "cannot connect to SQLite: too old: unsupported operation")
}
