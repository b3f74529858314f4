package stepwise

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// repetition is the note of a repeatable file. Its record's checksum lists the
// text in force, and then those that it replaced in builds of the same version.
type repetition struct {
	// Build is the version of the build that last applied the file.
	Build int64 `json:"build"`
}

// dueRepeatables returns the files to apply, and those to leave alone because a
// later build of the same version has replaced this very text. A newer database
// keeps all that it has.
func (p *policy) dueRepeatables(h history) (due, superseded []*migration, err error) {
	if h.highest() > p.build() {
		return nil, nil, nil
	}
	for _, m := range p.repeatable {
		record := h.find(m.version)
		if record == nil {
			due = append(due, m)
			continue
		}
		checksum, err := p.checksumOf(m)
		if err != nil {
			return nil, nil, err
		}
		switch age := slices.Index(p.textsOf(*record), checksum); {
		case age < 0:
			due = append(due, m)
		case age > 0:
			superseded = append(superseded, m)
		}
	}
	return due, superseded, nil
}

// textsOf returns the checksums that this build must not apply again.
func (p *policy) textsOf(record driver.Record) []string {
	checksums := strings.Fields(record.Checksum)
	if note, err := readNote[repetition](record); err != nil || note.Build != p.build() {
		return checksums[:min(1, len(checksums))]
	}
	return checksums
}

func supersededNote(m *migration) string {
	return fmt.Sprintf("%s is left alone, since the database has a later text of it: to go back to this one, run pawl repair or add a numbered migration.", m.file)
}

func (p *planner) repeatablesFor(target int64) ([]*migration, error) {
	if target < p.build() {
		return nil, nil
	}
	due, superseded, err := p.dueRepeatables(p.history)
	for _, m := range superseded {
		p.work.Notes = append(p.work.Notes, supersededNote(m))
	}
	return due, err
}

// forgetRepeatables returns the changes that make every repeatable file due, for
// a migration that may take a view, a function or a trigger with it.
func (p *planner) forgetRepeatables() (changes []driver.Change) {
	records := p.history.repeatable()
	for _, record := range records {
		changes = append(changes, driver.Change{Action: driver.Delete, Record: record})
	}
	p.history = p.history[len(records):]
	return changes
}

// mayDrop reports whether a statement may remove more than an index or a part of
// one table.
func mayDrop(s sqltext.Statement, dialect sqltext.Dialect) bool {
	switch {
	case startsWith(s, dialect, "drop"):
		return !startsWith(s, dialect, "drop index")
	case startsWith(s, dialect, "call", "create or replace table"):
		return true
	case startsWith(s, dialect, "alter", "rename"):
		return hasWord(s, dialect, "cascade") && hasWord(s, dialect, "drop") || hasWord(s, dialect, "rename") && !hasWord(s, dialect, "column")
	}
	return startsWith(s, dialect, "do") && strings.Contains(strings.ToLower(s.SQL), "drop")
}

func (p *planner) repeat(ctx context.Context, m *migration) error {
	s, err := p.section(m, up)
	if err != nil {
		return err
	}
	checksum, err := p.checksumOf(m)
	if err != nil {
		return err
	}
	record := driver.Record{Version: m.version, Name: m.name, Checksum: checksum, Note: writeNote(repetition{Build: p.build()})}
	changes := []driver.Change{{Action: driver.Insert, Record: record}}
	if before := p.history.find(m.version); before != nil {
		changes[0].Action, changes[0].Record.Checksum = driver.Update, strings.Join(append([]string{checksum}, p.textsOf(*before)...), " ")
	} else if p.view.Querier == nil {
		// An assumed state does not know whether the record is there.
		changes = slices.Insert(changes, 0, driver.Change{Action: driver.Delete, Record: record})
	}
	return (&passage{planner: p, migration: m, dir: up, section: s, closing: driver.Unit{Changes: changes}, after: p.version}).plan(ctx)
}
