package mysql

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// lookout asks, on the spare connection, whether the run's own session is waiting.
type lookout struct {
	spare    *spare
	lock     *heldLock
	effect   effect
	seesRows bool

	// rowTable is the table of the row that the session waited for at the last look.
	rowTable string
}

// outwait returns true once the session has spent all of the time that is left waiting for locks.
// It returns false if the context ends first.
func (l *lookout) outwait(ctx context.Context, left *time.Duration, budget time.Duration) (bool, error) {
	interval := min(max(budget/5, 5*time.Millisecond), 50*time.Millisecond)
	// Most statements are over before the first look.
	for pause, last := max(*left/2, interval), time.Now(); ; pause = interval {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false, nil
		}
		waiting, err := l.isWaiting(ctx)
		if err != nil || ctx.Err() != nil {
			return false, err
		}
		if waiting {
			if *left -= time.Since(last); *left <= 0 {
				return true, nil
			}
		}
		last = time.Now()
	}
}

func (l *lookout) isWaiting(ctx context.Context) (bool, error) {
	running := "''"
	if l.effect == runsPrepared {
		running = "INFO"
	}
	rows, err := l.spare.ask(ctx, "SELECT STATE LIKE 'Waiting for %lock', COMMAND = 'Sleep', "+running+
		" FROM information_schema.PROCESSLIST WHERE ID = "+l.lock.id)
	if l.rowTable = ""; err != nil || len(rows) == 0 || rows[0][1] == "1" {
		return false, err
	}
	switch forTable := rows[0][0] == "1"; {
	case l.effect == runsPrepared:
		return forTable && effectOf(sqltext.Statement{SQL: rows[0][2]}) == changesSchema, nil
	case forTable || !l.seesRows:
		return forTable, nil
	}
	return l.waitsForRow(ctx)
}

var awaitedTable = regexp.MustCompile("TRX HAS BEEN WAITING .*\n.* table `(?:[^`]|``)*`\\.`((?:[^`]|``)*)`")

// waitsForRow reports whether the session is waiting for a row. It reads InnoDB's status report,
// since InnoDB's tables of transactions can be 100 ms out of date. The report is costly, so a
// counter is read first.
func (l *lookout) waitsForRow(ctx context.Context) (bool, error) {
	waits, err := l.spare.ask(ctx, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")
	if err != nil || len(waits) == 0 || waits[0][1] == "0" {
		return false, err
	}
	report, err := l.spare.ask(ctx, "SHOW ENGINE INNODB STATUS")
	if err != nil || len(report) == 0 {
		return false, err
	}
	for _, transaction := range strings.Split(report[0][2], "\n---TRANSACTION ")[1:] {
		header, _, own := strings.Cut(transaction, " thread id "+l.lock.id+", ")
		if own && strings.Contains(header, "\nLOCK WAIT ") {
			if table := awaitedTable.FindStringSubmatch(transaction); table != nil {
				l.rowTable = strings.ReplaceAll(table[1], "``", "`")
			}
			return true, nil
		}
	}
	return false, nil
}

// These give the sessions in the way of a transaction that waits for a row.
const (
	mariaDBRowHolders = `SELECT b.trx_mysql_thread_id FROM information_schema.INNODB_LOCK_WAITS AS w
	JOIN information_schema.INNODB_TRX AS b ON b.trx_id = w.blocking_trx_id
	JOIN information_schema.INNODB_TRX AS r ON r.trx_id = w.requesting_trx_id WHERE r.trx_mysql_thread_id = `

	mySQLRowHolders = `SELECT b.PROCESSLIST_ID FROM performance_schema.data_lock_waits AS w
	JOIN performance_schema.threads AS b ON b.THREAD_ID = w.BLOCKING_THREAD_ID
	JOIN performance_schema.threads AS r ON r.THREAD_ID = w.REQUESTING_THREAD_ID WHERE r.PROCESSLIST_ID = `

	pendingTable = `SELECT l.OBJECT_SCHEMA, l.OBJECT_NAME FROM performance_schema.metadata_locks AS l
	JOIN performance_schema.threads AS t ON t.THREAD_ID = l.OWNER_THREAD_ID
	WHERE l.OBJECT_TYPE = 'TABLE' AND l.LOCK_STATUS = 'PENDING' AND t.PROCESSLIST_ID = `
)

// blockage returns what the session is waiting for, as far as the server will say. The server no
// longer shows that once the wait is over.
func (l *lookout) blockage(ctx context.Context) (b blockage) {
	if l.rowTable == "" {
		if pending, _ := l.spare.ask(ctx, pendingTable+l.lock.id); len(pending) > 0 {
			b.database, b.table = pending[0][0], pending[0][1]
		}
		return b
	}
	query := mySQLRowHolders
	if l.lock.mariaDB {
		query = mariaDBRowHolders
	}
	holders, _ := l.spare.ask(ctx, query+l.lock.id)
	for _, holder := range holders {
		b.rowHolders = append(b.rowHolders, holder[0])
	}
	b.table = l.rowTable
	return b
}
