package mysql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Both queries give the transaction, id, user, state, age in seconds and table.
const (
	tableHolders = `SELECT CONCAT(l.OWNER_THREAD_ID, ':', MIN(l.OWNER_EVENT_ID)), t.PROCESSLIST_ID, t.PROCESSLIST_USER,
		t.PROCESSLIST_COMMAND, t.PROCESSLIST_TIME, l.OBJECT_NAME
	FROM performance_schema.metadata_locks AS l JOIN performance_schema.threads AS t ON t.THREAD_ID = l.OWNER_THREAD_ID
	WHERE l.OBJECT_TYPE = 'TABLE' AND l.LOCK_STATUS = 'GRANTED' AND t.PROCESSLIST_ID <> CONNECTION_ID() AND l.OBJECT_SCHEMA = %s
	GROUP BY l.OWNER_THREAD_ID, 2, 3, 4, 5, 6`

	openTransactions = `SELECT CONCAT(p.ID, ':', x.trx_started), p.ID, p.USER, 'may be unrelated', TIMESTAMPDIFF(SECOND, x.trx_started, NOW()), ''
	FROM information_schema.INNODB_TRX AS x JOIN information_schema.PROCESSLIST AS p ON p.ID = x.trx_mysql_thread_id
	WHERE p.ID <> CONNECTION_ID() AND p.DB = %s`
)

const (
	// InnoDB renews its list of transactions only after 100 ms in which nobody read it.
	listRenewal = 150 * time.Millisecond

	// suspectFor bounds the wait for a transaction that may be unrelated.
	suspectFor = 5 * time.Second
)

// suspects are the database's open transactions, when nothing tells which of
// them holds the table.
type suspects struct {
	of          *driver.StatementError
	since, read time.Time
	sessions    []driver.Session

	// exact is set if the server has named the holders, so that nobody is a suspect.
	exact bool
}

// Blockers asks the Performance Schema, which MariaDB has off by default, and
// failing that InnoDB, which needs the PROCESS privilege.
func (c *conn) Blockers(ctx context.Context, contended *driver.StatementError) ([]driver.Session, error) {
	s := &c.suspects
	if s.of != contended {
		*s = suspects{of: contended, since: time.Now()}
	}
	holders, err := c.sessions(ctx, tableHolders)
	if err != nil {
		return nil, err
	}
	names := namesIn(contended.Statement)
	holders = slices.DeleteFunc(holders, func(holder driver.Session) bool { return !names[strings.ToLower(holder.Table)] })
	if s.exact = s.exact || len(holders) > 0; s.exact || time.Since(s.since) > suspectFor {
		return holders, nil
	}
	if time.Since(s.read) > listRenewal {
		s.sessions, err = c.sessions(ctx, openTransactions)
		s.read = time.Now()
	}
	return slices.Clone(s.sessions), err
}

// sessions returns none if the server will not say.
func (c *conn) sessions(ctx context.Context, query string) ([]driver.Session, error) {
	rows, err := sqlledger.Query(ctx, c.sql, fmt.Sprintf(query, dialect.QuoteText(c.schema)))
	if connectionFailed(err) {
		return nil, err
	}
	sessions := make([]driver.Session, len(rows))
	for i, row := range rows {
		id, _ := strconv.ParseInt(row[1], 10, 64)
		age, _ := strconv.Atoi(row[4])
		sessions[i] = driver.Session{Transaction: row[0], PID: id, User: row[2], State: row[3], Age: time.Duration(age) * time.Second, Table: row[5]}
	}
	return sessions, nil
}

// namesIn returns the names near a statement's start, where its tables are.
func namesIn(statement sqltext.Statement) map[string]bool {
	names := map[string]bool{}
	for _, token := range sqlledger.Head(dialect, statement, 1000) {
		if token.IsName() {
			names[strings.ToLower(token.Value())] = true
		}
	}
	return names
}
