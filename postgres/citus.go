package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// On Citus a statement can wait for a lock on a worker, of which the coordinator's lock
// table shows nothing. Citus knows each session on every node by a global process number.

// hasCitusSQL is true if the extension is installed in this database.
const hasCitusSQL = "to_regproc('pg_catalog.citus_internal_global_blocked_processes') IS NOT NULL"

// workerWaitSQL is like [waitSQL], for a wait on any node. Citus does not say when the
// wait began, or which table it is for.
const workerWaitSQL = `SELECT (SELECT virtualtransaction FROM pg_lock_status() WHERE pid = %[1]s LIMIT 1),
  NULL, true, NULL, array_agg(DISTINCT '` + globalPrefix + `' || blocking_global_pid)::text
FROM pg_catalog.citus_internal_global_blocked_processes()
WHERE waiting_global_pid = (SELECT global_pid FROM pg_catalog.get_all_active_transactions() WHERE process_id = %[1]s)
HAVING count(*) > 0`

// globalPrefix marks a blocker that is known by its global process number.
const globalPrefix = "citus:"

// timedOutOnWorker recognises a worker's lock_timeout where Citus has not kept its code.
func timedOutOnWorker(report *driver.StatementError) bool {
	return report.Code == internalError && strings.Contains(report.Message+report.Detail, "due to lock timeout")
}

// globalPIDs returns the global process numbers in some blockers' ids.
func globalPIDs(ids []string) (pids []string) {
	for _, id := range ids {
		if rest, found := strings.CutPrefix(id, globalPrefix); found {
			pid, _, _ := strings.Cut(rest, " ")
			pids = append(pids, strconv.FormatInt(integer([]byte(pid)), 10))
		}
	}
	return pids
}

// globalSessions lists the transactions that some sessions have open, on any node.
func (c *conn) globalSessions(ctx context.Context, pids []string) ([]driver.Session, error) {
	// On the node that a client has connected to, its transaction has the same id
	// throughout. On the other nodes it may have many.
	answers, err := c.rows(ctx, fmt.Sprintf(`
SELECT '%s' || l.global_pid || ' ' || l.virtualxid, l.global_pid, a.usename::text, a.application_name, a.state,
  (extract(epoch FROM statement_timestamp() - a.xact_start) * 1e6)::int8 AS age,
  a.pid IS NOT NULL AND a.usesysid IS NULL
FROM pg_catalog.citus_locks l LEFT JOIN pg_catalog.citus_stat_activity a USING (nodeid, pid)
WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.global_pid IN (%s)
  AND l.pid = pg_catalog.citus_pid_for_gpid(l.global_pid)
ORDER BY age DESC NULLS LAST, 2`, globalPrefix, strings.Join(pids, ", ")))
	if err != nil {
		return nil, err
	}
	return sessionsIn(answers[0]), nil
}
