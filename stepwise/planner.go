package stepwise

import (
	"context"
	"fmt"
	"iter"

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

	// reread is the last section that was too large to keep, and was read again.
	reread *section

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

// loader reads a large file again once, however many parts it has.
func (p *planner) loader(m *migration, dir direction, s *section) engine.Loader {
	path := s.File
	load := p.files.Keep(s.Statements, func() ([]sqltext.Statement, error) {
		again, err := p.section(m, dir)
		if again == nil {
			return nil, err
		}
		p.reread = again
		return again.Statements, err
	})
	return func() ([]sqltext.Statement, error) {
		if p.reread != nil && p.reread.File == path {
			return p.reread.Statements, nil
		}
		p.reread = nil
		statements, err := load()
		if err != nil {
			p.reread = nil
		}
		return statements, err
	}
}

// partOf yields the settings and then a part. Where clean says so, a
// statement is preceded by the clean-up of its index.
func partOf(load engine.Loader, settings []sqltext.Statement, pt part, clean func(sqltext.Statement) bool) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		all, err := load()
		if err != nil {
			yield(sqltext.Statement{}, err)
			return
		}
		for _, list := range [][]sqltext.Statement{settings, all[pt.first:pt.end]} {
			for _, s := range list {
				if clean != nil && clean(s) && !yield(indexWorkOf(s).cleanUp(s), nil) {
					return
				}
				if isSent(s) && !yield(s, nil) {
					return
				}
			}
		}
	}
}

// ownStep is SQL of pawl's own, or nothing if there is none.
func ownStep(statements ...sqltext.Statement) []driver.Step {
	if len(statements) == 0 {
		return nil
	}
	return []driver.Step{{Statements: driver.Statements(statements...)}}
}
