package background

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// step is part of a job of DDL. sql/steps.sql describes it, and it is a stored format.
type step struct {
	SQL       string `json:"sql"`
	Bare      bool   `json:"bare,omitempty"`
	Index     string `json:"index,omitempty"`
	Partition string `json:"partition,omitempty"`

	// Required are the columns in which the step looks for nulls.
	Required []string `json:"required,omitempty"`
}

// stepper does one step of a job of DDL, whose cursor is the number of steps that are done.
type stepper struct{ advance }

func (s *stepper) run(ctx context.Context) error {
	done, _ := strconv.Atoi(s.job.Cursor)
	if s.Steps != nil && done >= len(s.Steps) {
		s.next.State = driver.JobDone
		return s.transact(ctx, s.turn.For, func() error { return s.commit(ctx, s.Table.finish(s.job)) })
	}
	err := s.transact(ctx, s.turn.For, func() error {
		switch {
		case s.Steps == nil:
			return s.plan(ctx)
		case s.Steps[done].Bare:
			return s.runBare(ctx, s.Steps[done], done)
		}
		return s.runInTransaction(ctx, s.Steps[done], done)
	})
	if report, ok := errors.AsType[*driver.StatementError](err); ok && s.Steps != nil && report.Code == "23514" {
		s.nameNull(ctx, s.Steps[done].Required, report)
	}
	return err
}

// stepsBlock returns the statement that works out a job's steps.
func (t Table) stepsBlock(m marked, id int64, scope string) string {
	m.Optional = m.Optional || strings.HasPrefix(scope, indexScope)
	return t.block("steps.sql", struct {
		Marked marked `json:"marked"`
		ID     int64  `json:"id"`
	}{m, id}, m.parts()...)
}

// opening comes before a step that may take a lock which blocks the application.
func (s *stepper) opening() []string {
	return []string{s.adopt(), OutwaitVacuumSQL(s.OIDs), LimitWaitsSQL(millis(s.turn.LockWait))}
}

// check makes sure that the job is still this worker's. It takes no lock.
func (s *stepper) check() string {
	return s.Table.fenced("PERFORM FROM "+s.Table.name, s.job, "NOT paused")
}

func (s *stepper) plan(ctx context.Context) error {
	rows, err := s.ask(ctx, slices.Concat([]string{s.check()}, s.opening(), []string{
		s.Table.stepsBlock(s.marked, s.job.ID, s.job.Scope), restoreRole,
		s.Table.update(s.job, "true",
			"steps = current_setting('pawl.steps')::jsonb, cursor = '0', "+renewal(s.turn.Lease)),
		"SELECT current_setting('pawl.steps')",
	})...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(rows[0][0]), &s.Steps); err != nil {
		return damaged(s.job, err)
	}
	s.next.Cursor, s.next.Detail = "0", toJSON(s.detail)
	return s.commit(ctx)
}

// pass returns the statement that records a step as done. For the last step it deletes
// the job's record, since nothing could take that step back.
func (s *stepper) pass(done int) string {
	s.next.Cursor, s.next.Fraction = strconv.Itoa(done+1), float64(done+1)/float64(len(s.Steps))
	if done+1 == len(s.Steps) {
		s.next.State = driver.JobDone
		return s.Table.finish(s.job)
	}
	return s.Table.update(s.job, "true", fmt.Sprintf("cursor = '%d', elapsed_ms = %d, %s",
		done+1, s.next.Elapsed.Milliseconds(), renewal(s.turn.Lease)))
}

// exists is a condition that holds unless the step is for a partition that has been dropped.
func (st step) exists() string {
	if st.Partition == "" {
		return "true"
	}
	return "to_regclass(" + quoteText(st.Partition) + ") IS NOT NULL"
}

// isItsIndex is a condition that holds for the row of pg_index that the step makes.
func (s *stepper) isItsIndex(st step) string {
	if st.Index == "" {
		return "false"
	}
	return "indexrelid = to_regclass(" + quoteText(st.Index) + ") AND indrelid = to_regclass(" +
		quoteText(cmp.Or(st.Partition, s.job.Tables[0])) + ")"
}

