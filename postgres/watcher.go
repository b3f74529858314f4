package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

const (
	// looksPerWait is how often the watcher looks within an attempt's allowance, and
	// longestPause bounds the time between two looks.
	looksPerWait = 5
	longestPause = 20 * time.Millisecond

	// longestDelay has the watcher connect long before the server finds a deadlock, so that it sees who is in the way.
	longestDelay = 100 * time.Millisecond

	// Each wait gets at least 1/leastShareOfWait of the allowance, even if earlier waits have used it all up.
	leastShareOfWait = 16

	// connectWait is how long a run waits for its watcher to connect.
	connectWait = time.Second

	// Before the watcher cancels a statement, it takes an advisory lock on vetoKey
	// and the run's process number. The run tries that lock before each commit, so
	// it cannot commit work that a handler has carried on with after a cancellation.
	vetoKey   = "1885435756"
	vetoCheck = "1 / pg_try_advisory_xact_lock_shared(" + vetoKey + ", pg_backend_pid())::int"
)

// watcher looks at the run's lock waits from a second connection, and cancels the
// statement when the attempt's allowance is spent. It keeps a transaction open, so
// that a pooler leaves it its server connection.
type watcher struct {
	// holdsLock is set if that transaction also holds the migration lock.
	holdsLock bool

	// refresh lifts the veto. Unless the transaction holds the lock, it also begins
	// another, since a concurrent index build may be waiting for this one to end.
	refresh string

	// alive ends when the watcher stops, or has lost its connection.
	alive context.Context //nolint:containedctx // It is the watcher's lifetime.
	end   context.CancelCauseFunc

	// Closing hurry makes it connect at once. ready is closed when it has.
	hurry, ready, stopped, wake chan struct{}
	awaited                     bool

	mu     sync.Mutex
	conn   wire.Conn
	target watch
	seen   wait
}

// watch says which server process to watch. pid is an SQL expression, and with none nothing is watched.
type watch struct {
	pid       string
	allowance time.Duration

	// only, if set, is the virtual id of the one transaction that may be interrupted.
	only string

	// onCitus is set if the process may also wait on another node.
	onCitus bool
}

// wait is what the watcher has seen of the run's waits.
type wait struct {
	// relation is the OID of the last relation waited for, if there was one. blockers is
	// an array of the virtual ids of the transactions that held it.
	relation, blockers string
	cancelled          bool

	// xid is the id of the transaction that was cancelled, if it had written anything.
	xid string

	// spent is how long this transaction has waited for tables, as of lastSeen.
	transaction string
	spent       time.Duration
	lastSeen    time.Time

	// firstSeen is when the watcher first saw the present wait.
	firstSeen time.Time
}

func newWatcher(ctx context.Context) *watcher {
	w := &watcher{
		hurry:   make(chan struct{}),
		ready:   make(chan struct{}),
		stopped: make(chan struct{}),
		wake:    make(chan struct{}, 1),
	}
	w.alive, w.end = context.WithCancelCause(context.WithoutCancel(ctx))
	return w
}

// startWatcher connects only after a delay, which spares a short run the cost.
func startWatcher(
	ctx context.Context, connect func(context.Context) (wire.Conn, error), run session, delay time.Duration,
) *watcher {
	w := newWatcher(ctx)
	commands := []string{
		"SET LOCAL ROLE NONE",
		"SET LOCAL idle_in_transaction_session_timeout = " + quoteText(run.imposed["idle_in_transaction_session_timeout"]),
		// By this name, mapbroker knows that the transaction calls none of the application's functions.
		"SET LOCAL application_name = 'pawl watcher'",
	}
	for name := range run.timeouts {
		commands = append(commands, "SET LOCAL "+name+" = 0")
	}
	settings := strings.Join(commands, "; ")
	w.refresh = "ROLLBACK AND CHAIN; " + settings
	go func() {
		select {
		case <-time.After(min(delay, longestDelay)):
		case <-w.hurry:
		case <-w.alive.Done():
		}
		w.run(func() (err error) {
			if w.alive.Err() != nil {
				return w.alive.Err()
			}
			if w.conn, err = connect(w.alive); err != nil {
				return err
			}
			return w.introduce(settings, run.pid)
		}, run.idleTimeout)
	}()
	return w
}

