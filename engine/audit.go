package engine

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/source"
)

// Audited is a numbered migration, as [NewAudit] needs to know it. [*Migration] is one.
type Audited interface {
	// Numbering returns the version, and the name that the version table gives it.
	Numbering() (version int64, name string)

	// Path is how messages name the file.
	Path() string

	// Identity returns the migration's checksum and min-build. It is zero for a migration that has no text.
	Identity() (Identity, error)
}

// Audit is how a build's migrations differ from the records of those that have run.
type Audit struct {
	// Mistaken is set if a file has been renumbered, or stands in the place of another.
	// A run would then repeat one migration, or pass one over.
	Mistaken error

	// differences are the records whose file has another checksum or min-build.
	differences []difference
}

type difference struct {
	record   driver.Record
	file     Audited
	identity Identity
	edited   bool
}

// errNeedsNames asks the engine to read the records again, with their names. The first
// read leaves the names out, since a start with nothing to do does not need them.
var errNeedsNames = errors.New("the records were read without their names")

// NewAudit compares migrations, which are in order of version, with the ledger's
// first table. A [Decision] must return its error as it is, or wrapped.
func NewAudit[M Audited](view View, migrations []M) (*Audit, error) {
	audit := &Audit{}
	if view.assumed {
		return audit, nil
	}
	// strays are the records that no checksum ties to a file, and loose are the files that may not have run.
	var strays []difference
	var loose []Audited
	records := view.Tables[0].Records
	for _, m := range migrations {
		version, _ := m.Numbering()
		for ; len(records) > 0 && records[0].Version < version; records = records[1:] {
			strays = append(strays, difference{record: records[0]})
		}
		if len(records) == 0 || records[0].Version != version {
			loose = append(loose, m)
			continue
		}
		d, err := compare(records[0], m)
		if records = records[1:]; err != nil {
			return nil, err
		}
		if d.edited || d.identity.MinBuild != d.record.MinBuild && d.identity.Checksum != "" {
			audit.differences = append(audit.differences, d)
		}
		if d.edited || d.record.Checksum == "" || d.identity.Checksum == "" {
			strays = append(strays, d)
		}
		if d.edited {
			loose = append(loose, m)
		}
	}
	for _, record := range records {
		strays = append(strays, difference{record: record})
	}

	// A policy may keep records of its own below version 0.
	strays = slices.DeleteFunc(strays, func(d difference) bool { return d.record.Version < 0 })
	if len(strays) == 0 || len(loose) == 0 {
		return audit, nil
	} else if !view.named {
		return nil, errNeedsNames
	}
	return audit, audit.findMistake(strays, loose)
}

func compare(record driver.Record, file Audited) (difference, error) {
	identity, err := file.Identity()
	if err == nil {
		err = identity.fault
	}
	edited := identity.Checksum != "" && !accepts(record, identity.Checksum) && newestChecksum(record) != identity.replaced
	if edited && identity.asReleased != nil {
		edited = !slices.ContainsFunc(identity.asReleased(), func(checksum string) bool { return accepts(record, checksum) })
	}
	return difference{record: record, file: file, identity: identity, edited: edited}, err
}

// findMistake looks for each stray record's file under another version. It recognises the file by its
// checksum. It also goes by the record's name, if no file of that name is at the record's version.
func (a *Audit) findMistake(strays []difference, loose []Audited) error {
	byName, byChecksum := map[string]Audited{}, map[string]Audited{}
	for _, file := range loose {
		identity, err := file.Identity()
		if err != nil {
			return err
		}
		_, name := file.Numbering()
		byName[name], byChecksum[identity.Checksum] = file, file
	}
	delete(byName, "")
	delete(byChecksum, "")
	delete(byChecksum, emptyChecksum)

	for _, d := range strays {
		moved := byChecksum[newestChecksum(d.record)]
		if moved == nil && d.renamed() {
			moved = byName[d.record.Name]
		}
		if moved != nil {
			a.Mistaken = source.About(fmt.Errorf(
				"%w: %s has the name or the SQL of the migration that ran here as version %d: %w",
				ErrChecksumMismatch, moved.Path(), d.record.Version,
				advice.Of("if it has been renumbered, give it that number back, or undo it here with the build "+
					"that had it; if it is another migration, give it a name and SQL of its own")), moved.Path())
			return nil
		}
		if d.edited && d.renamed() && a.Mistaken == nil {
			a.Mistaken = source.About(fmt.Errorf(
				"%w: %s has neither the name nor the SQL of %q, which ran here as version %d: %w",
				ErrChecksumMismatch, d.file.Path(), d.record.Name, d.record.Version,
				advice.Of("if it is a new migration, give it a new number; if not, give it the old name until "+
					"pawl repair has accepted it")), d.file.Path())
		}
	}
	return nil
}

func (d difference) renamed() bool {
	if d.file == nil {
		return true
	}
	_, name := d.file.Numbering()
	return d.record.Name != "" && name != d.record.Name
}

// Findings returns what a [Status] should show: the state of each version whose file
// has changed since it ran, and the text of Mistaken as a note.
func (a *Audit) Findings() (states map[int64]State, notes []string) {
	states = map[int64]State{}
	for _, d := range a.differences {
		if d.edited {
			states[d.record.Version] = Changed
		}
	}
	if a.Mistaken != nil {
		notes = append(notes, a.Mistaken.Error())
	}
	return states, notes
}

// Refusal returns Mistaken if that is set. Otherwise it returns an error that lists
// the edited files whose version is at least from, or nil if there are none.
func (a *Audit) Refusal(from int64) error {
	var paths []string
	for _, d := range a.differences {
		if d.edited && d.record.Version >= from {
			paths = append(paths, d.file.Path())
		}
	}
	if a.Mistaken != nil || len(paths) == 0 {
		return a.Mistaken
	}
	return checksumMismatch(paths)
}

// RaisedMinBuilds returns the changes that record each min-build which was added or raised after its file
// had run, and a note for each. Such an edit does not change the checksum, which leaves out comments.
func (a *Audit) RaisedMinBuilds() (changes []driver.Change, notes []string) {
	for _, d := range a.differences {
		if d.identity.MinBuild > d.record.MinBuild {
			d.record.MinBuild = d.identity.MinBuild
			changes = append(changes, driver.Change{Action: driver.Update, Record: d.record})
			notes = append(notes, minbuild.Note(filepath.Base(d.file.Path()), d.record.MinBuild))
		}
	}
	return changes, notes
}

// Repair returns the changes that make the records agree with the files, and their
// summary. It refuses if Mistaken is set, since that would record a file that never ran.
func (a *Audit) Repair() (changes []driver.Change, summary []string, err error) {
	if a.Mistaken != nil {
		return nil, nil, a.Mistaken
	}
	for _, d := range a.differences {
		change, file := driver.Change{Action: driver.Update, Record: d.record}, filepath.Base(d.file.Path())
		if d.edited {
			change = acceptEdit(d.record, d.identity.Checksum)
			summary = append(summary, "accept the edited "+file+", without running it")
		}
		if change.Record.MinBuild = d.identity.MinBuild; d.identity.MinBuild != d.record.MinBuild {
			summary = append(summary,
				fmt.Sprintf("change the min-build of %s from %d to %d", file, d.record.MinBuild, d.identity.MinBuild))
		}
		changes = append(changes, change)
	}
	return changes, summary, nil
}
