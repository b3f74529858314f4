package foreign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// ErrHistory is stepwise.ErrOtherHistory.
var ErrHistory = errors.New("another tool has migrated this database")

// NoVersion is the version of a table in which nothing is applied.
const NoVersion = -1

// Table is another tool's version table. On a nil Table, the methods that return SQL to keep it up
// to date return none.
type Table struct {
	driver.ListedTable

	// Tool is nil if the columns match no tool's table.
	Tool *Tool

	// Highest is the highest version that the tool has begun, and Dirty is set if it has not finished one.
	Highest int64
	Dirty   bool

	// Every migration up to Baseline is applied. So is each version in rows, which maps it to the tool's ID.
	Baseline int64
	rows     map[int64]string

	// descriptions holds the names of a tool that keeps them apart from its IDs.
	descriptions map[int64]string

	lastSerial int64
	dialect    sqltext.Dialect
	directory  *layout.Directory
}

func (t *Table) String() string { return fmt.Sprintf("%s's table %s", t.Tool.Name, t.Name) }

// IsEmpty reports whether the table holds no history.
func (t *Table) IsEmpty() bool { return t.Highest == NoVersion && !t.Dirty }

// Has reports whether the table records a version as applied. It is also true for a version that
// the table could not record.
func (t *Table) Has(version int64) bool {
	return version <= t.Baseline || t.rows[version] != "" || version == 0 && t.Tool.startsAtOne
}

// Versions returns the versions that have a row of their own.
func (t *Table) Versions() []int64 { return slices.Collect(maps.Keys(t.rows)) }

// ID returns what the tool calls a version.
func (t *Table) ID(version int64) string {
	return cmp.Or(t.rows[version], strconv.FormatInt(version, 10))
}

// HasOneVersion reports whether the table holds only the highest version. Such a
// tool can be told that a migration is part done.
func (t *Table) HasOneVersion() bool { return t != nil && t.Tool.set != nil }

// LockKeys returns the advisory locks that the tool takes.
func (t *Table) LockKeys() []int64 {
	if t.Tool.lockKeys == nil {
		return nil
	}
	return t.Tool.lockKeys(t)
}

// CheckName refuses a migration whose version the table has under another name.
func (t *Table) CheckName(version int64) error {
	id, m := t.rows[version], t.directory.Find(version)
	switch description := t.descriptions[version]; {
	case id == "" || m == nil || m.Name == newfile.SquashedName:
		return nil
	case description != "" && !describes(description, m.Name):
		id = description
	case t.Tool.id == nil || t.Tool.id(m) == id:
		return nil
	}
	return fmt.Errorf("%w: %v has %q, and the directory has %s under that number: "+
		"if they are one migration, give it one name in both; if not, give the file a new number",
		ErrHistory, t, id, m.File)
}

// describes knows that Flyway writes a space for an underscore, and ends a name that it cuts short with dots.
func describes(description, name string) bool {
	name = strings.ReplaceAll(name, "_", " ")
	start, isCut := strings.CutSuffix(description, "...")
	return name == description || isCut && strings.HasPrefix(name, start)
}

func (t *Table) quoted() string {
	return t.dialect.QuoteName(t.Schema) + "." + t.dialect.QuoteName(t.Name)
}

func (t *Table) read(ctx context.Context, querier driver.Querier) error {
	answers, err := querier.Query(ctx, fmt.Sprintf(t.Tool.query, t.quoted()))
	if err != nil {
		return fmt.Errorf("read %v: %w", t, err)
	} else if t.HasOneVersion() && len(answers[0]) > 1 {
		return fmt.Errorf("%w: %v has %d rows, and should have one: delete those that are wrong", ErrHistory, t,
			len(answers[0]))
	}

	t.Baseline, t.Dirty, t.rows, t.descriptions = NoVersion, false, map[int64]string{}, map[int64]string{}
	byID, dirtyAt := t.versionsByID(), int64(NoVersion)
	for _, row := range answers[0] {
		id, state := row[0], state(row[1])
		t.lastSerial, _ = strconv.ParseInt(row[2], 10, 64)
		version, known := byID[id]
		if !known {
			if version, err = t.versionOf(id); err != nil {
				return err
			}
		}
		switch other := t.rows[version]; {
		case version == 0 && t.Tool.startsAtOne:
		case state == unfinished:
			t.Dirty, dirtyAt = true, version
		case state == reverted:
			delete(t.rows, version)
		case t.Tool.id != nil && other != "" && other != id:
			return fmt.Errorf("%w: %v has %q and %q, and pawl needs a number for each: "+
				"renumber the second, both there and in the directory", ErrHistory, t, other, id)
		case state == baseline:
			t.Baseline = max(t.Baseline, version)
		default:
			t.rows[version], t.descriptions[version] = id, strings.Join(row[3:], "")
		}
	}
	t.Highest = slices.Max(append(t.Versions(), t.Baseline, dirtyAt))
	t.passOverCheckpoints()
	return nil
}

