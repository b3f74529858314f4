package pgtest

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/engine"
)

const templatePrefix = "pgtest_template_"

// template is a database that is only ever copied. It gets its name once it is
// complete, so a build that fails or is killed is never taken for one.
type template struct {
	name string
	fill func(ctx context.Context, database string) error

	// strategy is a clause for CREATE DATABASE.
	strategy string
}

func (t template) copyTo(ctx context.Context, conn *pgconn.PgConn, name string) error {
	const noSuchDatabase = "3D000"
	err := t.copyAsItIs(ctx, conn, name)
	if hasCode(err, noSuchDatabase) {
		if err = t.build(ctx, conn); err == nil {
			err = t.copyAsItIs(ctx, conn, name)
		}
	}
	return err
}

func (t template) copyAsItIs(ctx context.Context, conn *pgconn.PgConn, name string) error {
	if err := conn.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE "+t.name+t.strategy).Close(); err != nil {
		return err
	}
	return t.copyProperties(ctx, conn, name)
}

// askServer returns the quickest way to copy a database, and the settings that the server gives this role.
// Copying whole files takes a third less time than copying through the WAL, unless each must be synced.
func askServer(ctx context.Context, conn *pgconn.PgConn) (strategy, roleSettings string, _ error) {
	const query = `SELECT CASE WHEN current_setting('fsync') = 'off'
			AND current_setting('server_version_num')::int >= 150000 THEN ' STRATEGY FILE_COPY' END;
		SELECT setconfig FROM pg_db_role_setting
		WHERE setdatabase = 0 AND (setrole = 0 OR pg_get_userbyid(setrole) = session_user) ORDER BY setrole`
	results, err := conn.Exec(ctx, query).ReadAll()
	if err != nil {
		return "", "", err
	}
	return string(results[0].Rows[0][0]), fmt.Sprintf("%q", results[1].Rows), nil
}

// recent has the last two templates that this process has asked for.
var recent recentTemplates

type recentTemplates struct {
	mu           sync.Mutex
	last, before string
}

func (r *recentTemplates) note(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last, r.before = name, r.last
}

// likely returns the template that was asked for twice in a row, or "".
func (r *recentTemplates) likely() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.last != r.before {
		return ""
	}
	return r.last
}

// build builds the template, after waiting for any other process that is building it.
// The lock ends with the connection.
func (t template) build(ctx context.Context, conn *pgconn.PgConn) error {
	const nameTaken, nameJustTaken = "42P04", "23505"
	results, err := conn.Exec(ctx, fmt.Sprintf(`SELECT pg_advisory_lock(%d);
		SELECT FROM pg_database WHERE datname = '%s';
		SELECT 'DROP DATABASE IF EXISTS ' || quote_ident(datname) FROM pg_database
		WHERE starts_with(datname, '%s') AND pg_has_role(datdba, 'USAGE')
			AND shobj_description(oid, 'pg_database') < to_char(now() - interval '7 days', '"built on" YYYY-MM-DD')`,
		engine.LockKey(t.name), t.name, templatePrefix)).ReadAll()
	if err != nil || len(results[1].Rows) > 0 {
		return err
	}
	for _, dropExpired := range results[2].Rows {
		if err := conn.Exec(ctx, string(dropExpired[0])).Close(); err != nil {
			return err
		}
	}

	draft := templatePrefix + uniqueName()
	if err := conn.Exec(ctx, "CREATE DATABASE "+draft+" TEMPLATE template0").Close(); err != nil {
		return err
	}
	err = t.complete(ctx, conn, draft)
	if err == nil {
		return nil
	} else if hasCode(err, nameTaken) || hasCode(err, nameJustTaken) {
		// An advisory lock does not keep out a process whose URL names another database.
		err = nil
	}
	return errors.Join(err, drop(ctx, conn, draft))
}

func (t template) complete(ctx context.Context, conn *pgconn.PgConn, draft string) error {
	// A draft has the date too, so that it expires. A migration's own comment moves to the second line.
	stamp := fmt.Sprintf(`DO $$ BEGIN
		EXECUTE format('COMMENT ON DATABASE %s IS %%L', concat_ws(chr(10), to_char(now(), '"built on" YYYY-MM-DD'),
			(SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = '%[1]s'
				AND shobj_description(oid, 'pg_database') !~ '^built on [0-9-]+$'))); END $$`, draft)
	if err := conn.Exec(ctx, stamp).Close(); err != nil {
		return err
	}
	if err := t.fill(ctx, draft); err != nil {
		return err
	}
	if err := conn.Exec(ctx, stamp).Close(); err != nil {
		return err
	}
	// A connection to a template would hold up every copy.
	const seal = "ALTER DATABASE %[1]s ALLOW_CONNECTIONS false; ALTER DATABASE %[1]s RENAME TO %s"
	return errors.Join(disconnect(ctx, conn, "datname", draft), conn.Exec(ctx, fmt.Sprintf(seal, draft, t.name)).Close())
}

func hasCode(err error, code string) bool {
	refused, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refused.Code == code
}
