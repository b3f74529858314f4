package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Both queries give the transaction, id, user, state, age in seconds and table.
const (
	tableHolders = `SELECT CONCAT(l.OWNER_THREAD_ID, ':', MIN(l.OWNER_EVENT_ID)), t.PROCESSLIST_ID, t.PROCESSLIST_USER,
		t.PROCESSLIST_COMMAND, t.PROCESSLIST_TIME, l.OBJECT_NAME
	FROM performance_schema.metadata_locks AS l JOIN performance_schema.threads AS t ON t.THREAD_ID = l.OWNER_THREAD_ID
	WHERE l.OBJECT_TYPE = 'TABLE' AND l.LOCK_STATUS = 'GRANTED' AND t.PROCESSLIST_ID <> CONNECTION_ID()
		AND l.OBJECT_SCHEMA = %s
	GROUP BY l.OWNER_THREAD_ID, 2, 3, 4, 5, 6`

	openTransactions = `SELECT CONCAT(p.ID, ':', x.trx_started), p.ID, p.USER, 'may be unrelated',
		TIMESTAMPDIFF(SECOND, x.trx_started, NOW()), ''
	FROM information_schema.INNODB_TRX AS x JOIN information_schema.PROCESSLIST AS p ON p.ID = x.trx_mysql_thread_id
	WHERE p.ID <> CONNECTION_ID() AND %s`
)

const (
	// InnoDB renews its list of transactions only after 100 ms in which nobody read it.
	listRenewal = 150 * time.Millisecond

	// suspectFor bounds the wait for a transaction that may be unrelated.
	suspectFor = 5 * time.Second
)

// blockage is what a contended statement waited for.
type blockage struct {
	// The watcher fills these in, if the server tells it. database is set after a wait for a metadata
	// lock, and rowHolders, a list of session ids, after a wait for a row.
	database, table string
	rowHolders      []string

	// exact is set once the server has named the holders of a metadata lock.
	exact bool

	// transactions are the open transactions, as they were last read.
	transactions []driver.Session
	since, read  time.Time
}

// attribute gives a contended statement's error its table, and notes when the search for blockers began.
func (b *blockage) attribute(contended *driver.StatementError) {
	contended.Table, b.since = b.table, time.Now()
}

// Blockers asks the Performance Schema, which MariaDB has off by default, and
// failing that InnoDB, which needs the PROCESS privilege.
func (c *conn) Blockers(ctx context.Context, contended *driver.StatementError) ([]driver.Session, error) {
	b := &c.blocked
	if len(b.rowHolders) > 0 {
		holders, err := c.transactions(ctx, "p.ID IN ("+strings.Join(b.rowHolders, ", ")+")")
		for i := range holders {
			holders[i].State, holders[i].Table = "", b.table
		}
		return holders, err
	}
	holders, err := c.sessions(ctx, tableHolders, dialect.QuoteText(cmp.Or(b.database, c.schema)))
	if err != nil {
		return nil, err
	}
	names := map[string]bool{strings.ToLower(b.table): true}
	if b.table == "" {
		names = namesIn(contended.Statement)
	}
	holders = slices.DeleteFunc(holders, func(h driver.Session) bool { return !names[strings.ToLower(h.Table)] })
	if b.exact = b.exact || len(holders) > 0; b.exact || time.Since(b.since) > suspectFor {
		return holders, nil
	}
	return c.transactions(ctx, "p.DB = "+dialect.QuoteText(c.schema))
}

func (c *conn) transactions(ctx context.Context, condition string) (_ []driver.Session, err error) {
	b := &c.blocked
	if time.Since(b.read) > listRenewal {
		b.transactions, err = c.sessions(ctx, openTransactions, condition)
		b.read = time.Now()
	}
	return slices.Clone(b.transactions), err
}

// sessions runs one of the queries for sessions. It returns none if the server refuses the query.
func (c *conn) sessions(ctx context.Context, query, argument string) ([]driver.Session, error) {
	rows, err := sqlledger.Query(ctx, c.sql, fmt.Sprintf(query, argument))
	if connectionFailed(err) {
		return nil, err
	}
	sessions := make([]driver.Session, len(rows))
	for i, row := range rows {
		id, _ := strconv.ParseInt(row[1], 10, 64)
		age, _ := strconv.Atoi(row[4])
		sessions[i] = driver.Session{
			Transaction: row[0], PID: id, User: row[2], State: row[3], Age: time.Duration(age) * time.Second, Table: row[5],
		}
	}
	return sessions, nil
}

// namesIn returns the names near a statement's start, where its tables are. It
// serves when there was no watcher to see which table the statement waited for.
func namesIn(statement sqltext.Statement) map[string]bool {
	names := map[string]bool{}
	for _, token := range sqlparse.Head(statement, dialect, 1000) {
		if token.IsName() {
			names[strings.ToLower(token.Value())] = true
		}
	}
	return names
}
