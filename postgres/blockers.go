package postgres

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// contention is what a connection remembers of the last attempt that gave up on a lock.
type contention struct {
	// since is when the wait began, at the earliest.
	since time.Time

	statement sqltext.Statement

	// vacuumed are the tables on which autovacuum stood in the way.
	vacuumed []string
}

// locksAwaited reads the innermost statement that the error's context quotes,
// which sees into blocks and functions, or else the statement itself.
func locksAwaited(contended *driver.StatementError) []tableLock {
	if _, quoted, found := strings.Cut(contended.Context, `SQL statement "`); found {
		inner, _, _ := strings.Cut(quoted, "\"\nPL/")
		return footprintOf(inner).locks
	}
	return footprintOf(contended.Statement.SQL).locks
}

// tableAwaited returns "" unless there is only one candidate.
func tableAwaited(contended *driver.StatementError) string {
	if _, rest, isRowLock := strings.Cut(contended.Context, ` in relation "`); isRowLock {
		table, _, _ := strings.Cut(rest, "\n")
		return strings.TrimSuffix(table, `"`)
	}
	if locks := locksAwaited(contended); len(locks) == 1 {
		return locks[0].table
	}
	return ""
}

// Blockers implements [driver.Contender].
func (c *conn) Blockers(ctx context.Context, contended *driver.StatementError) ([]driver.Session, error) {
	values := []string{"(NULL::oid, NULL::text[])"}
	for _, lock := range locksAwaited(contended) {
		values = append(values, "(to_regclass("+quoteText(lock.table)+")::oid, '"+conflicts[lock.mode]+"')")
	}
	// A lock on a table reaches its partitions, and one on an index its table.
	holders, err := c.sessions(ctx, `WITH RECURSIVE wanted (relation, conflicts) AS (VALUES `+strings.Join(values, ", ")+`
	UNION SELECT reached, conflicts FROM wanted, LATERAL (
		SELECT inhrelid FROM pg_inherits WHERE inhparent = relation
		UNION ALL SELECT indrelid FROM pg_index WHERE indexrelid = relation) next (reached))`,
		"l.relation::regclass::text",
		`JOIN wanted w ON w.relation = l.relation AND l.mode = ANY (w.conflicts)
JOIN pg_class c ON c.oid = l.relation AND c.relkind NOT IN ('i', 'I')
WHERE l.locktype = 'relation' AND (a.usesysid IS NOT NULL OR a.pid IS NULL OR c.relkind = 'r')`)
	if err != nil {
		return nil, err
	}

	// Those that began during the wait were behind it in the queue, not before it.
	innocent := func(s driver.Session) bool { return !s.Yields && s.Age > 0 && s.Age < time.Since(c.contention.since) }
	if earlier := slices.DeleteFunc(slices.Clone(holders), innocent); len(earlier) > 0 {
		holders = earlier
	}
	for _, holder := range holders {
		if holder.Yields && !slices.Contains(c.contention.vacuumed, holder.Table) {
			c.contention.vacuumed = append(c.contention.vacuumed, holder.Table)
		}
	}
	if contended.Table == "" && len(holders) > 0 {
		contended.Table = holders[0].Table
	}
	return holders, nil
}

// sessions lists, oldest first, the other transactions that have been granted
// the locks l that a filter picks.
func (c *conn) sessions(ctx context.Context, with, table, filter string) ([]driver.Session, error) {
	// A transaction otherwise sees pg_stat_activity as it first found it. Any role
	// may see that autovacuum has no user, though not that it is autovacuum.
	answers, err := c.rows(ctx, "SELECT pg_stat_clear_snapshot()::text", with+`
SELECT * FROM (SELECT DISTINCT ON (l.virtualtransaction) l.virtualtransaction, l.pid, a.usename::text, a.application_name, a.state,
	(extract(epoch FROM clock_timestamp() - a.xact_start) * 1e6)::int8 AS age, `+table+`, a.pid IS NOT NULL AND a.usesysid IS NULL
FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid `+filter+`
	AND l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
	AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())) held
ORDER BY age DESC NULLS LAST, pid`)
	if err != nil {
		return nil, err
	}
	var sessions []driver.Session
	for _, row := range answers[1] {
		session := driver.Session{
			Transaction: row[0], PID: integer([]byte(row[1])), User: row[2], Application: row[3], State: row[4],
			Age: time.Duration(integer([]byte(row[5]))) * time.Microsecond, Table: row[6], Yields: row[7] == "t",
		}
		if session.Yields {
			session.Application = "autovacuum"
		}
		sessions = append(sessions, session)
	}
	return sessions, nil
}
