package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// prepareForBare makes sure that the lock can be held with no transaction open.
//
// A session's lock does that, provided that the session stays the same. It does
// on a direct connection, and behind a pooler if the client can pipeline.
// Otherwise this connection keeps its transaction and its lock, and a second
// one does the work.
func (c *conn) prepareForBare(ctx context.Context, units []driver.Unit) error {
	const secondConnectionWait = 5 * time.Second

	if _, pipelines := c.wire.(wire.Pipeliner); pipelines || c.holder != nil || c.sessionLock {
		return nil
	}
	// lib/pq keeps the process number to itself, but sends DateStyle at login,
	// which a pooler does not pass on in that form.
	direct, err := c.rows(ctx, fmt.Sprintf(
		"SELECT pg_backend_pid()::int8 = %d OR EXISTS (SELECT FROM pg_settings WHERE name = 'DateStyle' AND source = 'client')", c.wire.PID(ctx)))
	if err != nil || direct[0][0][0] == "t" {
		return err
	}

	const advice = "connect directly for this migration, or use pgx with no wrapper"
	if needsSession(units) || c.tables.pinned {
		return refusedByPawl("a statement that runs outside a transaction needs a schema or a setting, which this client cannot keep behind a pooler: " + advice)
	}
	waitCtx, cancel := context.WithTimeout(ctx, secondConnectionWait)
	defer cancel()
	worker, err := c.client.Acquire(waitCtx)
	if err != nil {
		return refusedByPawl(fmt.Sprintf("behind a pooler, this client needs a second connection to run a statement outside a transaction (%v): allow two, or %s", err, advice))
	}
	err = c.send(ctx, []string{backToSavepoint}, wire.Sink{})
	c.holder, c.wire = hold(ctx, c.wire, c.session.idleTimeout), worker
	if err != nil {
		return err
	}
	return c.send(ctx, []string{wire.Join(append([]string{begin}, c.reopen()...))}, wire.Sink{})
}

func refusedByPawl(reason string) error {
	return &driver.StatementError{Message: reason, Err: errors.ErrUnsupported}
}

func needsSession(units []driver.Unit) bool {
	for _, unit := range units {
		if !unit.Bare {
			continue
		}
		for statement := range statementsOf(unit) {
			if statement.Kind == sqltext.Setting && !slices.Equal(statement.Settings(), []string{"lock_timeout"}) {
				return true
			}
		}
	}
	return false
}

func (a *application) runBare(step driver.Step) error {
	var settings []sqltext.Statement
	for statement, err := range step.Statements {
		if err == nil {
			err = checkSettings(statement, statement.Settings())
		}
		switch {
		case err != nil:
			return &driver.StatementError{Statement: statement, Message: err.Error(), Err: err}
		case statement.HasPrefix(dialect, "discard"):
			return &driver.StatementError{Statement: statement, Err: errors.ErrUnsupported, Message: "this would drop pawl's lock and the client's prepared statements: remove it"}
		case statement.HasPrefix(dialect, "reset", "all"):
			settings = nil
		case statement.Kind == sqltext.Setting:
			settings = append(settings, statement)
		default:
			if err := a.runAlone(passingTimeouts(statement), settings); err != nil {
				return err
			}
		}
	}
	return nil
}

// runAlone commits what is open, runs one statement, and opens a transaction again.
func (a *application) runAlone(statement sqltext.Statement, settings []sqltext.Statement) error {
	c := a.conn
	resume := []string{begin}
	if err := a.flush(); err != nil {
		return err
	}
	if c.holder == nil {
		restore, err := a.setSession(statement, settings)
		if err != nil {
			return err
		}
		// A setting that was put back and not committed would come back on a rollback.
		resume = append(resume, restore, "COMMIT AND CHAIN")
	}

	refused, err := c.sendBare(a.ctx, statement.SQL, wire.Join(append(resume, c.reopen()...)))
	if err != nil {
		c.broken = true
		return err
	}
	if report := c.wire.Decode(refused); report != nil {
		return &failure{piece{statement, a.unit, a.step}, &wire.Refusal{Report: report}}
	}
	return refused
}

// setSession gives the session the settings that a transaction would have had,
// and returns the statement that puts the caller's back.
func (a *application) setSession(statement sqltext.Statement, settings []sqltext.Statement) (restore string, err error) {
	c := a.conn
	wait := setting{name: "lock_timeout", value: "'" + millis(a.attempt.LockWait) + "'"}
	if isConcurrent(statement) {
		wait.value = "'0'"
	} else if exempt := callsCatchAll(statement); exempt != "" {
		wait.value = "CASE WHEN " + exempt + " THEN '0' ELSE " + wait.value + " END"
	}
	imposed := []setting{wait}
	for _, s := range c.session.imposed {
		switch s.name {
		case "lock_timeout", "statement_timeout", "transaction_timeout":
		case "idle_in_transaction_session_timeout":
			imposed = append(imposed, setting{name: "idle_session_timeout", value: s.value})
		default:
			imposed = append(imposed, s)
		}
	}

	var names []string
	for _, s := range settings {
		names = append(names, s.Settings()...)
	}
	if slices.ContainsFunc(names, isWho) {
		names = append(slices.Clip(whoSettings), slices.DeleteFunc(names, isWho)...)
	}
	for _, s := range imposed {
		names = append(names, s.name)
	}
	answers, err := c.rows(a.ctx, "SELECT "+each(names, marked))
	if err != nil {
		return "", err
	}
	callers := make([]setting, len(names))
	for i, name := range names {
		callers[i] = setting{name: name, value: "NULL"}
		if value, overridden := c.session.callers[name]; overridden {
			callers[i].value = quoteText(value)
		} else if found := answers[0][0][i]; found != "" {
			callers[i].value = quoteText(found[1:])
		}
	}

	a.call(statement.File, setAll(imposed, sessionWide))
	for _, s := range settings {
		a.add(s)
	}
	a.call(statement.File, setAll(append([]setting{wait}, textAsWritten...), sessionWide))
	return "SELECT " + setAll(callers, sessionWide), a.flush()
}

func (c *conn) sendBare(ctx context.Context, statement, resume string) (statementErr, otherErr error) {
	if pipeliner, ok := c.wire.(wire.Pipeliner); ok {
		return pipeliner.SendBare(ctx, statement, resume)
	}
	if err := c.send(ctx, []string{"COMMIT"}, wire.Sink{}); err != nil {
		return nil, err
	}
	if statementErr = c.send(ctx, []string{statement}, wire.Sink{}); c.broken {
		return nil, statementErr
	}
	return statementErr, c.cleanUp(ctx, resume)
}

// marked tells a setting that is empty from one that does not exist.
func marked(name string) string { return "'=' || " + currentValue(name) }
