package postgres

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// An advisory lock covers the whole database, and a ledger's keys say nothing of the
// schema. So a run locks keys that are derived from the ledger's keys and its schema, and
// runs in two schemas do not wait for each other. Earlier builds lock the ledger's keys as
// they are. A run also holds those in shared mode, which keeps such a build out.

type advisoryLock struct {
	key    int64
	shared bool
}

// advisoryLocks are in the order in which every run takes them.
type advisoryLocks []advisoryLock

// schemaKey is a stored format: the 64-bit FNV-1a hash of "pawl:KEY:SCHEMA", with the key in decimal.
func schemaKey(key int64, schema string) int64 {
	hash := fnv.New64a()
	fmt.Fprintf(hash, "pawl:%d:%s", key, schema)
	return int64(hash.Sum64())
}

// locksFor returns the locks of a run in a schema. A script may not know its schema.
// It then locks the ledger's keys as they are, which keeps out the runs of every schema.
func locksFor(ledger driver.Ledger, schema string) (locks advisoryLocks) {
	own := slices.Concat([]int64{ledger.LockKey}, ledger.MoreLockKeys)
	keys := slices.Concat(ledger.SharedLocks, own)
	if schema != "" {
		for _, key := range keys {
			locks = append(locks, advisoryLock{schemaKey(key, schema), !slices.Contains(own, key)})
		}
	}
	for _, key := range keys {
		locks = append(locks, advisoryLock{key, schema != "" || !slices.Contains(own, key)})
	}
	for _, key := range ledger.OtherLocks {
		locks = append(locks, advisoryLock{key: key})
	}
	return locks
}

// locks returns the locks that the run holds.
func (t *versionTables) locks() advisoryLocks {
	locks := locksFor(t.ledger, t.schema)
	if t.alone {
		locks = append(locks, advisoryLock{key: t.ledger.LockKey})
	}
	return locks
}

// aloneSQL locks the ledger's key exclusively, which keeps out the runs of every
// schema, and gives a row. It does neither if the run has its own lock in shared mode.
func (t *versionTables) aloneSQL() string {
	return fmt.Sprintf("SELECT pg_advisory_xact_lock(%d) WHERE pg_try_advisory_xact_lock(%d)",
		t.ledger.LockKey, schemaKey(t.ledger.LockKey, t.schema))
}

// onlyInstallSQL is for a run in public that names no schema. If no other schema has such a version table, running
// alone holds up no tenant. And the gate of an earlier build, which waits on the ledger's key, still waits for the run.
func (t *versionTables) onlyInstallSQL() string {
	return t.aloneSQL() + ` AND NOT EXISTS (
  SELECT FROM pg_class WHERE relname = ` + quoteText(t.ledger.Tables[0].Name) +
		` AND relnamespace <> to_regnamespace('public'))`
}

// call applies an advisory lock function, or its twin for shared mode, to each lock.
func (locks advisoryLocks) call(function string) string {
	return each(locks, func(lock advisoryLock) string {
		if lock.shared {
			return fmt.Sprintf("%s_shared(%d)", strings.TrimSuffix(function, "_shared"), lock.key)
		}
		return fmt.Sprintf("%s(%d)", function, lock.key)
	})
}

// statement takes the locks for the transaction. It has a column that is true if they were granted in shared mode.
func (locks advisoryLocks) statement(mode driver.LockMode) string {
	if mode == driver.Shared {
		return "SELECT true, " + locks.call("pg_advisory_xact_lock_shared")
	}
	exclusive := slices.DeleteFunc(slices.Clone(locks), func(lock advisoryLock) bool { return lock.shared })
	if mode == driver.Exclusive || len(exclusive) > 1 {
		return "SELECT " + locks.call("pg_advisory_xact_lock")
	}
	return "SELECT " + each(locks, func(lock advisoryLock) string {
		if lock.shared {
			return fmt.Sprintf("pg_advisory_xact_lock_shared(%d)", lock.key)
		}
		return fmt.Sprintf("CASE WHEN pg_try_advisory_xact_lock(%d) THEN false "+
			"ELSE pg_advisory_xact_lock_shared(%[1]d) IS NOT NULL END", lock.key)
	})
}
