package stepwise

import (
	"context"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// repetition is the note of a repeatable file. The record's checksum is a list: first the checksum
// of the text that is in force, and then those of the other texts that builds of the same version
// have applied.
type repetition struct {
	// Build is the version of the builds that applied those texts.
	Build int64 `json:"build"`

	// Checked is the result of the check for dropped objects. It is set on the first file while another
	// file has to run again. Reruns counts the files that have run again so far.
	Checked []driver.Dependent `json:"checked,omitempty"`
	Reruns  int                `json:"reruns,omitempty"`
}

// noText stands first in the list while no text is sure to be in force.
const noText = "due"

// textsAt returns the checksum of the text in force, and then those of the other texts that builds
// of a version have applied.
func textsAt(version int64, record *driver.Record) []string {
	if record == nil {
		return nil
	}
	checksums := strings.Fields(record.Checksum)
	if note, err := readNote[repetition](*record); err != nil || note.Build != version {
		return checksums[:min(1, len(checksums))]
	}
	return checksums
}

// putInForce returns the change that makes a text the one in force at a version.
func (p *planner) putInForce(record driver.Record, checksum string, version int64) driver.Change {
	others := textsAt(version, p.history.find(record.Version))
	others = slices.DeleteFunc(others, func(c string) bool { return c == checksum || c == noText })
	record.Checksum = strings.Join(append([]string{checksum}, others...), " ")
	record.Note = writeNote(repetition{Build: version})
	return driver.Change{Action: driver.Update, Record: record}
}

// dueRepeatables returns repeatable files that have to run, or none if all are up to date.
func (p *policy) dueRepeatables(h history, forGate bool) ([]*migration, error) {
	if len(p.lastCheck(h).Checked) > 0 && h.highest() <= p.build() {
		return slices.Clone(p.repeatable), nil
	}
	return p.otherTexts(h, forGate)
}

// otherTexts returns the files whose text is not the one in force. The gate accepts any text that a
// build of this version has applied, so that it stays open for both builds of a rollout. A newer
// database keeps the texts that it has, since they may rely on later migrations.
func (p *policy) otherTexts(h history, forGate bool) (files []*migration, err error) {
	if h.highest() > p.build() {
		return nil, nil
	}
	for _, m := range p.repeatable {
		identity, err := m.Identity()
		if err != nil {
			return nil, err
		}
		age := slices.Index(textsAt(p.build(), h.find(m.Version)), identity.Checksum)
		if age < 0 || age > 0 && !forGate {
			files = append(files, m)
		}
	}
	return files, nil
}

// makeRepeatablesDue has the next commit mark every repeatable file as due, since any migration may
// drop a view, a function or a trigger that one of them made.
func (p *planner) makeRepeatablesDue() {
	for _, record := range p.history.repeatable() {
		p.withFirstCommit = append(p.withFirstCommit, p.putInForce(record, noText, p.version))
	}
}

// repeatAll runs every repeatable file. It records their texts as in force only with the last
// commit, since the gate must stay shut until every file has run.
func (p *planner) repeatAll(ctx context.Context) error {
	checks := p.mayTakeFromEarlier()
	for _, m := range p.repeatable {
		if err := p.repeat(ctx, m, checks); err != nil {
			return err
		}
	}
	changes, err := p.allInForce()
	if err == nil && checks {
		changes = p.withCheck(changes, nil, 0)
	}
	p.addToLastCommit(changes)
	return err
}

func (p *planner) repeat(ctx context.Context, m *migration, listsObjects bool) error {
	s, err := p.section(m, up)
	if err != nil {
		return err
	}
	outcome := p.putInForce(driver.Record{Version: m.Version, Name: m.Name}, noText, p.build())
	if listsObjects {
		// The first file of a run also lists the objects that exist already. So does a file that commits in
		// parts, in order to include what its earlier parts made.
		all := !s.atomic() || m == p.repeatable[0] && len(p.lastCheck(p.history).Checked) == 0
		outcome = p.withMember(outcome, "objects", p.backend.Inventory.ListSQL(p.view.Schema, p.table, m.Name, all))
	}
	return (&fileRun{planner: p, migration: m, dir: up, section: s, outcome: outcome, after: p.version}).plan(ctx)
}

func (p *planner) allInForce() (changes []driver.Change, err error) {
	for _, m := range p.repeatable {
		identity, err := m.Identity()
		if err != nil {
			return nil, err
		}
		changes = append(changes, p.putInForce(driver.Record{Version: m.Version, Name: m.Name}, identity.Checksum,
			p.build()))
	}
	return changes, nil
}
