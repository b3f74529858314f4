package sqlite

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
)

// defaults holds the pragmas that belong to a connection, not to the database, each with its usual value.
var defaults = settings{
	"analysis_limit": "0", "automatic_index": "1", "busy_timeout": "0", "cache_size": "-2000", "cache_spill": "1",
	"case_sensitive_like": "0", "cell_size_check": "0", "checkpoint_fullfsync": "0", "count_changes": "0",
	"defer_foreign_keys": "0", "empty_result_callbacks": "0", "full_column_names": "0", "fullfsync": "0",
	"ignore_check_constraints": "0", "journal_mode": "delete", "journal_size_limit": "-1", "legacy_alter_table": "0",
	"locking_mode": "normal", "max_page_count": "1073741823", "mmap_size": "0", "query_only": "0",
	"read_uncommitted": "0", "recursive_triggers": "0", "reverse_unordered_selects": "0", "secure_delete": "0",
	"short_column_names": "1", "soft_heap_limit": "0", "synchronous": "2", "threads": "0", "trusted_schema": "1",
	"wal_autocheckpoint": "1000", "writable_schema": "0",
}

// storagePragmas are the pragmas that set up a new database. On an existing one, the connection keeps them
// until the next VACUUM.
var storagePragmas = []string{"page_size", "auto_vacuum", "encoding"}

// A dump declares virtual tables by writing to the schema, which the connection must then read again.
const reloadSchema = "PRAGMA writable_schema = RESET"

func (p pragma) setsConnection() bool {
	return p.value != "" && defaults[p.name] != "" || p.sets(storagePragmas...)
}

// needsNoTransaction reports whether SQLite refuses or ignores a pragma inside a transaction.
func needsNoTransaction(name string) bool { return name == "journal_mode" || name == "synchronous" }

// isSkipped reports whether a pragma is not sent. The driver switches foreign_keys itself. SQLite
// refuses the other skipped pragmas inside a transaction. They would be of no use there anyway,
// since a file's pragmas are undone before its commit.
func (p pragma) isSkipped(inTransaction bool) bool {
	return p.sets("foreign_keys", "temp_store") || inTransaction && p.sets("synchronous")
}

// settings holds the values of pragmas, by name.
type settings map[string]string

func (c *conn) setting(ctx context.Context, name string) (string, error) {
	if strings.HasSuffix(name, "case_sensitive_like") {
		return c.value(ctx, "SELECT 'a' NOT LIKE 'A'")
	}
	value, err := c.value(ctx, "PRAGMA "+name)
	if says(err, "unknown database") {
		return "", nil // the file has detached it
	}
	return value, err
}

// save adds the present value of each pragma that is not in saved already.
func (c *conn) save(ctx context.Context, saved settings, names ...string) error {
	for _, name := range names {
		if _, ok := saved[name]; ok {
			continue
		}
		value, err := c.setting(ctx, name)
		if err != nil {
			return err
		}
		saved[name] = value
	}
	return nil
}

// change sets a pragma, and saves what it was.
func (c *conn) change(ctx context.Context, saved settings, name, value string) error {
	if err := c.save(ctx, saved, name); err != nil {
		return err
	}
	return c.insist(ctx, "PRAGMA "+name+" = "+value)
}

// restore sets pragmas to their saved values. Some must wait for another call, outside a transaction.
func (c *conn) restore(ctx context.Context, saved settings) (failures error) {
	for _, name := range slices.Sorted(maps.Keys(saved)) {
		value, err := c.setting(ctx, name)
		switch unqualified := name[strings.LastIndex(name, ".")+1:]; {
		case err != nil, value == "", value == "wal", saved[name] == "wal", unqualified == "encoding":
			// Write-ahead logging and the encoding are recorded in the database, like a change to its schema.
		case c.inTransaction && needsNoTransaction(unqualified):
		case slices.Contains(storagePragmas, unqualified):
			// Asking for the present value cancels one that waits for a VACUUM.
			err = c.insist(ctx, "PRAGMA "+name+" = "+value)
		case unqualified == "writable_schema":
			err = c.insist(ctx, reloadSchema, "PRAGMA writable_schema = "+saved[name])
		case value != saved[name]:
			err = c.insist(ctx, "PRAGMA "+name+" = "+saved[name])
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
