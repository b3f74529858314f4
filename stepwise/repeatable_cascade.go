package stepwise

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"

	"github.com/pawlmigrate/pawl/source"
)

// When a repeatable file drops a view, the objects that depend on the view are dropped too. If an
// earlier file made one of them, that file has to run again. So each file's commit notes the
// objects that it has made, and the last commit has the server check that they all still exist. An
// object that was dropped in this way is called taken.

// mayTakeFromEarlier reports whether a run of the repeatable files needs that check.
func (p *planner) mayTakeFromEarlier() bool {
	return p.backend.Inventory != nil && len(p.repeatable) > 1 &&
		slices.ContainsFunc(p.repeatable[1:], func(m *migration) bool { return p.mentions(m, "drop") })
}

// mentions reports whether a file's text contains a word, in any case. It ignores a failure to read
// the file, which is reported when the file is to run.
func (p *planner) mentions(m *migration, word string) bool {
	text, _ := p.files.Text(m.File)
	return strings.Contains(strings.ToLower(text), strings.ToLower(word))
}

// withMember adds a JSON member to a change's note. The database computes its value from the expression.
func (p *planner) withMember(change driver.Change, name, expression string) driver.Change {
	change.Record.Note = fmt.Sprintf(`%s,"%s":`, strings.TrimSuffix(change.Record.Note, "}"), name)
	change.NoteSQL = p.backend.Dialect.QuoteText(change.Record.Note) + " || " + expression + " || '}'"
	return change
}

// withCheck makes the first of a run's closing changes check which objects are gone, before the
// other changes clear their notes. The run is then decided again, to act on the result.
func (p *planner) withCheck(changes []driver.Change, earlier []driver.Dependent, reruns int) []driver.Change {
	list, _ := json.Marshal(append([]driver.Dependent{}, earlier...)) // It holds only strings and booleans.
	changes[0].Record.Note = writeNote(repetition{Build: p.build(), Reruns: reruns})
	changes[0] = p.withMember(changes[0], "checked", p.backend.Inventory.CheckSQL(p.view.Schema, p.table, string(list)))
	if p.canPause {
		p.work.Again = &engine.Again{Decide: p.decision((*planner).restore, true)}
	}
	return changes
}

// lastCheck returns what the last run's check found, if that run applied this build's texts. The
// result lists no objects unless something was taken.
func (p *policy) lastCheck(h history) (check repetition) {
	if len(p.repeatable) == 0 || h.find(p.repeatable[0].Version) == nil {
		return check
	}
	if check, _ = readNote[repetition](*h.find(p.repeatable[0].Version)); len(check.Checked) == 0 {
		return check
	}
	if other, err := p.otherTexts(h, false); err != nil || len(other) > 0 || len(p.pending(h, p.build())) > 0 {
		return repetition{}
	}
	return check
}

// restore runs one file again whose objects have been taken.
func (p *planner) restore(ctx context.Context) error {
	check := p.lastCheck(p.history)
	if len(check.Checked) == 0 || p.history.highest() > p.build() || p.deferred() {
		return nil
	}
	owners := p.ownersOfMissing(check.Checked)
	m, taken := nextToRestore(check.Checked, owners)
	if m == nil {
		// None of the taken objects belongs to a repeatable file.
		changes, err := p.allInForce()
		p.commit(nil, changes)
		return err
	} else if check.Reruns >= len(p.repeatable)*len(p.repeatable) {
		return source.Errorf(m.Path(), 0,
			"each time it runs again, another repeatable file's CASCADE takes its %s again: %w", taken,
			advice.Of("put the objects that depend on each other in one file"))
	}
	p.note("%s runs again, since its %s was dropped along with another file's object. "+
		"Give it a name that sorts after that file's, and it will run once.", m.File, taken)
	rest := slices.DeleteFunc(check.Checked, func(d driver.Dependent) bool { return owners[d.Key] == m })
	if err := p.repeat(ctx, m, true); err != nil {
		return err
	}
	changes, err := p.allInForce()
	if err == nil {
		p.addToLastCommit(p.withCheck(changes, rest, check.Reruns+1))
	}
	return err
}

// ownersOfMissing returns the file that makes each missing object, by the object's key. The server
// cannot tell which file that is for a CREATE IF NOT EXISTS that had nothing to do. Such an object
// is assigned to the first file that names it, other than a file that has dropped it.
func (p *planner) ownersOfMissing(checked []driver.Dependent) map[string]*migration {
	makers, owners := map[string]*migration{}, map[string]*migration{}
	for _, m := range p.repeatable {
		for _, d := range checked {
			if d.Made && d.Label == m.Name {
				makers[d.Key] = m
			}
		}
	}
	for _, d := range checked {
		if !d.Missing || owners[d.Key] != nil {
			continue
		}
		owners[d.Key] = makers[d.Key]
		for _, m := range p.repeatable {
			dropped := false
			for key := range d.Needs {
				dropped = dropped || makers[key] == m && d.Label != m.Name
			}
			if owners[d.Key] == nil && !dropped && p.mentions(m, d.Name) {
				owners[d.Key] = m
			}
		}
	}
	return owners
}

// nextToRestore returns the file to run again, and an object that was taken from it. It prefers a
// file that needs none of another file's missing objects.
func nextToRestore(checked []driver.Dependent, owners map[string]*migration) (next *migration, taken string) {
	waits := map[*migration]bool{}
	for _, d := range checked {
		for key := range d.Needs {
			if m := owners[d.Key]; owners[key] != nil && owners[key] != m {
				waits[m] = true
			}
		}
	}
	for _, d := range checked {
		if m := owners[d.Key]; d.Taken && m != nil && (next == nil || waits[next] && !waits[m]) {
			next, taken = m, d.Key
		}
	}
	return next, taken
}
