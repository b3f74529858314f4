package postgres

import (
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// meter makes one allowance of lock_timeout, which the server applies afresh to
// each lock. It times, on the server, each statement that may have to queue for
// a table, and leaves the following ones what remains.
type meter struct {
	wait time.Duration

	// on is false if at most one statement can queue, as in most units.
	on bool

	// own are the tables that the unit has created, or locked against everyone.
	own map[string]bool

	// waitedLast is the statement at which the previous attempt gave up.
	waitedLast sqltext.Statement
}

func newMeter(unit driver.Unit, wait time.Duration) meter {
	m := meter{wait: wait, own: map[string]bool{}}
	queueing, read := 0, 0
	for statement := range statementsOf(unit) {
		if m.mayQueue(footprintOf(statement.SQL)) {
			queueing++
		}
		// The server is waiting meanwhile, so a large unit is not read to its end.
		if read += len(statement.SQL) + statementCost; queueing > 1 || read > batchSize {
			return meter{wait: wait, on: true, own: map[string]bool{}}
		}
	}
	return m
}

// mayQueue must see each statement in turn. It passes over plain writes, which
// rarely wait and can work for long.
func (m *meter) mayQueue(f footprint) bool {
	queues := f.opaque
	if f.creates != "" {
		m.own[f.creates] = true
	}
	for _, lock := range f.locks {
		if lock.mode != rowExclusive && !m.own[lock.table] {
			queues = true
			m.own[lock.table] = lock.mode == accessExclusive
		}
	}
	return queues
}

const (
	clockMillis = "date_part('epoch', clock_timestamp()) * 1000"
	allowance   = "pawl.allowance"
	startedAt   = "pawl.started_at"
)

// opening is what a unit starts with.
func (m *meter) opening() []setting {
	whole := "'" + millis(m.wait) + "'"
	settings := []setting{{name: "lock_timeout", value: whole}}
	if m.on {
		settings = append(settings, setting{name: allowance, value: whole})
	}
	return settings
}

// remaining is lock_timeout as the budget now has it.
func (m *meter) remaining() setting {
	if m.on {
		return setting{name: "lock_timeout", value: currentValue(allowance)}
	}
	return m.opening()[0]
}

// start leaves the statement that gave up last time half of the allowance at
// least, or slow work ahead of it could starve it for good.
func (m *meter) start(statement sqltext.Statement) string {
	settings := []setting{{name: startedAt, value: "(" + clockMillis + ")::int8::text"}}
	if statement == m.waitedLast {
		settings = append(settings, setting{name: "lock_timeout", value: "greatest(" + millis(m.wait/2) + ", " + currentValue(allowance) + "::int8)::text"})
	}
	return "SELECT " + setAll(settings, local)
}

// stop charges the statement's time. The server does not say how much of that
// was waiting: a quick statement did not wait, and one that outlasted its own
// timeout mostly worked, and is charged half. A sixteenth always remains, so
// that a long run still gets past short transactions.
func (m *meter) stop() string {
	charged := setting{name: allowance, value: fmt.Sprintf(
		"greatest(%s, had - CASE WHEN took < 3 THEN 0 WHEN took > had + 20 THEN had / 2 ELSE took END)::text", millis(m.wait/16))}
	return fmt.Sprintf("SELECT %s FROM (SELECT %s::int8 had, (%s)::int8 - %s::int8 took OFFSET 0) spent",
		setting{name: "lock_timeout", value: charged.set(local)}.set(local), currentValue(allowance), clockMillis, currentValue(startedAt))
}

// outwaitVacuum takes the weakest lock that autovacuum gives way to. It does so
// only after deadlock_timeout, far longer than the budget allows a lock that
// blocks reads or writes. This one blocks neither.
func outwaitVacuum(oid string) []string {
	return []string{
		"SELECT " + setting{name: "lock_timeout", value: "(extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000 + 1000)::int8::text"}.set(local),
		block("EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', (SELECT oid::regclass FROM pg_class WHERE oid = " + oid + ")); " +
			"EXCEPTION WHEN insufficient_privilege OR syntax_error OR undefined_table THEN NULL;"),
	}
}
