package stepwise

import (
	"context"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// planner makes one decision: it turns a view of the database into work.
type planner struct {
	*policy
	view engine.View
	work engine.Work

	// history is the view's, with what another tool has added.
	history history

	// version is the database's after the work so far.
	version int64

	// other is the adopted table, if there is one.
	other *otherTable

	// inParts has the paths of the files that commit in parts.
	inParts        map[string]bool
	invalidIndexes *bool

	// sending is the file in parts that the driver last asked for.
	sending struct {
		file       *held
		statements []sqltext.Statement
	}

	// pause is the number of units after which the run is decided again, or 0.
	// See [passage.stepOutOfOtherLock].
	pause    int
	canPause bool
}

// verb is one of the things that a planner can be asked for.
type verb func(p *planner, ctx context.Context) error

func (p *planner) add(unit driver.Unit) {
	p.work.Units = append(p.work.Units, engine.Unit{Unit: unit, Version: p.version})
}

func (p *planner) note(format string, args ...any) {
	p.work.Notes = append(p.work.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) summarise(format string, args ...any) {
	p.work.Summary = append(p.work.Summary, fmt.Sprintf(format, args...))
}

// deferred stands in for work that will be decided again under the lock. Until
// then a statement that seems interrupted may just be running in another process.
func (p *planner) deferred() bool {
	if p.view.Provisional {
		p.add(driver.Unit{})
	}
	return p.view.Provisional
}

func (p *planner) section(m *migration, dir direction) (*section, error) {
	return p.read(m, dir, p.other != nil && p.other.tool == tern)
}

// ownStep is SQL of pawl's own, or nothing if there is none.
func ownStep(statements ...sqltext.Statement) []driver.Step {
	if len(statements) == 0 {
		return nil
	}
	return []driver.Step{{Statements: driver.Statements(statements...)}}
}
