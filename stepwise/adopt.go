package stepwise

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/stepwise/internal/foreign"
)

// origin is the note of the record that says which table the history was adopted from. If it names
// no tool, the history began with pawl.
type origin struct {
	Tool string `json:"tool,omitempty"`

	// Schema is empty if the adopted table is in the same schema as pawl's version table. A copy of the
	// database under another name then refers to its own table.
	Schema string `json:"schema,omitempty"`
	Table  string `json:"table,omitempty"`
}

func (o origin) record() driver.Record {
	return driver.Record{Version: originVersion, Name: "origin", Note: writeNote(o)}
}

// findOther returns the other tool's table, or nil. If pawl has no history, the table is yet to be
// adopted. An adopted table that has since been dropped gives nil. An adopted table that pawl does
// not keep up to date is read again only if asked is true.
func (p *planner) findOther(ctx context.Context, asked bool) (*foreign.Table, error) {
	record := p.history.find(originVersion)
	search := foreign.Search{View: p.view, Dialect: p.backend.Dialect, Directory: p.listed}
	switch {
	case p.view.TableLister == nil || p.view.Querier == nil:
		return nil, nil
	case len(p.history) == 0:
		return search.Discover(ctx, p.adoptedTable)
	case record == nil:
		return nil, nil
	}
	from, err := readNote[origin](*record)
	if err != nil || from.Tool == "" || !asked && !foreign.IsFollowed(from.Tool) {
		return nil, err
	}
	return search.Adopted(ctx, from.Tool, from.Schema, from.Table)
}

func (p *planner) originOf(table *foreign.Table) origin {
	if table.Schema == p.view.Schema {
		return origin{Tool: table.Tool.Name, Table: table.Name}
	}
	return origin{Tool: table.Tool.Name, Schema: table.Schema, Table: table.Name}
}

// followOther is called before any migration runs. It makes sure that pawl runs no migration that
// another tool has applied, whether before or after the adoption.
func (p *planner) followOther(ctx context.Context) (err error) {
	switch p.other, err = p.findOther(ctx, false); {
	case p.adoption && p.view.Querier != nil && p.view.TableLister == nil:
		return fmt.Errorf("adoption needs a driver that lists tables (a driver.TableLister): %w", errors.ErrUnsupported)
	case err != nil || p.other == nil:
		return err
	case len(p.history) > 0 || p.adoption:
		return p.takeOver(false)
	case p.other.IsEmpty():
		p.other = nil
		return nil
	}
	return p.notAdopted()
}

func (p *planner) notAdopted() error {
	return fmt.Errorf("%w: %v is at version %d, and pawl has no history of its own: "+
		"take it over with pawl adopt, or stepwise.WithAdoption",
		ErrOtherHistory, p.other, p.other.Highest)
}

func (p *planner) adopt(ctx context.Context) (err error) {
	if p.deferred() {
		return nil
	}
	switch p.other, err = p.findOther(ctx, true); {
	case err != nil:
		return err
	case p.other != nil:
		return p.takeOver(true)
	case len(p.history) > 0:
		return errors.New("pawl has a history of its own here, and follows no other tool's table: there is nothing to adopt")
	}
	return fmt.Errorf("there is no version table of %s here: "+
		"name the table to adopt if it is not the tool's default, or use pawl baseline", foreign.Names())
}

