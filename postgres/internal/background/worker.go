package background

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// The SQLSTATEs that a worker acts on.
const (
	undefinedTable   = "42P01"
	noPrivilege      = "42501"
	lockNotAvailable = "55P03"
	deadlockDetected = "40P01"
	queryCanceled    = "57014"
	jobLost          = "PW003"
)

// cleanUpFor bounds what must still be sent once the caller's context has ended.
const cleanUpFor = 5 * time.Second

// Worker does background work on a connection that has no transaction open, and leaves it so.
type Worker struct {
	Conn  wire.Conn
	Table Table

	// Broken is set once the connection's state is not known.
	Broken *bool
}

// A job's role is in force only for its own statements, and not for those on the work table.
const (
	rememberRole = "SELECT set_config('pawl.role', current_setting('role'), true)"
	restoreRole  = "SELECT set_config('role', current_setting('pawl.role'), true)"
)

// adopt puts the job's settings in force for the transaction.
// The role comes last, since it may not be allowed the others.
func (d detail) adopt() string {
	calls := []string{"1"}
	for _, name := range d.settingNames() {
		calls = append(calls, "set_config("+quoteText(name)+", "+quoteText(d.Settings[name])+", true)")
	}
	return "SELECT " + strings.Join(calls, ", ")
}

func (d detail) settingNames() []string {
	names := slices.Sorted(maps.Keys(d.Settings))
	if i := slices.Index(names, "role"); i >= 0 {
		names = append(slices.Delete(names, i, i+1), "role")
	}
	return names
}

// begin opens a transaction that the server ends if this process dies, or freezes for longer than idle.
func begin(idle time.Duration) string {
	return `BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL idle_in_transaction_session_timeout = ` +
		millis(idle) + `; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
SET LOCAL client_encoding = 'UTF8'; SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off;
` + rememberRole + `,
  CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', true) END,
  CASE WHEN strpos(version(), 'linux') > 0 THEN set_config('client_connection_check_interval', '200', true) END`
}

// transact opens a transaction for do, which must commit it. A refusal by the server comes back as
// a [*driver.StatementError] only if the rollback succeeds, which shows that the server is still there.
func (w Worker) transact(ctx context.Context, idle time.Duration, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	*w.Broken = true // It stays so if a Go function panics.
	err := w.exec(ctx, begin(idle))
	if err == nil {
		err = do()
	}
	if err == nil {
		*w.Broken = false
		return nil
	}
	report, refused := errors.AsType[*driver.StatementError](err)
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		report, refused = refusal.Report, true
	}
	if !refused {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	if w.exec(ctx, "ROLLBACK") != nil {
		return fmt.Errorf("the connection was lost: %w", report.Err)
	}
	if *w.Broken = false; report.Code == jobLost || report.Code == undefinedTable && w.isOwn(report) {
		return driver.ErrJobLost
	}
	report.Contended = slices.Contains([]string{lockNotAvailable, deadlockDetected, queryCanceled}, report.Code)
	return report
}

// isOwn reports whether an error is about the work table, which is dropped when the last job is done.
func (w Worker) isOwn(report *driver.StatementError) bool {
	return strings.Contains(report.Message, lastName(w.Table.name))
}

// ask returns the rows of the last statement.
func (w Worker) ask(ctx context.Context, statements ...string) (rows driver.Rows, err error) {
	err = w.Conn.Query(ctx, statements, func(statement int, values [][]byte) {
		if statement == len(statements)-1 {
			rows = append(rows, wire.Texts(values))
		}
	})
	return rows, err
}

// exec runs pawl's own statements in one round trip.
func (w Worker) exec(ctx context.Context, statements ...string) error {
	return w.Conn.Query(ctx, []string{wire.Join(statements)}, nil)
}

// commit runs statements, each in a message of its own, and commits. A client that cannot pipeline
// sends the COMMIT with the last, so that it cannot freeze in between, with rows locked.
func (w Worker) commit(ctx context.Context, statements ...string) error {
	if _, pipelines := w.Conn.(wire.Pipeliner); pipelines {
		statements = append(statements, "COMMIT")
	} else {
		statements = []string{strings.Join(append(statements, "COMMIT"), "\n;")}
	}
	return w.Conn.Run(ctx, wire.Statements(statements), wire.Listener{})
}

// update returns a statement that changes a job's record. It fails with [jobLost]
// unless the record is as the worker last saw it.
func (t Table) update(job driver.Job, condition, change string) string {
	return t.fenced("UPDATE "+t.name+" SET "+change, job, condition)
}

// finish removes the record in the same way.
func (t Table) finish(job driver.Job) string { return t.fenced("DELETE FROM "+t.name, job, "true") }

func (t Table) fenced(statement string, job driver.Job, condition string) string {
	return doBlock(fmt.Sprintf("%s WHERE id = %d AND worker = %s AND cursor = %s AND %s; "+
		"IF NOT FOUND THEN RAISE SQLSTATE '%s'; END IF;",
		statement, job.ID, quoteText(job.Worker), quoteText(job.Cursor), condition, jobLost))
}

func renewal(lease driver.Lease) string {
	return "pid = pg_backend_pid(), seen_at = clock_timestamp(), " +
		"lease_until = clock_timestamp() + interval '" + millis(lease.For) + " ms'"
}

