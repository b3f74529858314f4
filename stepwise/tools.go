package stepwise

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// tool is another migration tool. The names are a stored format.
type tool string

const (
	goose         tool = "goose"
	golangMigrate tool = "golang-migrate"
	dbmate        tool = "dbmate"
	tern          tool = "tern"
)

var defaultTables = map[tool]string{
	goose: "goose_db_version", golangMigrate: "schema_migrations", dbmate: "schema_migrations", tern: "schema_version",
}

// startsAtOne is whether version 0 is the tool's mark of an empty database.
func (t tool) startsAtOne() bool { return t == goose || t == tern }

// otherTable is another tool's version table. The methods that give SQL to keep
// it up to date give none on a nil table.
type otherTable struct {
	driver.ListedTable
	tool    tool
	dialect sqltext.Dialect

	// versions are the applied ones, for a tool that has a row for each. Where it
	// is nil, the tool has applied every migration up to highest.
	versions map[int64]bool

	// highest is noVersion if nothing is applied.
	highest int64
	dirty   bool

	// lastID is goose's latest row.
	lastID int64
}

const noVersion = -1

func (o *otherTable) String() string { return fmt.Sprintf("%s's table %s", o.tool, o.Name) }

func (o *otherTable) hasDefaultName() bool { return o.Name == defaultTables[o.tool] }

func (o *otherTable) isEmpty() bool { return o.highest == noVersion && !o.dirty }

func (o *otherTable) quoted() string {
	return o.dialect.QuoteName(o.Schema) + "." + o.dialect.QuoteName(o.Name)
}

func (o *otherTable) has(version int64) bool {
	if o.versions != nil {
		return o.versions[version]
	}
	return version <= o.highest
}

func (o *otherTable) read(ctx context.Context, querier driver.Querier) error {
	query := "SELECT version, 0, 0 FROM " + o.quoted()
	switch o.tool {
	case goose:
		query = "SELECT version_id, CASE WHEN is_applied THEN 0 ELSE 1 END, id FROM " + o.quoted() + " ORDER BY id"
	case golangMigrate:
		query = "SELECT version, CASE WHEN dirty THEN 1 ELSE 0 END, 0 FROM " + o.quoted()
	}
	answers, err := querier.Query(ctx, query)
	if err != nil {
		return fmt.Errorf("read %v: %w", o, err)
	}

	o.highest = noVersion
	if o.tool == goose || o.tool == dbmate {
		o.versions = map[int64]bool{}
	} else if len(answers[0]) > 1 {
		return fmt.Errorf("%w: %v has %d rows, and should have one: delete those that are wrong", ErrOtherHistory, o, len(answers[0]))
	}
	for _, row := range answers[0] {
		version, err := strconv.ParseInt(row[0], 10, 64)
		if err != nil {
			return fmt.Errorf("%w: %v has the version %.40q, which is not a 64-bit number: use pawl baseline", ErrOtherHistory, o, row[0])
		}
		o.lastID, _ = strconv.ParseInt(row[2], 10, 64)
		switch flagged := row[1] == "1"; {
		case version == 0 && o.tool.startsAtOne():
		case version < 0 && o.tool == tern:
			o.highest, o.dirty = -version, true
		case o.versions == nil:
			o.highest, o.dirty = version, flagged
		case flagged:
			delete(o.versions, version)
		default:
			o.versions[version] = true
		}
	}
	for version := range o.versions {
		o.highest = max(o.highest, version)
	}
	return nil
}

// lockKeys are the advisory locks that the tool takes, on a database that has them.
func (o *otherTable) lockKeys() []int64 {
	key := func(name string) int64 { return int64(crc32.ChecksumIEEE([]byte(name)) * 1486364155) }
	switch {
	case o.tool == goose:
		// goose changed its key in v3.26.
		return []int64{4097083626, 5887940537704921958}
	case o.tool == tern:
		return []int64{9628173550095224}
	case o.tool == golangMigrate && o.Database != "":
		// Opened by URL, it leaves the slash on the database's name.
		prefix := o.Schema + "\x00" + o.Name + "\x00"
		return []int64{key(prefix + o.Database), key(prefix + "/" + o.Database)}
	case o.tool == golangMigrate:
		return []int64{key(o.Schema + ":" + o.Name)}
	}
	return nil
}

// marksUnfinished is whether the tool can be told that a migration is part done.
func (o *otherTable) marksUnfinished() bool {
	return o != nil && (o.tool == golangMigrate || o.tool == tern)
}

// begin keeps the tool from starting a migration that pawl has part done.
func (o *otherTable) begin(m *migration) []driver.Step {
	if !o.marksUnfinished() {
		return nil
	}
	return o.setVersion(max(o.highest, m.version), true)
}

// applied fails, and so rolls the migration back, if goose or dbmate has applied
// it meanwhile. Neither of them need hold a lock.
func (o *otherTable) applied(m *migration) []driver.Step {
	if o == nil {
		return nil
	}
	o.highest = max(o.highest, m.version)
	doing := fmt.Sprintf("record version %d in %v (if %s has just applied it, run again)", m.version, o, o.tool)
	switch o.tool {
	case goose:
		return own(doing, "INSERT INTO %s (version_id, is_applied) SELECT %d, CASE WHEN count(*) = 0 THEN true END FROM %[1]s WHERE version_id = %[2]d AND id > %d",
			o.quoted(), m.version, o.lastID)
	case dbmate:
		return own(doing, "INSERT INTO %s (version) VALUES ('%s')", o.quoted(), m.writtenVersion())
	}
	return o.setVersion(o.highest, false)
}

func (o *otherTable) reverted(m *migration, remaining history) []driver.Step {
	if o == nil {
		return nil
	}
	if o.highest = noVersion; len(remaining) > 0 {
		o.highest = remaining.highest()
	}
	doing := fmt.Sprintf("remove version %d from %v", m.version, o)
	switch o.tool {
	case goose:
		return own(doing, "DELETE FROM %s WHERE version_id = %d", o.quoted(), m.version)
	case dbmate:
		return own(doing, "DELETE FROM %s WHERE version = '%s'", o.quoted(), m.writtenVersion())
	}
	return o.setVersion(o.highest, false)
}

func (o *otherTable) setVersion(version int64, dirty bool) []driver.Step {
	doing := fmt.Sprintf("record the version in %v", o)
	if o.tool == tern {
		if version = max(version, 0); dirty {
			// tern has no flag, but refuses to run from a negative version.
			version = -version
		}
		return own(doing, "UPDATE %s SET version = %d", o.quoted(), version)
	}
	steps := own(doing, "DELETE FROM %s", o.quoted())
	if version != noVersion {
		steps = append(steps, own(doing, "INSERT INTO %s (version, dirty) VALUES (%d, %t)", o.quoted(), version, dirty)...)
	}
	return steps
}

// writtenVersion keeps the leading zeros, as dbmate does.
func (m *migration) writtenVersion() string {
	return cmp.Or(m.digits, strconv.FormatInt(m.version, 10))
}

// own returns a step of pawl's own SQL. An error in it says what pawl was doing.
func own(doing, format string, args ...any) []driver.Step {
	statement := sqltext.Statement{SQL: fmt.Sprintf(format, args...), File: doing}
	return []driver.Step{{Statements: driver.Statements(statement)}}
}
