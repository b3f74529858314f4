package postgres

import (
	"time"

	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/sqltext"
)

// A [watcher] enforces the lock budget. lock_timeout is the fallback for a process that
// freezes or has no second connection. It is set only while no code that can run has an
// exception handler, which could swallow the timeout and silently skip the work.

const noTimeout = "0"

// limitWaits sets lock_timeout for the statement that comes next.
func (a *application) limitWaits(file string) {
	const forFrozenProcess = time.Second

	timeout := millis(a.terms.LockWait)
	switch {
	case a.conn.session.code.has(catchesErrors), a.writer.actedOutside:
		timeout = noTimeout
	case a.conn.watcher.isReady():
		timeout = millis(a.terms.LockWait + forFrozenProcess)
	default:
		a.unwatched = true
	}
	a.setTimeout(file, timeout)
}

func (a *application) setTimeout(file, timeout string) {
	if timeout != a.timeout {
		a.own(file, "SET lock_timeout = "+timeout)
		a.timeout = timeout
	}
	if a.conn.session.onCitus && timeout != a.workersTimeout {
		a.own(file, background.LimitWaitsSQL(timeout))
		a.workersTimeout = timeout
	}
}

// watch enforces the lock budget while run runs.
func (a *application) watch(target watch, run func() error) error {
	c := a.conn
	if a.writer.actedOutside {
		return run()
	}
	if c.session.code.has(catchesErrors) {
		// The watcher connects first, since clients that queue behind a waiting statement can
		// use up all of a pooler's connections.
		c.watcher.await(a.ctx)
	}
	target.allowance, target.onCitus = a.terms.LockWait, c.session.onCitus
	c.watcher.begin(target)
	err := run()
	c.watcher.pause()
	return err
}

// awaitTables comes before a block or a procedure that commits, which cannot give way once it has. It waits until
// the tables that the DDL there names are free, and lets go of them again. Missing one changes no result.
func awaitTables(statement sqltext.Statement) string {
	const altered = `\m(?:(?:alter|drop)\s+table|truncate)\s+(?:(?:table|if\s+exists|only)\s+)*([\w."]+)`
	return block(`
DECLARE code text := ` + quoteText(statement.SQL) + `; named text[]; BEGIN
  SELECT concat_ws(' ', code, string_agg(DISTINCT prosrc, ' ')) INTO code FROM pg_proc
    WHERE oid >= ` + firstUserOID + ` AND prokind = 'p' AND strpos(lower(code), lower(proname)) > 0;
  FOR named IN SELECT regexp_matches(code, ` + quoteText(altered) + `, 'gi') WHERE code ~* 'commit|rollback' LOOP
    BEGIN EXECUTE 'LOCK TABLE ' || named[1]; RAISE 'let go';
    EXCEPTION WHEN plpgsql_error OR syntax_error_or_access_rule_violation OR invalid_schema_name
      OR feature_not_supported THEN NULL; END;
  END LOOP;
END;
`)
}
