package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/sqltext"
)

// runFunc runs a Go migration. Each of its statements gets the same checks as a file's statements.
func (c *conn) runFunc(ctx context.Context, step driver.Step) error {
	if !c.inTransaction {
		return errors.New("a function needs a transaction, so its unit cannot be bare")
	}
	// Once fatal is set nothing more runs, though the function may overlook the error.
	var fatal error
	intercept := func(ctx context.Context, query string, divisible bool) (string, error) {
		script, err := dialect.Parse(step.Name, query)
		if err != nil {
			return "", err
		}
		for i, statement := range script.Statements {
			if fatal == nil {
				fatal = cmp.Or(c.checkStillInTransaction(ctx), c.checkTripwires(ctx), refuseInFunc(statement))
			}
			if fatal == nil && !divisible && i > 0 && c.keys.checked {
				fatal = errors.New("where a table is dropped, pass a statement that has arguments in a call of its own")
			}
			if fatal == nil {
				fatal = c.prepareFor(ctx, step, statement)
			}
			switch {
			case fatal != nil:
				return "", fatal
			case !divisible:
			case i == len(script.Statements)-1:
				return statement.SQL, nil
			default:
				if err := c.execute(ctx, statement); err != nil {
					return "", err
				}
			}
		}
		return query, nil
	}
	err := sqltx.LendIntercepted(ctx, &c.sql, intercept, func(tx *sql.Tx) error { return step.Func(ctx, tx) })
	return cmp.Or(fatal, c.checkTripwires(ctx), err, c.checkStillInTransaction(ctx))
}

func refuseInFunc(statement sqltext.Statement) error {
	if statement.StartsWith(dialect, "commit", "end", "rollback") && !usesSavepoint(statement) {
		return sqltx.ErrNotYours
	}
	return nil
}

// checkStillInTransaction returns an error if the transaction has ended, as it does after OR
// ROLLBACK. It tries a BEGIN, which SQLite refuses while a transaction is open.
func (c *conn) checkStillInTransaction(ctx context.Context) error {
	err := c.exec(ctx, 0, "BEGIN")
	if says(err, "within a transaction") {
		return nil
	}
	return cmp.Or(err, errors.New("the transaction ended inside the function, which must return its errors"))
}