// keepWatching makes a watcher of the connection that holds the lock.
func keepWatching(ctx context.Context, holder wire.Conn, idleTimeout time.Duration) *watcher {
	w := newWatcher(ctx)
	w.holdsLock, w.conn, w.refresh = true, holder, backToSavepoint
	go w.run(func() error { return nil }, idleTimeout)
	return w
}

// introduce makes sure that the connection has reached the run's server, and may cancel its statements.
func (w *watcher) introduce(settings, pid string) error {
	// This may stand in a pooler's queue until the run ends. It is never cancelled,
	// since PgBouncer 1.18 crashes if a queued client asks for that and then leaves.
	if err := w.conn.Query(context.WithoutCancel(w.alive), []string{beginReading + "; " + settings}, nil); err != nil {
		return err
	}
	row, err := w.ask("SELECT 1 FROM pg_lock_status() WHERE locktype = 'advisory' AND pid = " + pid +
		" AND has_function_privilege('pg_cancel_backend(int)', 'EXECUTE')")
	if err == nil && row == nil {
		return errors.New("the second connection cannot watch the first")
	}
	return err
}

func (w *watcher) run(connect func() error, idleTimeout time.Duration) {
	defer close(w.stopped)
	err := connect()
	if err == nil {
		close(w.ready)
	}
	for pause := time.Duration(0); err == nil && w.alive.Err() == nil; {
		select {
		case <-time.After(pause):
			pause, err = w.look(idleTimeout)
		case <-w.wake:
			pause = min(pause, time.Millisecond)
		case <-w.alive.Done():
		}
	}
	w.end(fmt.Errorf("the connection that held the lock was lost: %w", err))

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn != nil {
		condition := wire.Clean
		if _, err := w.ask("ROLLBACK"); err != nil {
			condition = wire.Broken
		}
		w.conn.Release(w.alive, condition)
		w.conn = nil
	}
}

// ask returns the last row of some statements, or nil.
func (w *watcher) ask(statements ...string) (row []string, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.alive), cleanUpFor)
	defer cancel()
	err = w.conn.Query(ctx, statements, func(_ int, values [][]byte) { row = wire.Texts(values) })
	return row, err
}

// waitSQL gives a row while the process waits for a lock. pg_locks is read only then, as it can be
// long: the condition is a subquery so that it runs once, beforehand, and not for each lock.
// A wait for a row shows its table in a lock on the tuple.
const waitSQL = `WITH locks AS (SELECT * FROM pg_lock_status() WHERE (SELECT cardinality(pg_blocking_pids(%[1]s)) > 0))
SELECT virtualtransaction, (extract(epoch FROM clock_timestamp() - waitstart) * 1e6)::int8, locktype = 'relation',
  coalesce(relation, (SELECT min(relation) FROM locks WHERE pid = %[1]s AND locktype = 'tuple'))::int8,
  ARRAY(SELECT DISTINCT virtualtransaction FROM locks ` +
	`WHERE coalesce(pid, 0) = ANY ((SELECT pg_blocking_pids(%[1]s))::int[]))::text
FROM locks WHERE pid = %[1]s AND NOT granted`

