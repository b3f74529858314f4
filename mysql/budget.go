package mysql

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// meter keeps statements within the lock budget, for one call to Apply.
type meter struct {
	conn *conn
	wait time.Duration

	// left is what the current unit may still wait.
	left time.Duration

	// watcher is the second connection, if one is at hand.
	watcher *sql.Conn

	// alone is set if the pool has none to spare.
	alone bool
}

// reserve takes the watcher from a bounded pool in good time: once a statement
// waits, the program's own queries pile up behind it and use the pool up.
func (m *meter) reserve(ctx context.Context) {
	stats := m.conn.pool.Stats()
	if m.watcher != nil || m.alone || stats.MaxOpenConnections == 0 {
		return
	}
	if stats.MaxOpenConnections > 1 {
		patience := time.Second
		if stats.InUse >= stats.MaxOpenConnections {
			patience = m.wait
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		m.watcher, _ = m.conn.pool.Conn(ctx)
	}
	m.alone = m.watcher == nil
}

func (m *meter) release() {
	if m.watcher != nil {
		m.watcher.Close()
		m.watcher = nil
	}
}

// exec runs a statement that may be interrupted and run again, and reports
// whether it gave up on a lock.
func (m *meter) exec(ctx context.Context, statement string, want limits) (contended bool, err error) {
	m.reserve(ctx)
	want.metadata, want.rows = wholeSeconds(m.wait), wholeSeconds(m.wait)
	// MariaDB can also decline to queue at all, which is nearer to a short wait.
	declines := m.alone && m.conn.lock.mariaDB && m.wait < time.Second/2
	if declines {
		want.metadata = "0"
	}
	if err := m.conn.limit(ctx, want); err != nil {
		return false, err
	}
	if m.alone {
		err := m.conn.exec(ctx, statement)
		return gaveUpOnLock(err), err
	}

	watching, stop := context.WithCancel(ctx)
	var (
		watcher sync.WaitGroup
		killed  bool
	)
	watcher.Go(func() { killed = m.watch(watching) })
	err = m.conn.exec(ctx, statement)
	stop()
	watcher.Wait()
	if killed {
		// An interrupt that came too late would hit the next statement instead.
		_ = m.conn.exec(ctx, "DO 0")
	}
	return gaveUpOnLock(err) || killed && number(err) == interrupted, err
}

// watch interrupts the statement once it has waited for the rest of the budget.
// If it cannot, the server's own limit of whole seconds still stands.
func (m *meter) watch(ctx context.Context) (killed bool) {
	lock := m.conn.lock
	interval := min(max(m.wait/5, 5*time.Millisecond), 50*time.Millisecond)
	// Most statements are over before the first look.
	for pause := max(m.left/2, interval); ; pause = interval {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
		waiting, err := m.ask(ctx, "SELECT STATE LIKE 'Waiting for %lock' AND "+lock.isOwnSession()+
			" FROM information_schema.PROCESSLIST WHERE ID = "+lock.id)
		if err != nil || ctx.Err() != nil {
			return false
		}
		if len(waiting) == 0 || waiting[0][0] != "1" {
			continue
		}
		if m.left -= pause; m.left <= 0 {
			_, _ = m.ask(ctx, "KILL QUERY "+lock.id)
			return true
		}
	}
}

func (m *meter) second(ctx context.Context) (_ *sql.Conn, err error) {
	if m.watcher == nil {
		m.watcher, err = m.conn.pool.Conn(ctx)
	}
	return m.watcher, err
}

func (m *meter) ask(ctx context.Context, query string) (driver.Rows, error) {
	watcher, err := m.second(ctx)
	if err != nil {
		return nil, err
	}
	// Cancelling a query would cost the pool its connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	rows, err := sqlledger.Query(ctx, watcher, query)
	if err != nil {
		m.release()
	}
	return rows, err
}
