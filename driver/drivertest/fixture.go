package drivertest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
)

// patience is the time limit for a wait that should end at once. Only a faulty driver reaches it.
const patience = time.Minute

// unhurried allows so long a lock wait that a statement which nobody blocks never gives up.
var unhurried = driver.Attempt{LockWait: 10 * time.Second}

// fixture is one check's database. Its methods fail the test on an error.
type fixture struct {
	*testing.T
	*require.Assertions
	Database
	ctx     context.Context
	driver  driver.Driver
	backend driver.Backend
	ledger  driver.Ledger
}

func newFixture(t *testing.T, database Database) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	drv := database.Open(t, 4)
	return &fixture{
		T: t, Assertions: require.New(t), Database: database, ctx: ctx, driver: drv, backend: drv.Backend(),
		ledger: driver.Ledger{
			Tables:   []driver.Table{{Name: "versions", Layout: driver.History}},
			LockKey:  0x7061776c,
			Detailed: true,
		},
	}
}

// session is a connection that is closed when the test ends, if not before.
type session struct {
	driver.Conn
	close func()
}

func (f *fixture) connectTo(drv driver.Driver) session {
	f.Helper()
	conn, err := drv.Connect(f.ctx)
	f.NoError(err)
	s := session{conn, sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		// A driver may report a connection that it had to discard.
		_ = conn.Close(ctx)
	})}
	f.Cleanup(s.close)
	return s
}

// connect uses a pool of its own, as another process would.
func (f *fixture) connect() session { return f.connectTo(f.Open(f.T, 4)) }

func (f *fixture) read() driver.State {
	f.Helper()
	s := f.connectTo(f.driver)
	defer s.close()
	state, err := s.Read(f.ctx, f.ledger)
	f.NoError(err)
	return state
}

func request(mode driver.LockMode, wait time.Duration) driver.LockRequest {
	return driver.LockRequest{Mode: mode, Wait: wait, IdleTimeout: patience}
}

// await repeats Lock for as long as it is busy, as the engine does.
func (f *fixture) await(ctx context.Context, conn driver.Conn, mode driver.LockMode) (driver.State, error) {
	for {
		state, err := conn.Lock(ctx, f.ledger, request(mode, 250*time.Millisecond))
		if !errors.Is(err, driver.ErrBusy) || ctx.Err() != nil {
			return state, errors.Join(err, ctx.Err())
		}
	}
}

func (f *fixture) lock(s session) session {
	f.Helper()
	_, err := f.await(f.ctx, s, driver.Exclusive)
	f.NoError(err)
	return s
}

func (f *fixture) locked() session { return f.lock(f.connect()) }

func (f *fixture) requireLockTaken() {
	f.Helper()
	s := f.connect()
	defer s.close()
	_, err := s.Lock(f.ctx, f.ledger, request(driver.Exclusive, 0))
	f.ErrorIs(err, driver.ErrBusy)
}

func (f *fixture) apply(s session, units ...driver.Unit) {
	f.Helper()
	committed, err := s.Apply(f.ctx, units, unhurried)
	f.NoError(err)
	f.Equal(len(units), committed)
}

// run applies units on a connection of their own.
func (f *fixture) run(units ...driver.Unit) {
	f.Helper()
	s := f.lock(f.connectTo(f.driver))
	defer s.close()
	f.apply(s, units...)
}

// refused applies units, and requires the database to refuse the one at the index.
func (f *fixture) refused(s session, index int, units ...driver.Unit) driver.StatementError {
	f.Helper()
	committed, err := s.Apply(f.ctx, units, unhurried)
	var refusal *driver.StatementError
	f.ErrorAs(err, &refusal)
	f.Equal(index, committed)
	f.False(refusal.Contended)
	return *refusal
}

func (f *fixture) step(version int64, text string) driver.Step {
	f.Helper()
	name := fmt.Sprintf("%d.sql", version)
	script, err := f.backend.Dialect.Parse(name, text)
	f.NoError(err)
	return driver.Step{Name: name, Version: version, Statements: driver.Statements(script.Statements...)}
}

// beside adapts a step so that it can follow a file in the same unit. Without transactional
// DDL a unit holds one file at most, so the step loses its name. See [driver.Unit].
func (f *fixture) beside(step driver.Step) driver.Step {
	if !f.backend.TransactionalDDL {
		step.Name = ""
	}
	return step
}

// migration is a unit that runs a file and records its version.
func (f *fixture) migration(version int64, text string) driver.Unit {
	return driver.Unit{Steps: []driver.Step{f.step(version, text)}, Changes: []driver.Change{insert(version)}}
}

func insert(version int64) driver.Change {
	return driver.Change{Record: driver.Record{Version: version, Name: fmt.Sprint("m", version)}}
}

func changes(list ...driver.Change) driver.Unit { return driver.Unit{Changes: list} }

func versions(state driver.State) (list []int64) {
	for _, record := range state.Tables[0].Records {
		list = append(list, record.Version)
	}
	return list
}

func (f *fixture) exec(statements ...string) {
	f.Helper()
	for _, statement := range statements {
		_, err := f.SQL.ExecContext(f.ctx, statement)
		f.NoError(err)
	}
}

func (f *fixture) column(query string) (values []string) {
	f.Helper()
	rows, err := f.SQL.QueryContext(f.ctx, query)
	f.NoError(err)
	defer rows.Close()
	for rows.Next() {
		var value string
		f.NoError(rows.Scan(&value))
		values = append(values, value)
	}
	f.NoError(rows.Err())
	return values
}

func (f *fixture) exists(table string) bool {
	_, err := f.SQL.ExecContext(f.ctx, "SELECT 1 FROM "+table)
	return err == nil
}

// createLog makes the table in which migrations leave their trace.
func (f *fixture) createLog()    { f.exec("CREATE TABLE log (entry VARCHAR(100) NOT NULL)") }
func (f *fixture) log() []string { return f.column("SELECT entry FROM log ORDER BY entry") }
func logs(entry string) string   { return "INSERT INTO log VALUES ('" + entry + "');" }
