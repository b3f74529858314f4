package postgres

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// contention is what a connection remembers of the last attempt that gave up on a lock.
type contention struct {
	wait

	// unwatched is set if the attempt began with no watcher, and nothing was seen of its wait.
	unwatched bool

	// again is set if another attempt can follow at once, as when another run
	// has just created what this one was creating.
	again bool

	// vacuumed are the OIDs of the tables on which autovacuum stood in the way.
	vacuumed []string
}

// Blockers implements [driver.Contender].
func (c *conn) Blockers(ctx context.Context, contended *driver.StatementError) ([]driver.Session, error) {
	// The server names the table of a locked row itself.
	if _, rest, found := strings.Cut(contended.Context, ` in relation "`); found {
		table, _, _ := strings.Cut(rest, "\n")
		contended.Table = strings.TrimSuffix(table, `"`)
	}
	seen, table := c.contention.wait, "NULL::regclass"
	if seen.relation != "" {
		table = "coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = " +
			seen.relation + "), " + seen.relation + ")::regclass"
	}
	blockers, table, err := c.sessions(ctx, table,
		"l.virtualtransaction = ANY ("+quoteText("{"+strings.Trim(seen.blockers, "{}")+"}")+")")
	if pids := globalPIDs(strings.Split(strings.Trim(seen.blockers, "{}"), ",")); len(pids) > 0 && err == nil {
		blockers, err = c.globalSessions(ctx, pids)
	}
	if refusalIn(err) != nil && ctx.Err() == nil {
		// Not knowing who is in the way is no reason to give up.
		return nil, nil
	}
	if table != "" {
		contended.Table = table
	}
	for i := range blockers {
		if blockers[i].Table = contended.Table; blockers[i].Yields && seen.relation != "" {
			c.contention.vacuumed = union(c.contention.vacuumed, seen.relation)
		}
	}
	return blockers, err
}

// StillOpen implements [driver.TransactionTracker].
func (c *conn) StillOpen(ctx context.Context, sessions []driver.Session) ([]driver.Session, error) {
	var ids []string
	for _, session := range sessions {
		ids = append(ids, session.Transaction)
	}
	open, _, err := c.sessions(ctx, "NULL", "l.virtualtransaction = ANY ("+array(ids)+")")
	if pids := globalPIDs(ids); len(pids) > 0 && err == nil {
		open, err = c.globalSessions(ctx, pids)
	}
	return slices.DeleteFunc(slices.Clone(sessions), func(session driver.Session) bool {
		return !slices.ContainsFunc(open, func(now driver.Session) bool { return now.Transaction == session.Transaction })
	}), err
}

// sessions lists, oldest first, the other transactions that have been granted
// the locks l that a filter picks. It also returns the value of an expression.
func (c *conn) sessions(ctx context.Context, expression, filter string) ([]driver.Session, string, error) {
	// Without pg_stat_clear_snapshot, a transaction sees pg_stat_activity as it first found it.
	// Autovacuum is recognised by having no user, since not every role may see the type of a process.
	answers, err := c.rows(ctx, "SELECT ("+expression+")::text, pg_stat_clear_snapshot()::text", `
SELECT DISTINCT l.virtualtransaction, l.pid, a.usename::text, a.application_name, a.state,
	(extract(epoch FROM statement_timestamp() - a.xact_start) * 1e6)::int8 AS age, a.pid IS NOT NULL AND a.usesysid IS NULL
FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
WHERE l.granted AND l.pid IS DISTINCT FROM pg_backend_pid() AND `+filter+`
ORDER BY age DESC NULLS LAST, l.pid`)
	if err != nil {
		return nil, "", err
	}
	return sessionsIn(answers[1]), answers[0][0][0], nil
}

func sessionsIn(rows driver.Rows) (sessions []driver.Session) {
	for _, row := range rows {
		session := driver.Session{
			Transaction: row[0], PID: integer([]byte(row[1])), User: row[2], Application: row[3], State: row[4],
			Age: time.Duration(integer([]byte(row[5]))) * time.Microsecond, Yields: row[6] == "t",
		}
		if session.Yields {
			session.Application = "autovacuum"
		}
		sessions = append(sessions, session)
	}
	return sessions
}