// look checks once for a lock wait, and cancels a statement that has used up its
// allowance. It returns how long to pause before the next look.
func (w *watcher) look(idleTimeout time.Duration) (time.Duration, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	target, seen := w.target, &w.seen
	if target.pid == "" {
		// A sign of life, so that the idle timeout ends only a process that has frozen.
		ping := w.refresh
		if seen.cancelled {
			ping = "SHOW role"
		}
		_, err := w.ask(ping)
		return min(max(idleTimeout/4, longestPause), 5*longestPause), err
	}
	pause := min(max(target.allowance/looksPerWait, time.Millisecond), longestPause)
	row, err := w.ask(fmt.Sprintf(waitSQL, target.pid))
	stillWaits := "NOT granted"
	if row == nil && err == nil && target.onCitus {
		row, err = w.ask(fmt.Sprintf(workerWaitSQL, target.pid))
		stillWaits = "locktype = 'virtualxid'"
	}
	if row == nil || target.only != "" && target.only != row[0] {
		seen.lastSeen = time.Time{}
		return pause, err
	}

	waited := time.Duration(integer([]byte(row[1]))) * time.Microsecond
	if row[1] == "" && !seen.lastSeen.IsZero() {
		waited = time.Since(seen.firstSeen) // Citus does not say.
	} else {
		seen.firstSeen = time.Now()
	}
	left := seen.note(row[0], waited, row[2] == "t", target.allowance)
	if !seen.cancelled && row[4] != "{}" { // With no blocker, the wait has just ended.
		seen.relation, seen.blockers = row[3], row[4]
	}
	if left > 0 {
		return min(pause, left), nil
	}
	row, err = w.ask(fmt.Sprintf(`WITH locks AS (SELECT * FROM pg_lock_status() WHERE pid = %s)
SELECT CASE WHEN pg_try_advisory_xact_lock(%s, pid) THEN pg_cancel_backend(pid) END,
  (SELECT min(transactionid::text::int8) FROM locks WHERE locktype = 'transactionid' AND granted)
FROM locks WHERE %s AND virtualtransaction = %s`,
		target.pid, vetoKey, stillWaits, quoteText(row[0])))
	if row != nil {
		seen.cancelled, seen.xid = true, row[1]
	}
	return pause, err
}

// note records a wait, and returns how much longer it may last. The waits for tables share one
// allowance, since whoever queues behind the first table waits for them all. Each wait still
// gets a sixteenth of the allowance, so that a long run can get past short transactions.
func (s *wait) note(transaction string, waited time.Duration, forTable bool, allowance time.Duration) time.Duration {
	if transaction != s.transaction {
		s.transaction, s.spent, s.lastSeen = transaction, 0, time.Time{}
	}
	if !forTable {
		return allowance - waited
	}
	if s.lastSeen.IsZero() {
		s.spent += waited
	} else {
		s.spent += time.Since(s.lastSeen)
	}
	s.lastSeen = time.Now()
	return max(allowance-s.spent, allowance/leastShareOfWait-waited)
}

func (w *watcher) begin(target watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.target = target
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// pause stops watching. When it returns, no cancellation can be on its way.
func (w *watcher) pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.target, w.seen.lastSeen = watch{}, time.Time{}
}

// cancelledXID returns the id of the transaction that the watcher has cancelled, or "".
func (w *watcher) cancelledXID() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen.xid
}

// collect returns what has been seen since it was last called, and lifts the veto.
// It also drops any snapshot, which a concurrent index build would wait for.
func (w *watcher) collect() (seen wait) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if seen, w.seen = w.seen, (wait{}); w.isReady() {
		if _, err := w.ask(w.refresh); err != nil {
			w.end(err)
		}
	}
	return seen
}

func (w *watcher) isReady() bool {
	select {
	case <-w.ready:
		return w.alive.Err() == nil
	default:
		return false
	}
}

// await reports whether there is a watcher. Only the first call waits for one.
func (w *watcher) await(ctx context.Context) bool {
	if !w.awaited {
		w.awaited = true
		close(w.hurry)
		select {
		case <-w.ready:
		case <-w.alive.Done():
		case <-time.After(connectWait):
		case <-ctx.Done():
		}
	}
	return w.isReady()
}

// whileLocked returns a context that also ends if the migration lock is lost.
func (w *watcher) whileLocked(ctx context.Context) (context.Context, func()) {
	if !w.holdsLock {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(w.alive, func() { cancel(context.Cause(w.alive)) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

// stop does not wait for a watcher that is still connecting, perhaps in a pooler's queue.
func (w *watcher) stop() {
	wait := w.holdsLock || w.isReady()
	if w.end(nil); wait {
		<-w.stopped
	}
}
