package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// indexWork is what a statement does to indexes. Done concurrently, it commits in
// stages, and can stop with an index that is there but invalid. As JSON it is the
// statement's trace, which is a stored format.
type indexWork struct {
	// Action is createIndex, dropIndex, or "reindex" and the kind of its target.
	Action string `json:"action"`

	// Target is the table of a new index, and otherwise what the statement names. It is quoted.
	Target string `json:"target,omitempty"`

	// Name is the name of the new index, unless the server chooses it.
	Name string `json:"name,omitempty"`

	// Count is how many indexes matched this description before the statement ran.
	Count *int64 `json:"count,omitempty"`
}

const (
	createIndex = "create"
	dropIndex   = "drop"
)

// indexWorkOf returns nil for any statement but CREATE INDEX, DROP INDEX and REINDEX.
func indexWorkOf(s sqltext.Statement) *indexWork {
	if !s.StartsWith(dialect, "create index", "create unique index", "drop index", "reindex") {
		return nil
	}
	c := sqlparse.Head(s, dialect, 32)
	work := &indexWork{Action: c.Next().Name()}
	if c.Accept("(") {
		c.SkipPast(")")
	}
	c.Accept("unique")
	if kind := c.Next().Name(); work.Action == "reindex" {
		work.Action += " " + kind
	}
	c.Accept("concurrently")
	_ = c.Accept("if", "not", "exists") || c.Accept("if", "exists")
	if work.Action == createIndex {
		if !c.Accept("on") {
			work.Name = c.Next().Name()
			c.Accept("on")
		}
		c.Accept("only")
	}
	var names []string
	for _, part := range c.QualifiedName() {
		names = append(names, quoteName(part.Name()))
	}
	work.Target = strings.Join(names, ".")
	return work
}

func (w *indexWork) target() string { return "to_regclass(" + quoteText(w.Target) + ")" }

// indexes is the FROM and WHERE of a query for the indexes that the work may
// have made or dropped. A partitioned index is rightly invalid until it has all
// its partitions, and is left out.
func (w *indexWork) indexes() string {
	const from = "FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE c.relkind = 'i' AND "
	target, tables := w.target(), "true"
	switch w.Action {
	case dropIndex:
		return from + "c.oid = " + target
	case createIndex:
		if w.Name == "" {
			return from + "c.relname ~ '_idx[0-9]*$' AND i.indrelid = " + target
		}
		return from + "c.relname = " + quoteText(w.Name) + "::name " +
			"AND c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = " + target + ")"
	case "reindex index":
		target = "(SELECT indrelid FROM pg_index WHERE indexrelid = " + target + ")"
		fallthrough
	case "reindex table":
		tables = "t.oid = " + target + " OR t.oid IN (SELECT relid FROM pg_partition_tree(" + target + "))"
	case "reindex schema":
		tables = "t.relnamespace = to_regnamespace(" + quoteText(w.Target) + ")"
	}
	return from + "c.relname ~ '_cc(new|old)[0-9]*$' " +
		"AND pg_has_role(c.relowner, 'USAGE') AND has_schema_privilege(c.relnamespace, 'USAGE') " +
		"AND i.indrelid IN (SELECT unnest(ARRAY[t.oid, t.reltoastrelid]) FROM pg_class t WHERE " + tables + ")"
}

// dropInvalid drops what an earlier attempt left invalid, and nothing if there was none.
func (w *indexWork) dropInvalid() string {
	leftovers := w.indexes() + " AND NOT i.indisvalid"
	if w.Name == "" {
		// With no name to go by, an invalid index may be somebody else's, half built.
		leftovers += " AND NOT EXISTS (SELECT FROM pg_locks l JOIN pg_stat_progress_create_index p USING (pid) " +
			"WHERE l.relation = i.indrelid AND p.datname = current_database())"
	}
	return block("\n  DECLARE leftover regclass; BEGIN FOR leftover IN SELECT c.oid " + leftovers +
		"\n  LOOP EXECUTE 'DROP INDEX ' || leftover; END LOOP; END;\n")
}

func (w *indexWork) countSQL() string {
	if w.Action == dropIndex {
		return "(SELECT count(*) " + w.indexes() + ")"
	}
	return "(SELECT count(*) " + w.indexes() + " AND i.indisvalid)"
}

// traceSQL has the server resolve the target, since a later run will not have the file's search path.
func (w *indexWork) traceSQL() string {
	written, _ := json.Marshal(w) // It holds only strings.
	trace := quoteText(string(written)) + "::jsonb"
	if w.Action == createIndex || w.Action == dropIndex {
		trace += " || coalesce((SELECT jsonb_build_object('target', identity, 'count', " + w.countSQL() + ") " +
			"FROM pg_identify_object('pg_class'::regclass, " + w.target() + ", 0) WHERE identity IS NOT NULL), '{}')"
	}
	return "(" + trace + ")::text"
}

func parseTrace(trace string) (*indexWork, error) {
	var work indexWork
	if err := json.Unmarshal([]byte(trace), &work); err != nil {
		return nil, fmt.Errorf("the note on an interrupted statement is not one that pawl wrote: restore it: %w", err)
	}
	return &work, nil
}

// underWay returns queries that give a row while a statement that has outlived its client
// may still change the count. Such a statement holds or awaits its table's lock until just
// before its last commit. From then on it holds the index's row in the catalog.
func (w *indexWork) underWay() []string {
	tables := "SELECT i.indrelid " + w.indexes()
	if w.Action == createIndex {
		tables = w.target()
	}
	return []string{
		"SELECT 1 FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE l.mode = 'ShareUpdateExclusiveLock' " +
			"AND a.usename IS NOT NULL AND a.datname = current_database() AND l.relation IN (" + tables + ")",
		"SELECT 1 " + w.indexes() + " AND i.xmax IN (SELECT transactionid FROM pg_locks)",
	}
}

// Inspect implements [driver.Inspector].
func (c *conn) Inspect(ctx context.Context, trace string) (driver.Outcome, error) {
	work, err := parseTrace(trace)
	if err != nil {
		return driver.UnknownOutcome, err
	}
	// In this order, a build that ends in between is counted.
	answers, err := c.Query(ctx, append(work.underWay(), "SELECT "+work.countSQL())...)
	switch {
	case err != nil:
		return driver.UnknownOutcome, fmt.Errorf("look at the index of an interrupted migration: %w", err)
	case len(answers[0])+len(answers[1]) > 0:
		return driver.UnknownOutcome, driver.ErrBusy
	case work.Count == nil:
		return driver.UnknownOutcome, nil
	}
	switch gained := integer([]byte(answers[2][0][0])) - *work.Count; {
	case gained == 0:
		return driver.HadNoEffect, nil
	case gained == 1 && work.Action == createIndex, gained == -1 && work.Action == dropIndex:
		return driver.TookEffect, nil
	}
	return driver.UnknownOutcome, nil
}

// mayHaveInvalidIndex reports whether the database may have an invalid index. It asks
// once in a run, so that a CREATE INDEX IF NOT EXISTS can usually skip its clean-up.
func (a *application) mayHaveInvalidIndex() bool {
	s := &a.conn.session
	if a.conn.tables.ledger.Schema != "" {
		return true // Among many tenants the question would cost more than the clean-up.
	}
	if s.hasInvalidIndex == nil {
		// An error comes again with the next round trip.
		answers, err := a.conn.rows(a.ctx, "SELECT 1 FROM pg_index WHERE NOT indisvalid LIMIT 1")
		s.hasInvalidIndex = new(err != nil || len(answers[0]) > 0)
	}
	return *s.hasInvalidIndex
}