func (s *stepper) runInTransaction(ctx context.Context, st step, done int) error {
	if err := s.announce(ctx); err != nil {
		return err
	}
	// Citus sends the whole text of an EXECUTE to its workers, so each statement gets its own.
	var executes strings.Builder
	for part, err := range dialect.Statements("", st.SQL) {
		if err != nil {
			return damaged(s.job, err)
		}
		executes.WriteString("EXECUTE " + quoteText(part.SQL) + "; ")
	}
	statement := doBlock("IF " + st.exists() + " THEN " + executes.String() + "END IF;")
	return s.commit(ctx, append(s.opening(), statement, restoreRole, s.pass(done))...)
}

// leftoversSQL lists the invalid indexes that an earlier attempt at a step has left.
func (s *stepper) leftoversSQL(st step) string {
	which := s.isItsIndex(st)
	if s.marked.Kind == reindex {
		which = `relname ~ '_cc(new|old)[0-9]*$' AND has_schema_privilege(relnamespace, 'USAGE') AND indrelid IN (
  SELECT unnest(ARRAY[t.oid, t.reltoastrelid]) FROM pg_catalog.pg_class t
  WHERE t.oid IN (` + family(quoteText("{"+strings.Join(s.OIDs, ",")+"}")) + "))"
	}
	return `SELECT (pg_identify_object('pg_class'::regclass, indexrelid, 0)).identity
FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
WHERE NOT indisvalid AND ` + which + " LIMIT 1"
}

// runBare runs a statement that cannot commit together with the cursor. It therefore asks the catalog what is
// left to do: to drop what an interrupted build has left, to build, or only to note that the index is there.
func (s *stepper) runBare(ctx context.Context, st step, done int) error {
	built := "EXISTS (SELECT FROM pg_catalog.pg_index WHERE indisvalid AND " + s.isItsIndex(st) + ")"
	rows, err := s.ask(ctx, s.Table.update(s.job, "NOT paused", renewal(s.turn.Lease)),
		"SELECT ("+s.leftoversSQL(st)+"), "+built+" OR NOT "+st.exists()+", pg_backend_pid()")
	if err != nil {
		return err
	}
	leftover, isDone, pid := rows[0][0], rows[0][1] == "t", rows[0][2]
	switch {
	case leftover != "":
		// The DROP shares a transaction with the lock on the job's record, so that a worker
		// that was frozen for a while cannot drop its successor's index.
		return s.commit(ctx, append(s.opening(), doBlock("DROP INDEX "+leftover+";"))...)
	case !isDone:
		stop := s.follow(ctx)
		err := s.outside(ctx, st.SQL, pid)
		if stop(); err != nil {
			return err
		}
	}
	return s.commit(ctx, s.pass(done))
}

// outside commits, runs a statement outside any transaction, and opens a new transaction. Meanwhile the job's
// settings apply to the whole session. The statement blocks nobody while it waits, so it has no timeout.
func (s *stepper) outside(ctx context.Context, statement, pid string) error {
	pipeliner, pipelines := s.Conn.(wire.Pipeliner)
	keepsSession := pipelines || strconv.FormatUint(uint64(s.Conn.PID(ctx)), 10) == pid
	// A pooler may give the statement to another process, and this one to another client.
	enter, leave := []string{s.Table.update(s.job, "true", "pid = NULL")}, "SELECT"
	if keepsSession {
		enter, leave = s.sessionSQL()
	}
	rows, err := s.ask(ctx, enter...)
	if err != nil {
		return err
	}
	if len(rows) > 0 && len(rows[0]) > 0 {
		leave = strings.Replace(leave, "$1", quoteText(rows[0][0]), 1)
	}

	const reopen = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"
	var refused error
	if pipelines {
		refused, err = pipeliner.RunBare(ctx, statement, reopen, wire.Listener{})
	} else if err = s.exec(ctx, "COMMIT"); err == nil {
		refused = s.Conn.Run(ctx, []wire.Statement{{SQL: statement}}, wire.Listener{})
		leave = reopen + "; " + leave
	}
	cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	if err == nil {
		err = s.exec(cleanUp, leave, "COMMIT", begin(s.turn.For))
	}
	if err != nil {
		// The error must not wrap a refusal, or the connection would be used again.
		return fmt.Errorf("the connection was lost: %s", errors.Join(refused, err).Error())
	}
	if refusal, ok := errors.AsType[*wire.Refusal](refused); ok && !keepsSession && ctx.Err() == nil &&
		slices.Contains([]string{queryCanceled, lockNotAvailable, noPrivilege}, refusal.Report.Code) {
		// Another attempt would meet the same timeout.
		refusal.Report.Code = ""
		refusal.Report.Advice = "behind a pooler, this client cannot set aside the role's timeouts, " +
			"or take on another role, for a statement outside a transaction: " +
			"connect directly, or use pgx with no wrapper"
	}
	return refused
}

