package driver

import "time"

// Ledger describes where a policy keeps its versions. The backend writes the
// SQL for it.
type Ledger struct {
	// Schema holds the tables, and is where migrations create unqualified
	// objects. If it is empty the backend finds the connection's own.
	Schema string

	Tables []Table

	// LockKey names the lock. Each schema has a lock of its own for a key.
	LockKey int64

	// MoreLockKeys are locked in the same way as LockKey. They are for a policy that has a
	// lock for each of several version tables. Only the PostgreSQL drivers take them.
	MoreLockKeys []int64

	// OtherLocks are keys that other tools lock, to be held along with LockKey.
	// They are locked as they are, whatever the schema.
	OtherLocks []int64

	// SharedLocks are keys to hold in shared mode along with LockKey. They keep
	// out a process that locks one exclusively, and not another that shares it.
	// Only the PostgreSQL drivers take them.
	SharedLocks []int64

	// Probes are queries to answer in the same round trip as the tables, on a
	// driver that is a [Querier]. The tables' schema is their current schema.
	Probes []string

	// StayInSchema makes the tables' schema the current one for migrations,
	// even if they have since created a schema that would come before it.
	StayInSchema bool

	// Detailed asks for each record's Name, AppliedAt and Account, which a driver
	// may otherwise leave out.
	Detailed bool
}

// Table is a version table.
type Table struct {
	Name   string
	Layout Layout
}

// Layout says which columns a version table has. After those that are listed below, every table
// has the nullable columns checksum TEXT, min_build BIGINT and note TEXT, and those of an
// [Account] if the driver keeps one. A table that lacks any of these can still be read.
type Layout uint8

const (
	// History is a row per migration: version INTEGER PRIMARY KEY, name and
	// applied_at.
	History Layout = iota

	// History64 is History with 64-bit versions.
	History64

	// SingleRow is id INTEGER PRIMARY KEY and schema_version, in row 1.
	SingleRow
)

// Record is a row of a version table. A zero Checksum, MinBuild or Note is
// stored as NULL.
type Record struct {
	Version   int64
	Name      string
	AppliedAt time.Time
	Checksum  string

	// MinBuild is the version below which builds may no longer start.
	MinBuild int64

	// Note is text whose meaning the policy defines.
	Note string

	// Account is nil if none was kept. The driver writes it, and ignores it in a [Change].
	Account *Account
}

// State is what the database holds for a [Ledger].
type State struct {
	// Schema is where the tables are, or will be created.
	Schema string

	// Tables has an entry for each of the ledger's tables, in order.
	Tables []TableState

	// Probes has the answer to each of the ledger's probes. It is nil if a version table
	// is missing, or if a probe names a table or column that is missing.
	Probes []Rows

	// Standby is set on a read-only copy, whose lock says nothing of the primary.
	Standby bool

	// HasWork is set if the ledger's [Ledger.WorkTable] exists. Only a [Worker] sets it.
	HasWork bool

	// Shared is set if the lock was granted in [Shared] mode.
	Shared bool
}

// TableState is the content of one version table.
type TableState struct {
	Exists bool

	// Records are in order of version.
	Records []Record
}

// Rows is a query's result as text. NULL is the empty string. A boolean is "t" or
// "f" on PostgreSQL, and "1" or "0" where it is a number.
type Rows [][]string
