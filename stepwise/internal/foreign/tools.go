// Package foreign finds, reads and writes the version tables of other migration tools.
package foreign

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"path"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Tool is how another migration tool keeps its history.
type Tool struct {
	// Name is stored in the version table, so it must not change.
	Name string

	// Repair says how a person records the outcome of a migration that is part done.
	Repair string

	// DefaultTable is the usual name of the tool's table, and columns are the columns of that table.
	DefaultTable string
	columns      []string

	// query gives a table's rows in the order of events: each one's ID, its [state], a serial number,
	// and perhaps a description.
	query string

	// file returns a name that the migration with an ID could have.
	file func(id string) string

	// id is set for a tool whose IDs say more than a version.
	id func(m *layout.Migration) string

	// startsAtOne is set if version 0 marks an empty database.
	startsAtOne bool

	// lockKeys returns the advisory locks that the tool takes, on a database that has them.
	lockKeys func(t *Table) []int64

	// insert and remove are set for a table with a row for each migration, and set is for a table with
	// a single version. If all three are nil, pawl reads the table once and never writes to it.
	insert, remove func(t *Table, m *layout.Migration) []string
	set            func(t *Table, version int64, dirty bool) []string
}

// state is what a row says of its migration.
type state string

const (
	applied    state = "applied"
	reverted   state = "reverted"
	unfinished state = "unfinished"

	// baseline means that the migration is applied, and so is every migration below it.
	baseline state = "baseline"
)

// tools is in the order in which a table is tried against their columns.
var tools = []*Tool{goose, golangMigrate, Tern, dbmate, sqlMigrate, atlas, flyway, prisma, diesel}

var goose = &Tool{
	Name: "goose", DefaultTable: "goose_db_version", columns: []string{"id", "version_id", "is_applied", "tstamp"},
	query:       "SELECT version_id, CASE WHEN is_applied THEN 'applied' ELSE 'reverted' END, id FROM %s ORDER BY id",
	startsAtOne: true,
	// goose changed its key in v3.26.
	lockKeys: func(*Table) []int64 { return []int64{4097083626, 5887940537704921958} },
	insert: func(t *Table, m *layout.Migration) []string {
		return t.sql("INSERT INTO %s (version_id, is_applied) SELECT %d, CASE WHEN count(*) = 0 THEN true END "+
			"FROM %[1]s WHERE version_id = %[2]d AND id > %d", m.Version, t.lastSerial)
	},
	remove: func(t *Table, m *layout.Migration) []string {
		return t.sql("DELETE FROM %s WHERE version_id = %d", m.Version)
	},
}

var golangMigrate = &Tool{
	Name: "golang-migrate", DefaultTable: "schema_migrations", columns: []string{"version", "dirty"},
	Repair: "migrate force",
	query:  "SELECT version, CASE WHEN dirty THEN 'unfinished' ELSE 'baseline' END, 0 FROM %s",
	lockKeys: func(t *Table) []int64 {
		key := func(name string) int64 { return int64(crc32.ChecksumIEEE([]byte(name)) * 1486364155) }
		if t.Database == "" {
			return []int64{key(t.Schema + ":" + t.Name)}
		}
		// When golang-migrate is opened by URL, it leaves the URL's slash on the database's name.
		prefix := t.Schema + "\x00" + t.Name + "\x00"
		return []int64{key(prefix + t.Database), key(prefix + "/" + t.Database)}
	},
	set: func(t *Table, version int64, dirty bool) []string {
		if version == NoVersion {
			return t.sql("DELETE FROM %s")
		}
		return append(t.sql("DELETE FROM %s"),
			t.sql("INSERT INTO %s (version, dirty) VALUES (%d, %t)", version, dirty)...)
	},
}

// Tern has no flag for a migration that is part done, but refuses to run from a negative version.
var Tern = &Tool{
	Name: "tern", DefaultTable: "schema_version", columns: []string{"version"}, Repair: "an UPDATE of that table",
	query:       "SELECT abs(version), CASE WHEN version < 0 THEN 'unfinished' ELSE 'baseline' END, 0 FROM %s",
	startsAtOne: true,
	lockKeys:    func(*Table) []int64 { return []int64{9628173550095224} },
	set: func(t *Table, version int64, dirty bool) []string {
		if version = max(version, 0); dirty {
			version = -version
		}
		return t.sql("UPDATE %s SET version = %d", version)
	},
}

var dbmate = &Tool{
	Name: "dbmate", DefaultTable: "schema_migrations", columns: []string{"version"},
	query: "SELECT version, 'applied', 0 FROM %s",
	insert: func(t *Table, m *layout.Migration) []string {
		return t.sql("INSERT INTO %s (version) VALUES ('%s')", written(m))
	},
	remove: removeByVersion,
}