// sessionSQL returns the statements that give the session the job's settings, and the one that takes them
// back. The former give the values that they replaced, which stand for $1 in the latter.
func (s *stepper) sessionSQL() (enter []string, leave string) {
	wanted := map[string]string{
		"statement_timeout": "0", "lock_timeout": "0", "transaction_timeout": "0", "client_encoding": "UTF8",
		"standard_conforming_strings": "on", "default_transaction_read_only": "off",
		"idle_in_transaction_session_timeout": millis(s.turn.For), "client_connection_check_interval": "200",
		"idle_session_timeout": millis(s.turn.For / 2),
	}
	maps.Copy(wanted, s.Settings)
	set := `SELECT jsonb_object_agg(key, was)::text FROM (
  SELECT key, was, set_config(key, value, false) FROM (
    SELECT key, value, current_setting(key, true) AS was FROM jsonb_each_text(` + quoteText(toJSON(wanted)) + `)
    WHERE current_setting(key, true) <> value AND (key NOT LIKE 'client_connection%' OR strpos(version(), 'linux') > 0)
    ORDER BY key = 'role' OFFSET 0) differing OFFSET 0) changed (key, was, now) WHERE now IS NOT NULL`
	// Each is reset first, so that one which was never set goes on following the server's configuration.
	leave = `SELECT set_config(key, nullif(value, set_config(key, NULL, false)), false) FROM (
  SELECT * FROM jsonb_each_text(nullif($1, '')::jsonb) ORDER BY key <> 'role' OFFSET 0) kept`
	// The commit gets pawl's local values out of the way, so that the caller's own are read.
	return []string{"COMMIT AND CHAIN", set}, leave
}

// nameNull rewrites the error of the check that stands in for NOT NULL, so that it
// names a row that has a null.
func (s *stepper) nameNull(ctx context.Context, required []string, report *driver.StatementError) {
	for _, name := range required {
		column := dialect.QuoteName(name)
		var rows driver.Rows
		err := s.transact(ctx, s.turn.For, func() (err error) {
			const keySQL = `SELECT string_agg(quote_ident(attname), ', ' ORDER BY n) FROM pg_catalog.pg_index,
  unnest(indkey) WITH ORDINALITY k (number, n), pg_catalog.pg_attribute
  WHERE indisprimary AND (attrelid, attnum) = (indrelid, number) AND indrelid = `
			if rows, err = s.ask(ctx, s.adopt(), keySQL+quoteText(s.OIDs[0])); err != nil {
				return err
			}
			key := cmp.Or(rows[0][0], "ctid")
			rows, err = s.ask(ctx, fmt.Sprintf(
				"SELECT %s, ROW(%s)::text FROM %s WHERE %s IS NOT DISTINCT FROM NULL LIMIT 1",
				quoteText(key), key, s.job.Tables[0], column))
			if err != nil {
				return err
			}
			return s.commit(ctx)
		})
		if err == nil && len(rows) > 0 {
			report.Code = "23502"
			report.Message = fmt.Sprintf("column %s of %s contains null values", column, s.job.Tables[0])
			report.Advice = fmt.Sprintf("one is in the row with (%s)=%s", rows[0][0], rows[0][1])
			return
		}
	}
}
