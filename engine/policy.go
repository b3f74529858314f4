package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
)

// Policy is a style of migrating: it decides, and the engine acts. Its methods
// may be called concurrently, and more than once in a run.
type Policy interface {
	// Ledger describes the version tables and the lock. The engine fills in the
	// schema.
	Ledger() driver.Ledger

	// Version returns the version that a state records, or 0 if it records none.
	Version(state driver.State) int64

	// Admit is the gate. It returns nil if this build can run on the state, and
	// otherwise an error that wraps [ErrSchemaMissing], [ErrSchemaBehind] or
	// [ErrSchemaTooNew]. See [Admit].
	Admit(state driver.State) error

	// Decide returns the work that brings the database up to this build.
	Decide(ctx context.Context, view View) (Work, error)

	// Describe returns a status with Build, Migrations and Notes filled in. The engine fills in the rest.
	Describe(ctx context.Context, view View) (Status, error)
}

// Assumer is a [Policy] that can plan without a database.
type Assumer interface {
	// Assume returns the state of a database that this build's files have
	// brought to a version. Version 0 is an empty database.
	Assume(version int64) (driver.State, error)
}

// Preloader is a [Policy] with files to read, which it can do while Migrate
// waits for the database's first answer, and alongside the first decision.
type Preloader interface {
	// Preload reads the files that Decide would otherwise have to read, until it is done or ctx ends.
	Preload(ctx context.Context)
}

// Decision turns a view of the database into work. A run calls it first with no lock and,
// if that gives work, again under the lock. Only the work from the second call is applied.
//
// If it returns an error that wraps [driver.ErrBusy], as an Inspector does, the
// engine releases the lock, waits a moment, and starts again.
type Decision func(ctx context.Context, view View) (Work, error)

// View is the database as a policy sees it.
type View struct {
	driver.State

	// Each of these is nil if the driver has no such capability, or the state is assumed.
	Querier     driver.Querier
	Inspector   driver.Inspector
	TableLister driver.TableLister

	// OtherLocks are the keys that are locked along with the ledger's own. See [Again].
	OtherLocks []int64

	// Provisional is set when any work will be decided again under the lock. A
	// policy can then leave out queries that only refine the work.
	Provisional bool

	// named is set if the records have their names. assumed is set if they come from [Assumer], not a database.
	named, assumed bool

	// worker is nil if the driver does no background work, and ledger has the schema that was found.
	worker driver.Worker
	ledger driver.Ledger
}

// Work is what a policy wants a run to do. With no units there is nothing to do. For the
// background work that a run may leave, see [WorkResult].
type Work struct {
	Units []Unit

	// Summary says what will change, one line for each change, for a person to confirm.
	Summary []string

	// Notes are what an operator should know, such as that older builds will be
	// shut out. They are logged, and open a plan.
	Notes []string

	// Again, if it is set, asks for another decision once the units have committed. There
	// may be no units. The last unit must not end in the middle of a file.
	Again *Again
}

// Unit is work that commits as a whole.
type Unit struct {
	driver.Unit

	// Version is the version that the database is at once the unit has committed.
	Version int64

	// Separable is how many of the unit's first steps may be followed by an early commit. The
	// engine commits early when a later step needs the background work that those steps leave.
	// The changes up to the version of the last step committed are committed with it.
	Separable int

	// OnFailure is recorded if the database refuses the unit. It lets a policy
	// tell a bare statement that failed from one that was interrupted.
	OnFailure []driver.Change

	// OnPartial is recorded in place of OnFailure if the unit could not be wholly undone.
	OnPartial []driver.Change

	// Advise returns advice for a statement of the unit that the database refused, or ""
	// to keep the driver's advice. If it is nil, the engine gives the advice that suits a
	// policy which runs every statement in a transaction.
	Advise func(refused *driver.StatementError) string
}

func (w Work) driverUnits() []driver.Unit {
	units := make([]driver.Unit, len(w.Units))
	for i, unit := range w.Units {
		units[i] = unit.Unit
	}
	return units
}

func (w Work) minBuild() (highest int64) {
	for _, unit := range w.Units {
		for _, change := range unit.Changes {
			highest = max(highest, change.Record.MinBuild)
		}
	}
	return highest
}

const nextStep = "start a build that migrates, or run pawl up, first"

// Admit is the usual gate, for a database and a build that each have one
// version. A newer database passes unless its minBuild is above the build.
func Admit(database, build, minBuild int64) error {
	switch {
	case minBuild > build:
		return fmt.Errorf("%w: it is at version %d and admits builds from version %d, "+
			"and this build is version %d: deploy a newer build",
			ErrSchemaTooNew, database, minBuild, build)
	case database >= build:
		return nil
	case database == 0:
		return fmt.Errorf("%w: no version is recorded, and this build needs version %d: %s",
			ErrSchemaMissing, build, nextStep)
	}
	return fmt.Errorf("%w: it is at version %d, and this build needs version %d: %s",
		ErrSchemaBehind, database, build, nextStep)
}

// AdmitState is [Admit] for the version that a state records. Version tables that
// exist and have no rows are behind, not missing.
func AdmitState(state driver.State, database, build int64) error {
	err := Admit(database, build, MinBuild(state))
	absent := func(table driver.TableState) bool { return !table.Exists }
	if errors.Is(err, ErrSchemaMissing) && !slices.ContainsFunc(state.Tables, absent) {
		return fmt.Errorf("%w: it is at version 0, and this build needs version %d: %s", ErrSchemaBehind, build, nextStep)
	}
	return err
}

// MinBuild returns the highest min-build that any record of the state declares.
func MinBuild(state driver.State) int64 {
	var highest int64
	for _, table := range state.Tables {
		for i := range table.Records {
			highest = max(highest, table.Records[i].MinBuild)
		}
	}
	return highest
}