func (t *Table) versionsByID() map[string]int64 {
	byID := map[string]int64{}
	for _, m := range t.directory.Numbered {
		if t.Tool.id != nil {
			byID[t.Tool.id(m)] = m.Version
		}
	}
	return byID
}

func (t *Table) versionOf(id string) (version int64, err error) {
	ok := false
	if t.Tool.file != nil {
		version, ok = t.directory.VersionOf(t.Tool.file(id))
	} else {
		version, err = strconv.ParseInt(id, 10, 64)
		ok = err == nil
	}
	if !ok {
		return 0, fmt.Errorf("%w: %v has the version %.40q, which is not a 64-bit number: use pawl baseline",
			ErrHistory, t, id)
	}
	return version, nil
}

// passOverCheckpoints counts as applied the checkpoints that Atlas did not need to run.
func (t *Table) passOverCheckpoints() {
	for _, m := range t.directory.Numbered {
		if t.Tool == atlas && m.Version < t.Highest && !t.Has(m.Version) && t.directory.IsCheckpoint(m) {
			t.rows[m.Version] = m.Written
		}
	}
}

// Prepare returns any steps that are needed before pawl can write to the table.
func (t *Table) Prepare() []driver.Step {
	if t.PrepareSQL == "" {
		return nil
	}
	return steps(fmt.Sprintf("prepare %v to be kept up to date", t), []string{t.PrepareSQL})
}

// Begin returns steps that keep the tool from starting a migration that pawl has part done.
func (t *Table) Begin(m *layout.Migration) []driver.Step {
	if !t.HasOneVersion() {
		return nil
	}
	return t.setVersion(max(t.Highest, m.Version), true)
}

// Applied returns steps that record a migration. If the tool keeps a row for each migration and has
// applied this one meanwhile, they fail, which rolls the migration back. Such a tool may not hold a
// lock.
func (t *Table) Applied(m *layout.Migration) []driver.Step {
	if t == nil {
		return nil
	}
	if t.Highest = max(t.Highest, m.Version); t.HasOneVersion() {
		return t.setVersion(t.Highest, false)
	}
	doing := fmt.Sprintf("record version %d in %v (if %s has just applied it, run again)", m.Version, t, t.Tool.Name)
	return steps(doing, t.Tool.insert(t, m))
}

// Reverted returns steps that record a down. remaining is the version that is left, or [NoVersion].
func (t *Table) Reverted(m *layout.Migration, remaining int64) []driver.Step {
	if t == nil {
		return nil
	}
	if t.Highest = remaining; t.HasOneVersion() {
		return t.setVersion(t.Highest, false)
	}
	return steps(fmt.Sprintf("remove version %d from %v", m.Version, t), t.Tool.remove(t, m))
}

func (t *Table) setVersion(version int64, dirty bool) []driver.Step {
	return steps(fmt.Sprintf("record the version in %v", t), t.Tool.set(t, version, dirty))
}

// sql formats a statement whose first formatting verb stands for the table.
func (t *Table) sql(format string, args ...any) []string {
	return []string{fmt.Sprintf(format, append([]any{t.quoted()}, args...)...)}
}

// steps returns pawl's own SQL. An error in it says what pawl was doing.
func steps(doing string, statements []string) (all []driver.Step) {
	for _, sql := range statements {
		all = append(all, driver.Step{Statements: driver.Statements(sqltext.Statement{SQL: sql, File: doing})})
	}
	return all
}
