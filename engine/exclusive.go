package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/pawlmigrate/pawl/driver"
)

// Exclusive calls work in a transaction, under the migration lock and the lock
// budget, and commits if it returns nil. It records nothing. It is for what every
// replica does as it starts and only one may do at a time, such as creating the
// day's partitions.
//
// work is a func(ctx context.Context, tx Tx) error, where Tx is the driver's
// transaction type (pgx.Tx or *sql.Tx, say) or an interface that it implements.
// A method cannot have a type parameter, so that is checked here. work may be
// called again after a rollback, when it has had to wait too long for a table lock.
func (e *Engine) Exclusive(ctx context.Context, work any) error {
	call, err := txFunc(work, e.driver.Backend().Tx)
	if err != nil {
		return err
	}
	s, err := e.connect(ctx)
	if err != nil {
		return err
	}
	defer s.close(ctx)

	state, err := s.lock(ctx, driver.Exclusive)
	if err != nil {
		return err
	}
	result := Result{From: e.policy.Version(state), To: e.policy.Version(state)}
	unit := Unit{Unit: driver.Unit{Steps: []driver.Step{{Func: call}}}, Version: result.To}
	err = s.apply(ctx, state, Work{Units: []Unit{unit}}, &result)

	// The version table cannot show what became of work that records nothing.
	failed, began := errors.AsType[*RunError](err)
	if _, refused := errors.AsType[*driver.StatementError](err); began && !refused && !errors.Is(err, ErrLockTimeout) {
		return fmt.Errorf("%w; %w", failed.Err, ErrOutcomeUnknown)
	}
	return err
}

// txFunc checks that work is a function that can take a transaction of the type.
func txFunc(work any, tx reflect.Type) (func(context.Context, any) error, error) {
	if tx == nil {
		return nil, fmt.Errorf("this driver cannot run a function in a transaction: %w", errors.ErrUnsupported)
	}
	f := reflect.ValueOf(work)
	if f.Kind() != reflect.Func || f.IsNil() || f.Type().NumIn() != 2 || f.Type().NumOut() != 1 ||
		f.Type().In(0) != reflect.TypeFor[context.Context]() || !tx.AssignableTo(f.Type().In(1)) ||
		f.Type().Out(0) != reflect.TypeFor[error]() {
		return nil, fmt.Errorf("the work under the lock must be a func(context.Context, %v) error, and is %T", tx, work)
	}
	return func(ctx context.Context, tx any) error {
		err, _ := f.Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(tx)})[0].Interface().(error)
		return err
	}, nil
}
