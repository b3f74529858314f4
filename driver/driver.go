package driver

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// Driver is a database that can be migrated. It is safe for concurrent use.
type Driver interface {
	// Backend describes the database without contacting it.
	Backend() Backend

	// Connect borrows one connection.
	Connect(ctx context.Context) (Conn, error)
}

// Backend tells a policy what it may ask of a driver.
type Backend struct {
	// Dialect is how the database's SQL is split and quoted.
	Dialect sqltext.Dialect

	// TransactionalDDL is whether a rollback undoes schema changes.
	TransactionalDDL bool

	// Bare is whether the driver can run a [Unit] that has Bare set.
	Bare bool

	// CopiesRows is whether the driver sends a statement's Rows. Only PostgreSQL's statements have any.
	CopiesRows bool

	// Tx is the type that the driver passes to a [Step]'s Func, such as
	// *sql.Tx. It is nil if the driver cannot run one.
	Tx reflect.Type

	// Classifier knows how the database's statements bear on a transaction. If
	// it is nil, a statement's own Kind is all that is known. See [Backend.Classify].
	Classifier Classifier

	// Marker is nil if the driver does no background work.
	Marker Marker

	// Inventory is nil if the driver cannot tell what a DROP has taken with it.
	Inventory Inventory

	// SessionSQL is an expression for use in a [Change]'s NoteSQL. It gives a short text, with no quote or
	// backslash, that stands for what the running file has left in its session so far. A policy stores that
	// text, and hands it back in a [Resumption]. SessionSQL is empty if the driver has no such expression.
	SessionSQL string
}

// Conn is a borrowed connection. One goroutine uses it at a time.
type Conn interface {
	// Read returns the state without taking the lock or writing anything. A
	// table that does not exist is part of the state. One that cannot be read
	// is an error, or [ErrBusy] if waiting will help.
	Read(ctx context.Context, ledger Ledger) (State, error)

	// Lock takes the lock, and returns the state as it is once the lock has
	// been granted. It returns [ErrBusy], holding nothing, if the lock stays
	// taken for request.Wait.
	Lock(ctx context.Context, ledger Ledger, request LockRequest) (State, error)

	// Apply commits the units in order, and returns how many it committed. It
	// follows an exclusive Lock, whose ledger the changes refer to. It creates or
	// widens a version table when a unit first changes it. Without
	// TransactionalDDL it does that before the unit, and can undo only changes to rows.
	//
	// The lock may end with the last commit, so a success is followed by Unlock.
	//
	// If the database refuses a statement, Apply undoes that unit, keeps the
	// lock, and returns a [*StatementError]; it may then be called again. After
	// any other error but [ErrMoved], the engine does not rely on the count, and
	// reads the state on a new connection.
	Apply(ctx context.Context, units []Unit, attempt Attempt) (committed int, err error)

	// Unlock undoes what is not committed and releases the lock, if it is held.
	Unlock(ctx context.Context) error

	// Close hands the connection back with no lock, transaction or setting on
	// it, or discards it. It never closes the caller's pool.
	Close(ctx context.Context) error
}

// LockMode says whom the lock keeps out.
type LockMode uint8

const (
	// Exclusive keeps everyone else out.
	Exclusive LockMode = iota

	// Shared waits for an exclusive holder, and needs no right to write.
	Shared

	// PreferExclusive is Exclusive, except that a driver that finds the lock
	// taken may wait in Shared mode and say so in [State]. The holder is
	// probably doing this very work, and shared waiters all wake at once.
	PreferExclusive
)

// LockRequest says how to take the lock.
type LockRequest struct {
	Mode LockMode

	// Wait is how long to queue. With zero, a driver only tries, and must leave
	// the database free of open transactions between tries.
	Wait time.Duration

	// IdleTimeout is how long the database should let a silent holder keep its
	// locks, where it can be told. Zero sets no limit.
	IdleTimeout time.Duration
}

var (
	// ErrBusy means that somebody else holds a lock, and the call may be repeated.
	ErrBusy = errors.New("the lock is taken")

	// ErrSessionLost means that a file cannot go on where an earlier run stopped,
	// since something that it had made ended with that run's session.
	ErrSessionLost = errors.New("the file's session has ended")

	// ErrMoved means that another process may have changed the version table between two units, which
	// can happen with a driver whose lock ends with each commit. The engine starts over.
	ErrMoved = errors.New("another process migrated the database meanwhile")
)
