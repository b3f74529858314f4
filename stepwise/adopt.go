package stepwise

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
)

// origin is the note of the record that says which table the history was adopted
// from. With no tool, it says that the history began with pawl.
type origin struct {
	Tool tool `json:"tool,omitempty"`

	// Schema is empty for the version table's own, so that a copy of the database
	// under another name refers to its own table.
	Schema string `json:"schema,omitempty"`
	Table  string `json:"table,omitempty"`
}

func (o origin) record() driver.Record {
	return driver.Record{Version: originVersion, Name: "origin", Note: writeNote(o)}
}

// findOther returns the other tool's table, or nil. It is yet to be adopted if pawl
// has no history. A table that was adopted and has since been dropped is simply gone.
func (p *planner) findOther(ctx context.Context) (*otherTable, error) {
	record := p.history.find(originVersion)
	switch {
	case p.view.TableLister == nil || p.view.Querier == nil:
		return nil, nil
	case len(p.history) == 0:
		return p.discover(ctx)
	case record == nil:
		return nil, nil
	}
	from, err := readNote[origin](*record)
	if err != nil || from.Tool == "" {
		return nil, err
	}
	table, err := p.findTable(ctx, from.Schema, from.Table)
	if table == nil || table.tool != from.Tool {
		return nil, err
	}
	return table, table.read(ctx, p.view.Querier)
}

func (p *planner) originOf(table *otherTable) origin {
	if table.Schema == p.view.Schema {
		return origin{Tool: table.tool, Table: table.Name}
	}
	return origin{Tool: table.tool, Schema: table.Schema, Table: table.Name}
}

// followOther comes before any migration runs. It makes sure that none runs
// which another tool has already applied, before or since its adoption.
func (p *planner) followOther(ctx context.Context) (err error) {
	switch p.other, err = p.findOther(ctx); {
	case p.adoption && p.view.Querier != nil && p.view.TableLister == nil:
		return fmt.Errorf("adoption needs a driver that lists tables (a driver.TableLister): %w", errors.ErrUnsupported)
	case err != nil || p.other == nil:
		return err
	case len(p.history) > 0 || p.adoption:
		return p.takeOver(false)
	case p.other.isEmpty():
		p.other = nil
		return nil
	}
	return p.notAdopted()
}

func (p *planner) notAdopted() error {
	return fmt.Errorf("%w: %v is at version %d, and pawl has no history of its own: take it over with pawl adopt, or stepwise.WithAdoption",
		ErrOtherHistory, p.other, p.other.highest)
}

func (p *planner) adopt(ctx context.Context) (err error) {
	if p.deferred() {
		return nil
	}
	switch p.other, err = p.findOther(ctx); {
	case err != nil:
		return err
	case p.other != nil:
		return p.takeOver(true)
	case len(p.history) > 0:
		return errors.New("pawl has a history of its own here, and follows no other tool's table: there is nothing to adopt")
	}
	return errors.New("there is no version table of goose, golang-migrate, dbmate or tern here: name the table to adopt if it is not the tool's default, or use pawl baseline")
}

// takeOver brings pawl's history in line with the other table. It forgets what
// that table lacks only when asked, as those migrations would run again.
func (p *planner) takeOver(forget bool) error {
	other := p.other
	switch unfinished, _, _ := p.history.unfinished(); {
	case other.dirty && unfinished != nil && other.highest == p.history.highest() && (p.canPause || p.holdsOtherLock()):
		// pawl has set the mark itself, and the tool does nothing until it is gone.
		return nil
	case !p.holdsOtherLock():
		return errNeedsOtherLock
	case other.dirty:
		return fmt.Errorf("%w: %v is dirty at version %d, so nobody knows how much of that migration ran: finish or undo it by hand, record the result with %s, and run again",
			ErrOtherHistory, other, other.highest, map[tool]string{golangMigrate: "migrate force", tern: "an UPDATE of that table"}[other.tool])
	}
	var changes []driver.Change
	if len(p.history) == 0 {
		changes = append(changes, driver.Change{Action: driver.Insert, Record: p.originOf(other).record()})
		p.summarise("adopt %v, and keep it up to date from now on", other)
	}

	for _, record := range p.history.numbered() {
		switch {
		case other.has(record.Version) || !isApplied(record) || record.Version == 0 && other.tool.startsAtOne():
			continue
		case !forget:
			return fmt.Errorf("%w: pawl has applied version %d, and %v no longer has it: if %s reverted it, run pawl adopt; if not, record it there again, or drop that table",
				ErrOtherHistory, record.Version, other, other.tool)
		}
		changes = append(changes, driver.Change{Action: driver.Delete, Record: record})
		p.summarise("forget %s, which %s has reverted", p.fileOf(record.Version, up), other.tool)
	}

	gained, err := p.gains()
	if err != nil {
		return err
	}
	for _, version := range gained {
		change := driver.Change{Action: driver.Insert, Record: driver.Record{Version: version}}
		if m := p.find(version); m != nil {
			if change, err = p.recordAsApplied(m); err != nil {
				return err
			}
		}
		changes = append(changes, change)
		p.summarise("record %s as applied by %s", p.fileOf(version, up), other.tool)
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
	versions := slices.Sorted(maps.Keys(p.other.versions))
	if p.other.versions == nil && p.other.highest != noVersion {
		if v := p.other.highest; v < p.build() && p.find(v) == nil && p.history.find(v) == nil {
			return nil, fmt.Errorf("%w: %v is at version %d, and %s has no such migration: is it the right directory? If so, use pawl baseline",
				ErrOtherHistory, p.other, v, p.src.Path("."))
		}
		// A single version says nothing of a file that turned up later below it.
		for _, m := range p.upTo(p.other.highest) {
			if m.version >= p.history.highest() {
				versions = append(versions, m.version)
			}
		}
	}
	return slices.DeleteFunc(versions, func(version int64) bool {
		record := p.history.find(version)
		return version < 0 || record != nil && isApplied(*record)
	}), nil
}

func (p *planner) holdsOtherLock() bool { return slices.Equal(p.other.lockKeys(), p.view.OtherLocks) }

// describeOther is a line for the status, or empty.
func (p *planner) describeOther(ctx context.Context) string {
	var err error
	unfinished, _, _ := p.history.unfinished()
	switch p.other, err = p.findOther(ctx); {
	case err != nil:
		return err.Error()
	case p.other == nil || len(p.history) == 0 && p.other.isEmpty():
		return ""
	case len(p.history) == 0:
		return p.notAdopted().Error()
	case max(p.other.highest, 0) != p.history.highest() && unfinished == nil:
		return fmt.Sprintf("%v is at version %d: pawl adopt brings pawl in line with it.", p.other, max(p.other.highest, 0))
	}
	return fmt.Sprintf("pawl keeps %v up to date, for as long as it exists.", p.other)
}
