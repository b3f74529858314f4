package sqlite

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
)

// behaviours are the pragmas of a connection that change what statements do, each with its default.
var behaviours = settings{
	"case_sensitive_like": "0", "defer_foreign_keys": "0", "ignore_check_constraints": "0", "legacy_alter_table": "0",
	"query_only": "0", "recursive_triggers": "0", "reverse_unordered_selects": "0", "trusted_schema": "1",
	"writable_schema": "0", "automatic_index": "1",
}

// tunings are the other pragmas that belong to a connection, not to the database.
var tunings = []string{
	"analysis_limit", "busy_timeout", "cache_size", "cache_spill", "cell_size_check", "checkpoint_fullfsync",
	"count_changes", "empty_result_callbacks", "full_column_names", "fullfsync", "journal_mode", "journal_size_limit",
	"locking_mode", "max_page_count", "mmap_size", "read_uncommitted", "secure_delete", "short_column_names",
	"soft_heap_limit", "synchronous", "threads", "wal_autocheckpoint",
}

// layouts shape a new database. On any other they wait, on the connection, for the next VACUUM.
var layouts = []string{"page_size", "auto_vacuum", "encoding"}

// A dump declares virtual tables by writing to the schema, which the connection must then read again.
const reloadSchema = "PRAGMA writable_schema = RESET"

func (p pragma) setsConnection() bool {
	return p.value != "" && behaviours[p.name] != "" || p.sets(tunings...) || p.sets(layouts...)
}

func (p pragma) tunesAttached() bool {
	return p.qualified != p.name && p.qualified != `"main".`+p.name && p.sets(slices.Concat(tunings, layouts)...)
}

// isSkipped reports a pragma that is not sent. The driver switches the keys itself. SQLite refuses the
// others in a transaction, where they would end with their file before the commit that they are meant for.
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
		case c.inTransaction && (unqualified == "journal_mode" || unqualified == "synchronous"):
		case slices.Contains(layouts, unqualified):
			// Asking for the present layout cancels one that waits for a VACUUM.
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
