package stepwise

import (
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// expandSquash gives the directory a migration for each that its first file replaces,
// so that the gate, the audit and adoption need not know of the squash.
func (d *directory) expandSquash() (err error) {
	if len(d.numbered) == 0 || d.numbered[0].Kind == layout.Go {
		return nil
	}
	last := d.numbered[0]
	if d.squash, err = d.files.Squash(last.Version, last.Name, last.File); d.squash == nil {
		return err
	}
	// Neither the file's name nor the tool that the directory came from decides the layout of a squashed file.
	last.Layout = layout.Pair
	var earlier []*migration
	for _, r := range d.squash.Replaced {
		if last.Name = r.Name; r.Version == last.Version {
			break
		}
		m := &migration{Migration: last.Migration, directory: d}
		m.Version, m.Written = r.Version, fmt.Sprintf("%0*d", len(last.Written), r.Version)
		m.identity = engine.Identity{Checksum: r.Checksum, MinBuild: r.MinBuild}
		earlier = append(earlier, m)
	}
	d.numbered = append(earlier, d.numbered...)
	return nil
}

// replaced reports whether all that is left of the migration is a line in the squashed file.
func (m *migration) replaced() bool {
	return m.directory.squash != nil && m.Version < m.directory.squash.Through()
}

// identify returns the identity of a migration whose up has this text.
func (m *migration) identify(text string) engine.Identity {
	d := m.directory
	identity := d.files.Identify(m.Version, m.File, text)
	if d.squash != nil && m.Version == d.squash.Through() {
		return d.squash.Identify(identity)
	}
	return identity
}

// refuseHalfSquash stops a run that would start or end with only some of the squashed migrations applied.
func (d *directory) refuseHalfSquash(h history, due []*migration) error {
	switch {
	case d.squash == nil || len(due) == 0 || due[0].Version > d.squash.Through():
		return nil
	case len(h.numbered()) > 0:
		return d.squash.Refusal(due[0].Version)
	case due[len(due)-1].replaced():
		return fmt.Errorf("%s runs as a whole, so the lowest version to stop at is %d", due[0].Path(), d.squash.Through())
	}
	return nil
}

// applySquash has a run of the squashed file record what the file replaces, in its one commit.
func (r *fileRun) applySquash() error {
	if !r.section.atomic() {
		return source.Errorf(r.migration.Path(), 0, "a squashed file must run in one transaction: %w",
			advice.Of("move the rest to a later migration"))
	}
	var closing []driver.Step
	for _, m := range r.upTo(r.migration.Version - 1) {
		change, err := r.recordAsApplied(m)
		if err != nil {
			return err
		}
		r.withFirstCommit, closing = append(r.withFirstCommit, change), append(closing, r.other.Applied(&m.Migration)...)
	}
	r.closing = append(closing, r.closing...)
	return nil
}
