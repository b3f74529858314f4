package stepwise

import (
	"context"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/numbered"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Describe lists the numbered migrations and then the repeatable files, which
// have version 0.
func (p *policy) Describe(ctx context.Context, view engine.View) (engine.Status, error) {
	h := historyOf(view.State)
	audit, err := engine.NewAudit(view, p.numbered)
	if err != nil {
		return engine.Status{}, err
	}
	states, notes := audit.Findings()
	status := engine.Status{Build: p.build(), Notes: notes}
	due, err := p.dueRepeatables(h, false)
	if err != nil {
		return status, err
	}
	for _, m := range append(due, p.pending(h, p.build())...) {
		states[m.Version] = engine.Pending
		if m.Kind != layout.Repeatable && m.Version < h.version() && h.find(m.Version) == nil && !p.outOfOrder {
			status.Notes = append(status.Notes,
				fmt.Sprintf("%s is out of order: the database is already at version %d.", m.label(), h.version()))
		}
	}
	for _, record := range h.numbered() {
		if record.Note != "" {
			states[record.Version] = engine.Interrupted
			status.Notes = append(status.Notes, p.describeUnfinished(record))
		}
	}

	status.Migrations = numbered.ListStates(p.numbered, h.numbered(), states)
	for _, entry := range numbered.ListStates(p.repeatable, h.repeatable(), states) {
		entry.Repeatable = true
		status.Migrations = append(status.Migrations, entry)
	}
	if other := (&planner{policy: p, view: view, history: h}).describeOther(ctx); other != "" {
		status.Notes = append(status.Notes, other)
	}
	return status, nil
}

func (p *policy) describeUnfinished(record driver.Record) string {
	note, err := readProgress(record)
	if err != nil {
		return err.Error()
	}
	file, verb := p.fileOf(record.Version, note.direction()), "up"
	if note.Down {
		verb = "down"
	}
	if note.Running != nil && note.Running.Partial {
		return note.Running.describe(file) + " failed, and some of its work may have been committed."
	} else if note.Running != nil {
		return fmt.Sprintf("%s is running, or was interrupted.", note.Running.describe(file))
	}
	return fmt.Sprintf("%s is unfinished: it has run up to statement %d, and pawl %s goes on with the rest.",
		file, note.Done, verb)
}

// fileOf names the file that holds one direction of a version.
func (p *policy) fileOf(version int64, dir direction) string {
	switch m := p.find(version); {
	case m == nil:
		return fmt.Sprintf("migration %d", version)
	case dir == down && m.DownFile != "":
		return m.DownFile
	default:
		return m.label()
	}
}
