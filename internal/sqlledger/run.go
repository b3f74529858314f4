package sqlledger

import (
	"context"
	"errors"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Forever is a wait that only the context ends.
const Forever = time.Duration(1<<63 - 1)

// Poll calls try until it no longer returns [driver.ErrBusy], or wait has passed.
func Poll(ctx context.Context, wait time.Duration, try func() error) error {
	start := time.Now()
	for pause := 250 * time.Microsecond; ; pause = min(2*pause, 8*time.Millisecond) {
		err := try()
		if !errors.Is(err, driver.ErrBusy) || time.Since(start) >= wait {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// EachStep runs the steps of the unit at an index, and tells the attempt's
// listeners of them.
func EachStep(attempt driver.Attempt, index int, unit driver.Unit, run func(driver.Step) error) error {
	for i, step := range unit.Steps {
		if attempt.Started != nil {
			attempt.Started(index, i)
		}
		if err := run(step); err != nil {
			return err
		}
		if attempt.Finished != nil {
			attempt.Finished(index, i)
		}
	}
	return nil
}

// EachStatement runs a step's statements. A step with a Func has none.
func EachStatement(step driver.Step, run func(sqltext.Statement) error) error {
	if step.Statements == nil {
		return nil
	}
	for statement, err := range step.Statements {
		if err == nil {
			err = run(statement)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Statements returns all of a step's statements.
func Statements(step driver.Step) (statements []sqltext.Statement, err error) {
	err = EachStatement(step, func(statement sqltext.Statement) error {
		statements = append(statements, statement)
		return nil
	})
	return statements, err
}

// EndsFile reports whether a file's settings end with this step. A policy's own
// step may stand between two parts of a file that is still open.
func EndsFile(step driver.Step, open bool) bool {
	return !step.Continued && (step.Name != "" || !open)
}

// Own describes work of pawl's own, for a [driver.StatementError].
func Own(doing string) sqltext.Statement { return sqltext.Statement{File: doing} }