// Claim does the work of [driver.Worker.Claim].
func (w Worker) Claim(ctx context.Context, job driver.Job, lease driver.Lease) (driver.Job, error) {
	name, id, worker := w.Table.name, number(job.ID), quoteText(lease.Worker)
	var rows driver.Rows
	err := w.transact(ctx, lease.For, func() (err error) {
		// A worker that has frozen in a transaction still has the row locked.
		rows, err = w.ask(ctx, "UPDATE "+name+" SET failure = NULL, worker = "+worker+", "+renewal(lease)+
			" WHERE id = (SELECT id FROM "+name+" w WHERE id = "+id+" AND NOT paused AND NOT "+w.Table.busySQL()+
			" AND (worker = "+worker+" OR NOT "+leasedSQL+") FOR UPDATE SKIP LOCKED)",
			w.Table.selectJobs("id = "+id+" AND NOT paused AND worker = "+worker))
		if err != nil {
			return err
		}
		return w.commit(ctx)
	})
	if err != nil {
		return job, err
	} else if len(rows) == 0 {
		return job, driver.ErrJobLost
	}
	return ParseJobs(rows)[0], nil
}

// advance is one call of [Worker.Advance].
type advance struct {
	Worker
	detail
	marked marked
	turn   driver.Turn

	// job is the job as it was before the call, and next is the job as it will be once that has committed.
	job  driver.Job
	next *driver.Job
}

// announce comes before a long statement. It records this server process, at which other workers look
// to tell whether the statement is still running, commits, and opens a new transaction.
func (a advance) announce(ctx context.Context) error {
	return a.exec(ctx, a.Table.update(a.job, "NOT paused", renewal(a.turn.Lease)), "COMMIT", begin(a.turn.For))
}

// Advance does the work of [driver.Worker.Advance].
func (w Worker) Advance(ctx context.Context, job driver.Job, turn driver.Turn) (driver.Job, error) {
	d, err := detailOf(job)
	if err != nil {
		return job, err
	}
	m := marked{Kind: callFunc}
	if job.Statement.SQL != "" {
		if m, err = parse(job.Statement); err != nil {
			return job, damaged(job, err)
		}
	}
	next := job
	a := advance{Worker: w, job: job, next: &next, detail: d, marked: m, turn: turn}
	if next.Elapsed += turn.Elapsed; m.Kind == changeRows || m.Kind == callFunc {
		err = (&batch{advance: a}).run(ctx)
	} else {
		err = (&stepper{a}).run(ctx)
	}
	if report, ok := errors.AsType[*driver.StatementError](err); ok {
		report.Statement, report.Position, report.Table = job.Statement, 0, append(job.Tables, "")[0]
	}
	return next, err
}

// Release does the work of [driver.Worker.Release].
func (w Worker) Release(ctx context.Context, job driver.Job, lockWait time.Duration) error {
	failure, undo := "NULL", "SELECT"
	if job.Failure != "" {
		failure, undo = quoteText(job.Failure), w.Table.undoSQL(job)
	}
	err := w.transact(ctx, cleanUpFor, func() error {
		// The cursor may have moved on without this worker's knowing.
		release := fmt.Sprintf("UPDATE %s SET worker = NULL, lease_until = NULL, failure = %s "+
			"WHERE id = %d AND worker = %s; IF NOT FOUND THEN RAISE SQLSTATE '%s'; END IF;",
			w.Table.name, failure, job.ID, quoteText(job.Worker), jobLost)
		statements := []string{LimitWaitsSQL(millis(lockWait)), doBlock(release), undo}
		if d, _ := detailOf(job); job.Failure != "" && d.Steps != nil {
			statements = slices.Insert(statements, 0, OutwaitVacuumSQL(d.OIDs))
		}
		return w.commit(ctx, statements...)
	})
	if errors.Is(err, driver.ErrJobLost) {
		return nil
	}
	return err
}

// Pause does the work of [driver.Worker.Pause].
func (w Worker) Pause(ctx context.Context, paused bool) error {
	err := w.transact(ctx, cleanUpFor, func() error {
		return w.commit(ctx, fmt.Sprintf("UPDATE %s SET paused = %t", w.Table.name, paused))
	})
	if errors.Is(err, driver.ErrJobLost) {
		return nil
	}
	return err
}

// Tidy does the work of [driver.Worker.Tidy]. tryLocks are the SQL calls that try to
// take the migration lock for the transaction.
func (w Worker) Tidy(ctx context.Context, tryLocks string) error {
	const patience = 500 * time.Millisecond

	err := w.transact(ctx, cleanUpFor, func() error {
		return w.commit(ctx, "SET LOCAL lock_timeout = "+millis(patience),
			doBlock("IF true = ALL (ARRAY["+tryLocks+"]) THEN "+w.Table.DropIfEmptySQL()+"; END IF;"))
	})
	// An empty table does no harm, and the next run tries again.
	if _, refused := errors.AsType[*driver.StatementError](err); refused || errors.Is(err, driver.ErrJobLost) {
		return nil
	}
	return err
}

// LagSQL gives the slowest replica's lag in microseconds.
// The server goes on showing the last lag of one that has caught up.
const LagSQL = `SELECT (extract(epoch FROM max(replay_lag)) * 1e6)::int8 FROM pg_catalog.pg_stat_replication
WHERE replay_lsn < pg_current_wal_flush_lsn()`
