package stepwise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// indexWork is what a PostgreSQL statement does to indexes. Done concurrently, it
// commits in stages, and can stop with an index that is there but invalid.
type indexWork struct {
	// Action is createIndex, dropIndex, or "reindex" and the kind of its target.
	Action string `json:"action"`

	// Target is the table of a new index, and otherwise what the statement names.
	// It is quoted, and qualified if the statement's is.
	Target string `json:"target,omitempty"`

	// Name is the new index's, unless the server chooses it.
	Name string `json:"name,omitempty"`

	qualified bool
}

const (
	createIndex = "create"
	dropIndex   = "drop"
)

// indexWorkOf returns nil for any statement but CREATE INDEX, DROP INDEX and REINDEX.
func indexWorkOf(s sqltext.Statement) *indexWork {
	if !startsWith(s, sqltext.Postgres, "create index", "create unique index", "drop index", "reindex") {
		return nil
	}
	c := sqltext.Cursor(slices.Collect(s.Tokens(sqltext.Postgres)))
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
		names = append(names, sqltext.Postgres.QuoteName(part.Name()))
	}
	work.Target, work.qualified = strings.Join(names, "."), len(names) > 1
	return work
}

// beingBuilt holds for the index i while any session builds one on its table.
const beingBuilt = "EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_progress_create_index p USING (pid) " +
	"WHERE l.relation = i.indrelid AND p.datname = pg_catalog.current_database())"

// indexes is the FROM and WHERE of a query for the indexes that the work may
// have made or dropped. A partitioned index is rightly invalid until it has all
// its partitions, and is left out.
func (w *indexWork) indexes() string {
	const from = "FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid WHERE c.relkind = 'i' AND "
	quote := sqltext.Postgres.QuoteText
	target := "pg_catalog.to_regclass(" + quote(w.Target) + ")"
	tables := "true"
	switch w.Action {
	case dropIndex:
		return from + "c.oid = " + target
	case createIndex:
		if w.Name == "" {
			return from + "c.relname ~ '_idx[0-9]*$' AND i.indrelid = " + target
		}
		return from + "c.relname = " + quote(w.Name) + "::name AND c.relnamespace = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = " + target + ")"
	case "reindex index":
		target = "(SELECT indrelid FROM pg_catalog.pg_index WHERE indexrelid = " + target + ")"
		fallthrough
	case "reindex table":
		tables = "t.oid = " + target + " OR t.oid IN (SELECT relid FROM pg_catalog.pg_partition_tree(" + target + "))"
	case "reindex schema":
		tables = "t.relnamespace = pg_catalog.to_regnamespace(" + quote(w.Target) + ")"
	}
	return from + "c.relname ~ '_cc(new|old)[0-9]*$' AND pg_catalog.pg_has_role(c.relowner, 'USAGE') AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE') " +
		"AND i.indrelid IN (SELECT pg_catalog.unnest(ARRAY[t.oid, t.reltoastrelid]) FROM pg_catalog.pg_class t WHERE " + tables + ")"
}

// cleanUp drops what an earlier attempt left invalid, and nothing if there was
// none. It stands for the statement at in errors.
func (w *indexWork) cleanUp(at sqltext.Statement) sqltext.Statement {
	leftovers := w.indexes() + " AND NOT i.indisvalid"
	if w.Name == "" {
		// With no name to go by, an invalid index may be somebody else's, half built.
		leftovers += " AND NOT " + beingBuilt
	}
	body := "DECLARE leftover regclass; BEGIN\n  FOR leftover IN SELECT c.oid " + leftovers + "\n  LOOP EXECUTE 'DROP INDEX ' || leftover; END LOOP;\nEND"
	tag := "$pawl$"
	for strings.Contains(body, tag) {
		tag = "$_" + tag[1:]
	}
	at.SQL, at.Kind = "DO "+tag+body+tag, sqltext.Ordinary
	return at
}

// effect is what a statement that has run to its end adds to the count.
func (w *indexWork) effect() int {
	if w.Action == dropIndex {
		return -1
	}
	return 1
}

func (w *indexWork) countSQL() string {
	if w.Action == dropIndex {
		return "(SELECT count(*) " + w.indexes() + ")"
	}
	return "(SELECT count(*) " + w.indexes() + " AND i.indisvalid)"
}

// underWay returns queries that give a row while a statement that has outlived its
// client may still change the count. It has or awaits its table's lock until just
// before its last commit, and from then on has the index's row in the catalog.
func (w *indexWork) underWay() []string {
	tables := "SELECT i.indrelid " + w.indexes()
	if w.Action == createIndex {
		tables = "pg_catalog.to_regclass(" + sqltext.Postgres.QuoteText(w.Target) + ")"
	}
	return []string{
		"SELECT 1 FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid) WHERE l.mode = 'ShareUpdateExclusiveLock' " +
			"AND a.usename IS NOT NULL AND a.datname = pg_catalog.current_database() AND l.relation IN (" + tables + ")",
		"SELECT 1 " + w.indexes() + " AND i.xmax IN (SELECT transactionid FROM pg_catalog.pg_locks)",
	}
}

// errUnderWay ends a run, to be tried again. Waiting within it would never end,
// since the statement may itself wait for the transaction that has the lock.
var errUnderWay = errors.New("wait for the index build of an interrupted migration")

// count returns errUnderWay while there is such a statement.
func (w *indexWork) count(ctx context.Context, querier driver.Querier) (int, error) {
	// In this order, a build that ends in between is counted.
	answers, err := querier.Query(ctx, append(w.underWay(), "SELECT "+w.countSQL())...)
	switch {
	case err != nil:
		return 0, fmt.Errorf("look at the index of an interrupted migration: %w", err)
	case len(answers[0])+len(answers[1]) > 0:
		return 0, errUnderWay
	}
	return strconv.Atoi(answers[2][0][0])
}

// skipsExistingIndex is whether a statement is CREATE INDEX IF NOT EXISTS, which
// reports success over an invalid index.
func skipsExistingIndex(s sqltext.Statement) bool {
	return s.HasPrefix(sqltext.Postgres, "create", "index", "if", "not") || s.HasPrefix(sqltext.Postgres, "create", "unique", "index", "if", "not")
}

// hasInvalidIndex asks once in a run, to spare every such statement a clean-up.
// A plan made without a database has to assume so.
func (p *planner) hasInvalidIndex(ctx context.Context) (bool, error) {
	if p.view.Querier == nil {
		return true, nil
	}
	if p.invalidIndexes == nil {
		answers, err := p.view.Querier.Query(ctx, "SELECT count(*) FROM pg_catalog.pg_index WHERE NOT indisvalid")
		if err != nil {
			return false, fmt.Errorf("look for invalid indexes: %w", err)
		}
		p.invalidIndexes = new(answers[0][0][0] != "0")
	}
	return *p.invalidIndexes, nil
}
