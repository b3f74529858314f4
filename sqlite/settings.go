package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// behaviours are the pragmas of a connection that change what statements do,
// each with its default.
var behaviours = map[string]string{
	"case_sensitive_like": "0", "ignore_check_constraints": "0", "legacy_alter_table": "0", "query_only": "0",
	"recursive_triggers": "0", "reverse_unordered_selects": "0", "trusted_schema": "1", "writable_schema": "0",
}

// tunings are the other pragmas that belong to a connection, not to the file.
var tunings = []string{
	"analysis_limit", "automatic_index", "busy_timeout", "cache_size", "cache_spill", "cell_size_check",
	"checkpoint_fullfsync", "count_changes", "empty_result_callbacks", "full_column_names", "fullfsync", "journal_mode",
	"journal_size_limit", "locking_mode", "max_page_count", "mmap_size", "read_uncommitted", "secure_delete",
	"short_column_names", "synchronous", "temp_store", "threads", "wal_autocheckpoint",
}

const reloadSchema = "PRAGMA writable_schema = RESET"

// pragma is a statement that sets one.
type pragma struct{ name, value string }

func parsePragma(statement sqltext.Statement) (pragma, bool) {
	if !statement.HasPrefix(dialect, "pragma") {
		return pragma{}, false
	}
	words := sqlledger.Head(dialect, statement, 6)[1:]
	if words[1].Is(".") {
		words = words[2:]
	}
	return pragma{strings.ToLower(words[0].Value()), strings.ToLower(words[2].Value())}, sqlledger.IsAny(words[1], "=", "(")
}

func (p pragma) switchesKeys() bool { return p.name == "foreign_keys" }

// tunesNothingInTransaction reports a pragma that SQLite refuses there. It changes
// no result, and would end with its file, before the commit that it is meant for.
func (p pragma) tunesNothingInTransaction() bool {
	return p.name == "synchronous" || p.name == "temp_store"
}

func (p pragma) laysOut() bool { return p.name == "page_size" || p.name == "auto_vacuum" }

func (p pragma) isOn() bool {
	number, _ := strconv.Atoi(p.value)
	return number != 0 || slices.Contains([]string{"on", "yes", "true"}, p.value)
}

// fileState is what the current file has done to the connection.
type fileState struct {
	// open is set between the parts of a file.
	open bool

	// keys is the file's own PRAGMA foreign_keys, or nil.
	keys *bool

	// undo puts the connection back. The first inherited of them are from units
	// that have committed.
	undo      undoList
	inherited int
}

// undoList runs last first.
type undoList []func(context.Context) error

func (list undoList) run(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(list) {
		err = errors.Join(err, undo(ctx))
	}
	return err
}

// endFile leaves what earlier units did until this one has committed. A retry
// needs it, and some of it cannot be undone inside a transaction.
func (c *conn) endFile(ctx context.Context) error {
	file := c.file
	c.file, c.afterCommit = fileState{}, append(c.afterCommit, file.undo[:file.inherited]...)
	return file.undo[file.inherited:].run(ctx)
}

// endUnit puts the connection back once a unit's transaction is over. Given the
// state in which a failed unit began, it goes back to that.
func (c *conn) endUnit(ctx context.Context, retryFrom *fileState) (err error) {
	if retryFrom != nil {
		err = c.endFile(ctx)
		c.file, c.afterCommit = *retryFrom, nil
	}
	err = errors.Join(err, c.afterTransaction.run(ctx), c.afterCommit.run(ctx))
	c.afterTransaction, c.afterCommit, c.file.inherited = nil, nil, len(c.file.undo)
	return err
}

// remember notes how to undo what a statement is about to do to the connection.
func (c *conn) remember(ctx context.Context, statement sqltext.Statement) error {
	if p, ok := parsePragma(statement); ok {
		return c.rememberPragma(ctx, p)
	}
	switch head := sqlledger.Head(dialect, statement, 4); {
	case head[0].Is("attach"):
		return c.rememberObjects(ctx, `SELECT 'DETACH "' || replace(name, '"', '""') || '"' FROM pragma_database_list WHERE seq > 1`)
	case head[0].Is("create") && (sqlledger.IsAny(head[1], "temp", "temporary") || head[2].Is("temp") && head[3].Is(".")):
		return c.rememberObjects(ctx, `SELECT 'DROP ' || type || ' IF EXISTS temp."' || replace(name, '"', '""') || '"' FROM sqlite_temp_master
			WHERE name NOT GLOB 'sqlite_*' AND name NOT GLOB '`+actionPrefix+`*'`)
	}
	return nil
}

func (c *conn) rememberPragma(ctx context.Context, p pragma) error {
	if p.switchesKeys() {
		c.file.keys = new(p.isOn())
		return nil
	}
	if p.name == "writable_schema" {
		// A dump declares virtual tables by writing to the schema, which the connection must then read again.
		c.file.undo = append(c.file.undo, func(ctx context.Context) error { return c.exec(ctx, reloadSchema) })
	}
	if _, ok := behaviours[p.name]; !ok && !slices.Contains(tunings, p.name) {
		return nil
	}
	query := "PRAGMA " + p.name
	if p.name == "case_sensitive_like" {
		query = "SELECT 'a' NOT LIKE 'A'"
	}
	was, err := c.value(ctx, query)
	// Write-ahead logging is recorded in the database, like a change to its schema.
	if err != nil || was == "" || p.name == "journal_mode" && (was == "wal" || p.value == "wal") {
		return err
	}
	c.file.undo = append(c.file.undo, func(ctx context.Context) error {
		if is, err := c.value(ctx, query); err != nil || is == was {
			return err
		}
		return c.exec(ctx, fmt.Sprintf("PRAGMA %s = %s", p.name, was))
	})
	return nil
}

// rememberObjects takes a query for a statement that removes each object of a kind.
func (c *conn) rememberObjects(ctx context.Context, removals string) error {
	before, err := c.Query(ctx, removals)
	if err != nil {
		return err
	}
	c.file.undo = append(c.file.undo, func(ctx context.Context) error {
		after, err := c.Query(ctx, removals)
		if err != nil {
			return err
		}
		for _, removal := range after[0] {
			if !slices.ContainsFunc(before[0], func(row []string) bool { return row[0] == removal[0] }) {
				err = errors.Join(err, c.remove(ctx, removal[0]))
			}
		}
		return err
	})
	return nil
}

// remove waits for the end of the transaction if need be: a database that one
// has used stays attached until then.
func (c *conn) remove(ctx context.Context, statement string) error {
	err := c.exec(ctx, statement)
	if err != nil && c.inTransaction {
		c.afterTransaction = append(c.afterTransaction, func(ctx context.Context) error { return c.exec(ctx, statement) })
		return nil
	}
	return err
}
