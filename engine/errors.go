package engine

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

var (
	// ErrSchemaMissing means that the database has no version table.
	ErrSchemaMissing = errors.New("the schema is missing")

	// ErrSchemaBehind means that the database lacks something that this build needs.
	ErrSchemaBehind = errors.New("the schema is behind")

	// ErrSchemaTooNew means that a migration in the database has shut this build
	// out with "-- pawl:min-build", or that the build refuses any newer database.
	ErrSchemaTooNew = errors.New("the schema is too new")

	// ErrChecksumMismatch means that a file has changed since it was applied.
	ErrChecksumMismatch = errors.New("an applied migration has changed")

	// ErrLockTimeout means that the lock budget ran out. See [LockTimeoutError].
	ErrLockTimeout = errors.New("the lock budget ran out")

	// ErrNoConnection means that the driver could not get a connection, so
	// nothing was read or changed.
	ErrNoConnection = errors.New("cannot connect")

	// ErrOutcomeUnknown means that the connection was lost during a run, and the
	// database could not be asked whether the work had committed.
	ErrOutcomeUnknown = errors.New("it is not known whether the work committed")

	// ErrNoMigrations means that a directory has no migration files yet.
	ErrNoMigrations = errors.New("no migrations")

	// ErrDeclined means that a [Confirm] said no.
	ErrDeclined = errors.New("not confirmed, so nothing was changed")
)

// RunError is a run that failed after it began to apply work. It says where the
// database stands. It wraps the cause, which for a refused statement is a
// [*driver.StatementError].
type RunError struct {
	// Version is the version that the database is now at. It means nothing if Unknown is set.
	Version int64

	// Unchanged is set if none of the work remains in the database.
	Unchanged bool

	// Unknown is set if the database could not be asked. The error then also
	// matches [ErrOutcomeUnknown].
	Unknown bool

	Err error
}

// Outcome says in words where the database stands.
func (e *RunError) Outcome() string {
	switch {
	case e.Unknown:
		return ErrOutcomeUnknown.Error() + ": the next run, or pawl status, will tell"
	case e.Unchanged && e.Version == 0:
		return "the database is unchanged"
	case e.Unchanged:
		return fmt.Sprintf("the database is unchanged, at version %d", e.Version)
	}
	return fmt.Sprintf("the database is at version %d", e.Version)
}

func (e *RunError) Error() string { return e.Err.Error() + "; " + e.Outcome() }

func (e *RunError) Unwrap() error { return e.Err }

// Is makes the error match [ErrOutcomeUnknown] if Unknown is set.
func (e *RunError) Is(target error) bool { return e.Unknown && target == ErrOutcomeUnknown }

// LockTimeoutError is a statement that did not get its table locks within the
// lock budget. It matches [ErrLockTimeout].
type LockTimeoutError struct {
	Statement *driver.StatementError

	// Blockers is empty if the driver could not tell.
	Blockers []driver.Session
	Attempts int
	Waited   time.Duration
}

func (e *LockTimeoutError) Error() string {
	return fmt.Sprintf("%v after %v, at attempt %d: %s; end those transactions or choose a quieter time, and run again",
		ErrLockTimeout, e.Waited.Round(time.Millisecond), e.Attempts, describeWait(e.Statement, e.Blockers))
}

func (e *LockTimeoutError) Unwrap() []error { return []error{ErrLockTimeout, e.Statement} }

func describeWait(contended *driver.StatementError, blockers []driver.Session) string {
	text := contended.Location()
	if _, _, line := contended.Where(); line != "" {
		text += fmt.Sprintf(" (%.80s)", strings.TrimSpace(line))
	}
	text += " waited for a lock"
	if contended.Table != "" {
		text += " on " + contended.Statement.Redact(contended.Table)
	}
	names := make([]string, len(blockers))
	for i, blocker := range blockers {
		if blocker.Table == contended.Table {
			blocker.Table = ""
		}
		names[i] = blocker.String()
	}
	if len(names) > 0 {
		text += " behind " + firstFew(names)
	}
	return text
}

func firstFew(items []string) string {
	const few = 5
	if len(items) <= few {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:few], ", "), len(items)-few)
}