var sqlMigrate = &Tool{
	Name: "sql-migrate", DefaultTable: "gorp_migrations", columns: []string{"id", "applied_at"},
	query: "SELECT id, 'applied', 0 FROM %s",
	file:  func(id string) string { return strings.TrimSuffix(id, ".sql") + ".sql" },
	id:    fileOrName,
	insert: func(t *Table, m *layout.Migration) []string {
		return t.sql("INSERT INTO %s (id, applied_at) VALUES (%s, CURRENT_TIMESTAMP)",
			t.dialect.QuoteText(fileOrName(m)))
	},
	remove: func(t *Table, m *layout.Migration) []string {
		return t.sql("DELETE FROM %s WHERE id = %s", t.dialect.QuoteText(cmp.Or(t.rows[m.Version], fileOrName(m))))
	},
}

// Atlas starts at a baseline or a checkpoint, so all that is below its first row is applied.
// A type of 4 or more has been resolved by hand, and a row whose version starts with a dot is no migration.
var atlas = &Tool{
	Name: "Atlas", DefaultTable: "atlas_schema_revisions", Repair: "atlas migrate set",
	columns: []string{
		"version", "description", "type", "applied", "total", "executed_at", "execution_time",
		"error", "error_stmt", "hash", "partial_hashes", "operator_version",
	},
	query: `SELECT version, CASE
  WHEN type < 4 AND applied = 0 AND total > 0 AND error <> '' THEN 'reverted'
  WHEN type < 4 AND applied <> total THEN 'unfinished'
  WHEN version = (SELECT min(version) FROM %[1]s WHERE version NOT LIKE '.%%') THEN 'baseline'
  ELSE 'applied' END, 0 FROM %[1]s WHERE version NOT LIKE '.%%'`,
	lockKeys: func(t *Table) []int64 {
		if t.Database == "" {
			return nil
		}
		key := fnv.New32()
		key.Write([]byte("atlas_migrate_execute"))
		return []int64{int64(key.Sum32())}
	},
	insert: func(t *Table, m *layout.Migration) []string {
		failed := t.sql("DELETE FROM %s WHERE version = '%s' AND applied = 0 AND total > 0 AND error <> ''", written(m))
		return append(failed, t.sql("INSERT INTO %s "+
			"(version, description, type, applied, total, executed_at, execution_time, hash, operator_version) "+
			"VALUES ('%s', %s, 2, 0, 0, CURRENT_TIMESTAMP, 0, %s, 'pawl')",
			written(m), t.dialect.QuoteText(m.Name), t.dialect.QuoteText(t.directory.AtlasSum(m.File)))...)
	},
	remove: removeByVersion,
}

// After a row of type DELETE, which flyway repair writes for a missing file, Flyway runs a file of that
// version as a new one. A STATE_SCRIPT is what a baseline used to be called.
var flyway = &Tool{
	Name: "Flyway", DefaultTable: "flyway_schema_history", Repair: "flyway repair",
	columns: []string{
		"installed_rank", "version", "description", "type", "script", "checksum",
		"installed_by", "installed_on", "execution_time", "success",
	},
	query: `SELECT version, CASE WHEN NOT success THEN 'unfinished'
  WHEN type LIKE 'UNDO%%' OR type = 'DELETE' THEN 'reverted'
  WHEN type LIKE '%%BASELINE' OR type LIKE '%%STATE_SCRIPT' THEN 'baseline' ELSE 'applied' END, 0,
  CASE type WHEN 'SQL' THEN description END
FROM %s WHERE version IS NOT NULL AND type <> 'SCHEMA' ORDER BY installed_rank`,
	file: func(id string) string { return "V" + id + "__.sql" },
}

// Prisma keeps the row of an attempt that was rolled back.
var prisma = &Tool{
	Name: "Prisma", DefaultTable: "_prisma_migrations", Repair: "prisma migrate resolve",
	columns: []string{
		"id", "checksum", "finished_at", "migration_name", "logs", "rolled_back_at", "started_at",
		"applied_steps_count",
	},
	query: "SELECT migration_name, CASE WHEN finished_at IS NULL THEN 'unfinished' ELSE 'applied' END, 0 " +
		"FROM %s WHERE rolled_back_at IS NULL",
	file: func(id string) string { return id + "/migration.sql" },
	id:   func(m *layout.Migration) string { return path.Dir(m.File) },
}

var diesel = &Tool{
	Name: "Diesel", DefaultTable: "__diesel_schema_migrations", columns: []string{"version", "run_on"},
	query: "SELECT version, 'applied', 0 FROM %s",
	file:  func(id string) string { return id + "/up.sql" },
	id:    (*layout.Migration).Digits,
}

// Names lists the tools, for a message.
func Names() string {
	names := make([]string, len(tools))
	for i, tool := range tools {
		names[i] = tool.Name
	}
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}

// IsFollowed reports whether pawl keeps the tool's table up to date once it has adopted it.
func (tool *Tool) IsFollowed() bool { return tool.insert != nil || tool.set != nil }

func removeByVersion(t *Table, m *layout.Migration) []string {
	return t.sql("DELETE FROM %s WHERE version = '%s'", written(m))
}

// written returns the version as the file's name has it, with any leading zeros.
func written(m *layout.Migration) string { return cmp.Or(m.Written, strconv.FormatInt(m.Version, 10)) }

func fileOrName(m *layout.Migration) string {
	return cmp.Or(m.File, fmt.Sprintf("%d_%s", m.Version, m.Name))
}