// takeOver brings pawl's history in line with the other table. It removes the versions that the
// other table lacks only if forget is true, since those migrations would then run again.
func (p *planner) takeOver(forget bool) error {
	other := p.other
	unfinished, _, _ := p.history.unfinished()
	markedByPawl := other.Dirty && other.HasOneVersion() && unfinished != nil && other.Highest == p.history.highest()
	switch {
	case markedByPawl && (p.canPause || p.holdsOtherLock()):
		// pawl has marked the table as dirty itself, and the other tool does nothing until the mark is gone.
		return nil
	case !p.holdsOtherLock():
		return errNeedsOtherLock
	case other.Dirty:
		return fmt.Errorf("%w: %v is dirty at version %d, so nobody knows how much of that migration ran: "+
			"finish or undo it by hand, record the result with %s, and run again",
			ErrOtherHistory, other, other.Highest, other.Tool.Repair)
	}
	var changes []driver.Change
	if len(p.history) == 0 {
		changes = append(changes, driver.Change{Action: driver.Insert, Record: p.originOf(other).record()})
		if other.Tool.IsFollowed() {
			p.summarise("adopt %v, and keep it up to date from now on", other)
		} else {
			p.summarise("adopt %v, and leave it as it is: %s must not run here again", other, other.Tool.Name)
		}
	}
	if !other.Tool.IsFollowed() {
		defer func() { p.other = nil }()
	} else if steps := other.Prepare(); steps != nil {
		p.add(driver.Unit{Steps: steps})
		p.summarise("run %s, without which the server would refuse to change its rows", other.PrepareSQL)
	}

	for _, record := range p.history.numbered() {
		switch {
		case other.Has(record.Version) || !isApplied(record) || !other.Tool.IsFollowed():
			continue
		case !forget:
			return fmt.Errorf("%w: pawl has applied version %d, and %v no longer has it: "+
				"if %s reverted it, run pawl adopt; if not, record it there again, or drop that table",
				ErrOtherHistory, record.Version, other, other.Tool.Name)
		}
		changes = append(changes, driver.Change{Action: driver.Delete, Record: record})
		p.summarise("forget %s, which %s has reverted", p.fileOf(record.Version, up), other.Tool.Name)
	}

	gained, err := p.gains()
	if err != nil {
		return err
	}
	for _, version := range gained {
		if err := other.CheckName(version); err != nil {
			return err
		}
		change := driver.Change{Action: driver.Insert, Record: driver.Record{Version: version}}
		if m := p.find(version); m != nil {
			if change, err = p.recordAsApplied(m); err != nil {
				return err
			}
		}
		changes = append(changes, change)
		p.summarise("record %s as applied by %s", p.fileOf(version, up), other.Tool.Name)
	}
	if len(gained) > 0 {
		p.note("The history up to version %[2]d is taken over from %[1]v.", other, gained[len(gained)-1])
	}
	p.commit(nil, changes)
	return nil
}

// gains returns the versions that the other tool has applied and pawl has not
// recorded as finished, in order.
func (p *planner) gains() ([]int64, error) {
	versions, baseline := p.other.Versions(), p.other.Baseline
	isUnknown := baseline != foreign.NoVersion && p.find(baseline) == nil && p.history.find(baseline) == nil
	if p.other.HasOneVersion() && isUnknown && baseline < p.build() {
		return nil, fmt.Errorf("%w: %v is at version %d, and %s has no such migration: "+
			"is it the right directory? If so, use pawl baseline",
			ErrOtherHistory, p.other, baseline, p.src.Path("."))
	}
	latest := slices.Max(append(versions, 0))
	if len(p.repeatable) > 0 {
		latest = max(latest, baseline) // Repeatable files do not run on a database that is ahead of the directory.
	}
	if !p.other.Tool.IsFollowed() && latest > p.build() {
		return nil, fmt.Errorf("%w: %v has version %s, which is later than any file in %s: %w",
			ErrOtherHistory, p.other, p.other.ID(latest), p.src.Path("."),
			advice.Of("adopt with the newest files; if that migration has none, as after a squash, add an empty "+
				"one under its name"))
	}
	// This table is not read again, so its baseline needs a record even if it has no file.
	if !p.other.Tool.IsFollowed() && baseline > 0 {
		versions = append(versions, baseline)
	}
	// A table that holds a single version does not show whether a lower file, added later, has run.
	for _, m := range p.upTo(baseline) {
		if m.Version >= p.history.highest() {
			versions = append(versions, m.Version)
		}
	}
	slices.Sort(versions)
	versions = slices.Compact(versions)
	return slices.DeleteFunc(versions, func(version int64) bool {
		record := p.history.find(version)
		return version < 0 || record != nil && isApplied(*record)
	}), nil
}

func (p *planner) holdsOtherLock() bool { return slices.Equal(p.other.LockKeys(), p.view.OtherLocks) }

// describeOther returns the status's line about the other tool's table, or "".
func (p *planner) describeOther(ctx context.Context) string {
	var err error
	unfinished, _, _ := p.history.unfinished()
	switch p.other, err = p.findOther(ctx, false); {
	case err != nil:
		return err.Error()
	case p.other == nil || len(p.history) == 0 && p.other.IsEmpty():
		return ""
	case len(p.history) == 0:
		return p.notAdopted().Error()
	case max(p.other.Highest, 0) != p.history.highest() && unfinished == nil:
		return fmt.Sprintf("%v is at version %d: pawl adopt brings pawl in line with it.", p.other, max(p.other.Highest, 0))
	}
	return fmt.Sprintf("pawl keeps %v up to date, for as long as it exists.", p.other)
}
