package stepwise

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise/internal/foreign"
)

// planner makes one decision: it turns a view of the database into work.
type planner struct {
	*policy
	view engine.View
	work engine.Work

	// history is the view's history, with the migrations that another tool has applied.
	history history

	// version is the database's version after the work that is planned so far.
	version int64

	// other is the adopted table, if there is one.
	other *foreign.Table

	// withFirstCommit are changes that wait for the next unit.
	withFirstCommit []driver.Change

	sending collected

	// pause is the number of units after which the run is decided again, or 0.
	// See [fileRun.stepOutOfOtherLock].
	pause    int
	canPause bool
}

// verb is one of the things that a planner can be asked for.
type verb func(p *planner, ctx context.Context) error

// errNeedsOtherLock ends a decision that cannot be made without the adopted tool's lock. That
// lock's keys depend on the database, so the first decision cannot know them.
var errNeedsOtherLock = errors.New("the other tool's lock is not held")

// decision returns the function that finds the work for a verb. canPause is false for a script.
func (p *policy) decision(plan verb, canPause bool) engine.Decision {
	return func(ctx context.Context, view engine.View) (engine.Work, error) {
		h := historyOf(view.State)
		planner := &planner{policy: p, view: view, history: h, version: h.version(), canPause: canPause}
		err := plan(planner, ctx)
		work := planner.work
		switch {
		case errors.Is(err, errNeedsOtherLock):
			return engine.Work{Again: &engine.Again{OtherLocks: planner.other.LockKeys()}}, nil
		case canPause && planner.pause > 0 && planner.pause < len(work.Units):
			work.Units, work.Again = work.Units[:planner.pause], &engine.Again{}
		}
		return work, err
	}
}

// upToVersion is the verb that stops after a version.
func upToVersion(version int64) verb {
	return func(p *planner, ctx context.Context) error { return p.up(ctx, version) }
}

func (p *planner) add(unit driver.Unit) { p.addUnit(engine.Unit{Unit: unit}) }

func (p *planner) addUnit(unit engine.Unit) {
	unit.Version, unit.Changes = p.version, append(p.withFirstCommit, unit.Changes...)
	p.work.Units, p.withFirstCommit = append(p.work.Units, unit), nil
}

func (p *planner) addToLastCommit(changes []driver.Change) {
	if len(changes) > 0 {
		last := &p.work.Units[len(p.work.Units)-1]
		last.Changes = append(last.Changes, changes...)
	}
}

func (p *planner) note(format string, args ...any) {
	p.work.Notes = append(p.work.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) summarise(format string, args ...any) {
	p.work.Summary = append(p.work.Summary, fmt.Sprintf(format, args...))
}

// deferred reports whether the real decision is left until the lock is held, and if so plans a
// stand-in for the work. Without the lock, a statement that seems interrupted may just be running
// in another process.
func (p *planner) deferred() bool {
	if p.view.Provisional {
		p.add(driver.Unit{})
	}
	return p.view.Provisional
}

// audit refuses a renumbered file, and an edit to any migration from a version on.
func (p *planner) audit(from int64) (*engine.Audit, error) {
	audit, err := engine.NewAudit(p.view, p.numbered)
	if err != nil {
		return nil, err
	}
	// If one version has dots, every version is written out to the same number of digits.
	const lowestWrittenOut = 1_000_000
	if highest := p.history.highest(); audit.Mistaken != nil && p.listed.Dotted != "" &&
		highest < p.build()/lowestWrittenOut {
		return nil, fmt.Errorf("%w: %s: Flyway's versions with dots can be ordered only if the directory had one when "+
			"the history began, and this one began with whole numbers: give the file a whole number, above %d",
			engine.ErrChecksumMismatch, p.src.Path(p.listed.Dotted), highest)
	}
	return audit, audit.Refusal(from)
}

func (p *planner) section(m *migration, dir direction) (*section, error) {
	return p.read(m, dir, p.other != nil && p.other.Tool == foreign.Tern)
}
