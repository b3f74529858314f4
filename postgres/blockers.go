package postgres

import (
	"context"
	"fmt"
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

	// setUp is the file's own role and path, under which the statement's names resolve.
	setUp []string

	// viaKeys is set once the blockers have been found across a foreign key.
	viaKeys bool

	// vacuumed are the OIDs of the tables on which autovacuum stood in the way.
	vacuumed []string
}

func (c *contention) note(contended *driver.StatementError, step []driver.Step, since time.Time) {
	*c = contention{since: since, statement: contended.Statement, vacuumed: c.vacuumed}
	for statement := range statementsBefore(driver.Unit{Steps: step}, contended.Statement) {
		if statement.Kind == sqltext.Setting && slices.ContainsFunc(statement.Settings(), func(name string) bool { return name == "search_path" || isWho(name) }) {
			c.setUp = append(c.setUp, statement.SQL)
		}
	}

	f := footprintAwaited(contended)
	if _, rest, isRowLock := strings.Cut(contended.Context, ` in relation "`); isRowLock {
		table, _, _ := strings.Cut(rest, "\n")
		contended.Table = strings.TrimSuffix(table, `"`)
	} else if len(f.locks) == 1 && !f.viaKeys {
		contended.Table = f.locks[0].table
	}
}

// footprintAwaited reads the innermost statement that the error's context
// quotes, which sees into blocks and functions, or else the statement itself.
func footprintAwaited(contended *driver.StatementError) footprint {
	if _, quoted, found := strings.Cut(contended.Context, `SQL statement "`); found {
		inner, _, _ := strings.Cut(quoted, "\"\nPL/")
		return footprintOf(inner)
	}
	return footprintOf(contended.Statement.SQL)
}

// holdersOf lists who holds the footprint's tables, or those that share a
// foreign key with them, in a mode that conflicts.
func (c *conn) holdersOf(ctx context.Context, f footprint, viaKeys bool) ([]driver.Session, error) {
	wanted := []string{"SELECT NULL::oid, NULL::text[], false"}
	for _, lock := range f.locks {
		table := "to_regclass(" + quoteText(lock.table) + ")::oid"
		relation, from := table, ""
		switch {
		case viaKeys:
			relation, from = "unnest(ARRAY[conrelid, confrelid])", " FROM pg_constraint WHERE contype = 'f' AND "+table+" IN (conrelid, confrelid)"
		case lock.reach == defaultPartition:
			relation, from = "partdefid", " FROM pg_partitioned_table WHERE partrelid = "+table
		}
		wanted = append(wanted, fmt.Sprintf("SELECT %s, '%s', %t%s", relation, conflicts[lock.mode], lock.reach != tableOnly, from))
	}
	return c.sessions(ctx, c.contention.setUp, `WITH RECURSIVE wanted (relation, conflicts, spreads) AS (
	(`+strings.Join(wanted, " UNION ")+`)
	UNION SELECT reached, conflicts, spreads FROM wanted, LATERAL (
		SELECT inhrelid FROM pg_inherits WHERE inhparent = relation AND spreads
		UNION ALL SELECT indrelid FROM pg_index WHERE indexrelid = relation) next (reached))`,
		"l.relation::regclass::text",
		`JOIN wanted w ON w.relation = l.relation AND l.mode = ANY (w.conflicts)
JOIN pg_class c ON c.oid = l.relation AND c.relkind NOT IN ('i', 'I')
WHERE l.locktype = 'relation' AND (a.usesysid IS NOT NULL OR a.pid IS NULL OR c.relkind = 'r')`)
}

// Blockers implements [driver.Contender].
func (c *conn) Blockers(ctx context.Context, contended *driver.StatementError) ([]driver.Session, error) {
	f := footprintAwaited(contended)
	holders, err := c.holdersOf(ctx, f, c.contention.viaKeys)
	if err == nil && f.viaKeys && !c.contention.viaKeys && !slices.ContainsFunc(holders, c.contention.wasAhead) {
		c.contention.viaKeys = true
		holders, err = c.holdersOf(ctx, f, true)
	}
	if refusalIn(err) != nil && ctx.Err() == nil {
		// Not knowing who is in the way is no reason to give up.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(holders, c.contention.wasAhead) {
		holders = slices.DeleteFunc(holders, func(s driver.Session) bool { return !c.contention.wasAhead(s) })
	}
	for _, holder := range holders {
		if !holder.Yields {
			continue
		}
		answers, err := c.rows(ctx, append(slices.Clip(c.contention.setUp), "SELECT "+quoteText(holder.Table)+"::regclass::int8")...)
		if err == nil && !slices.Contains(c.contention.vacuumed, answers[len(answers)-1][0][0]) {
			c.contention.vacuumed = append(c.contention.vacuumed, answers[len(answers)-1][0][0])
		}
	}
	if len(holders) > 0 && c.contention.wasAhead(holders[0]) {
		contended.Table = holders[0].Table
	}
	return holders, nil
}

// wasAhead is false for a transaction that began during the wait, and so stood
// behind it in the queue.
func (c *contention) wasAhead(s driver.Session) bool {
	return s.Yields || s.Age == 0 || s.Age >= time.Since(c.since)
}

// sessions lists, oldest first, the other transactions that have been granted
// the locks l that a filter picks.
func (c *conn) sessions(ctx context.Context, settings []string, with, table, filter string) ([]driver.Session, error) {
	// A transaction otherwise sees pg_stat_activity as it first found it. Any role
	// may see that autovacuum has no user, though not that it is autovacuum.
	answers, err := c.rows(ctx, append(slices.Clip(settings), "SELECT pg_stat_clear_snapshot()::text", with+`
SELECT * FROM (SELECT DISTINCT ON (l.virtualtransaction) l.virtualtransaction, l.pid, a.usename::text, a.application_name, a.state,
	(extract(epoch FROM clock_timestamp() - a.xact_start) * 1e6)::int8 AS age, `+table+`, a.pid IS NOT NULL AND a.usesysid IS NULL
FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid `+filter+`
	AND l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
	AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())) held
ORDER BY age DESC NULLS LAST, pid`)...)
	if err != nil {
		return nil, err
	}
	var sessions []driver.Session
	for _, row := range answers[len(answers)-1] {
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
