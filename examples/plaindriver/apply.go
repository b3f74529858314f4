package plaindriver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// The SQLSTATEs that the driver acts on.
const (
	undefinedTable   = "42P01"
	lockNotAvailable = "55P03"
	deadlockDetected = "40P01"

	// These start the codes with which the server ends a session.
	connectionException = "08"
	serverShutdown      = "57P"
)

func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (committed int, err error) {
	for i, unit := range units {
		if err := c.applyUnit(ctx, i, unit, attempt); err != nil {
			return i, err
		}
	}
	return len(units), nil
}

func (c *conn) applyUnit(ctx context.Context, index int, unit driver.Unit, attempt driver.Attempt) error {
	// If ctx ended the transaction, database/sql would close the connection in the
	// background, and a call made during that would panic. Each statement still has ctx.
	tx, err := c.sql.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	// A file's session starts clean, and ends with its last step.
	schema := dialect.QuoteName(schemaOf(c.ledger))
	limit := fmt.Sprintf("SET LOCAL lock_timeout = %d", max(1, attempt.LockWait.Milliseconds()))
	reset := own("reset the session", "RESET ALL; RESET ROLE; DISCARD TEMP; SET search_path = "+schema+"; "+limit)
	start, inFile := reset, c.inFile
	if inFile {
		start = own("limit the wait for locks", limit)
	}
	if err := exec(ctx, tx, start); err != nil {
		return err
	}
	if c.ledger.Schema != "" {
		if err := exec(ctx, tx, own("create the schema", "CREATE SCHEMA IF NOT EXISTS "+schema)); err != nil {
			return err
		}
	}

	for i, step := range unit.Steps {
		if attempt.Started != nil {
			attempt.Started(index, i)
		}
		if step.Resumes != nil && !step.Resumes.Accepted {
			// This driver cannot tell what an earlier run left in its session, so a person must
			// decide how to go on.
			return &driver.StatementError{
				Statement: own(step.Name, ""), Message: driver.ErrSessionLost.Error(), Err: driver.ErrSessionLost,
			}
		}
		for statement, err := range step.Statements {
			if err != nil {
				return err
			}
			if err := exec(ctx, tx, statement); err != nil {
				return err
			}
		}
		if step.Name != "" {
			inFile = step.Continued
		}
		if !inFile {
			if err := exec(ctx, tx, reset); err != nil {
				return err
			}
		}
		if attempt.Finished != nil {
			attempt.Finished(index, i)
		}
	}

	for _, change := range unit.Changes {
		table := tableOf(c.ledger, change.Table)
		if err := exec(ctx, tx, own("record the version", table.create()+"; "+table.write(change))); err != nil {
			return err
		}
	}
	if err := tx.Commit(); err != nil {
		return refusal(ctx, own("commit", "COMMIT"), err)
	}
	c.inFile = inFile
	return nil
}

// own returns one of the driver's own statements. Its errors say what it was doing, in
// place of a file name.
func own(doing, text string) sqltext.Statement { return sqltext.Statement{File: doing, SQL: text} }

func exec(ctx context.Context, tx *sql.Tx, statement sqltext.Statement) error {
	_, err := tx.ExecContext(ctx, statement.SQL)
	return refusal(ctx, statement, err)
}

// refusal tells apart two kinds of failure. If the server refused the statement, the
// session and its lock live on. After any other failure, the engine checks for itself
// what was committed.
func refusal(ctx context.Context, statement sqltext.Statement, err error) error {
	code := sqlState(err)
	isConnectionFault := strings.HasPrefix(code, connectionException) || strings.HasPrefix(code, serverShutdown)
	if code == "" || isConnectionFault || ctx.Err() != nil {
		return err
	}
	return &driver.StatementError{
		Statement: statement,
		Code:      code,
		Message:   err.Error(),
		Contended: code == lockNotAvailable || code == deadlockDetected,
		Err:       err,
	}
}

// serverError is what the errors of pgx and lib/pq have in common.
type serverError interface {
	error
	SQLState() string
}

func sqlState(err error) string {
	if refused, ok := errors.AsType[serverError](err); ok {
		return refused.SQLState()
	}
	return ""
}
