package mapbroker

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// wanted is a FROM item with a row for each name: w.namespace, w.name, and w.n
// counting from 1. The arrays are subqueries, which hides their length from the
// planner. It then always uses the catalog's indexes, and never starts the JIT.
func wanted(names []name) string {
	var schemas, objects []string
	for _, n := range names {
		schemas, objects = append(schemas, n.schema), append(objects, n.name)
	}
	return fmt.Sprintf(`(SELECT u.name, u.n, (SELECT oid FROM pg_catalog.pg_namespace
      WHERE nspname = coalesce(nullif(u.schema, ''), current_schema())) AS namespace
    FROM unnest((SELECT %s::name[]),
      (SELECT %s::name[])) WITH ORDINALITY u (schema, name, n)) w`, textArray(schemas), textArray(objects))
}

// existing is a query for those of the tables that exist.
func existing(tables ...name) string {
	var rows []string
	for _, table := range tables {
		schema := "current_schema()"
		if table.schema != "" {
			schema = text(table.schema)
		}
		rows = append(rows, "\n      ("+schema+", "+text(table.name)+")")
	}
	return "SELECT format('%I.%I', schemaname, tablename)::regclass FROM pg_catalog.pg_tables\n" +
		"    WHERE (schemaname, tablename) IN (VALUES" + cmp.Or(strings.Join(rows, ","), " ('', '')") + ") ORDER BY 1"
}

// firstVersionTable is a FROM item, with its WHERE clause, for the first version table's row in pg_class.
func (p *policy) firstVersionTable() string {
	return fmt.Sprintf(`pg_catalog.pg_class
      WHERE relname = %s
        AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = current_schema())`,
		text(p.versionTables[0].name))
}

// probes are one query of the catalog, and then one for each variant's shard rows. An
// index that a concurrent build has left invalid counts as missing.
func (p *policy) probes() []string {
	var relations []name
	for _, s := range p.relations {
		relations = append(relations, s.object.name)
	}
	probes := []string{fmt.Sprintf(`SELECT (SELECT string_agg(w.n::text, ' ') FROM %s
    WHERE (SELECT c.oid FROM pg_catalog.pg_class c WHERE relname = w.name AND relnamespace = w.namespace
      AND (relkind <> 'i' OR (SELECT indisvalid FROM pg_catalog.pg_index WHERE indexrelid = c.oid)))
      IS NULL) AS missing,
  string_agg(concat_ws(':', w.n, p.pronargs, %s), ' ') AS functions,
  (SELECT has_schema_privilege(relnamespace, 'CREATE') AND pg_has_role(relowner, 'USAGE') FROM %s)
    AND NOT current_setting('default_transaction_read_only')::boolean AS may_change,
  %s`, wanted(relations), digestSQL("p.prosrc"), p.firstVersionTable(), p.functionDigestsSQL())}
	for _, table := range p.shardTables {
		probes = append(probes,
			"SELECT count(*) AS present, max(shard_id) + 1 AS populated FROM "+table.quoted()+" WHERE shard_id >= 0")
	}
	return probes
}

// database is what the version rows and the probes say, as this build sees it.
type database struct {
	*policy
	state driver.State

	// rows has each variant's row. One that is absent, or was seeded with a version below 1, has version 0.
	rows            []driver.Record
	lowest, highest int64

	// probed is not set if the probes have no answers, because a table is missing. The rest is then zero.
	probed bool

	// missing are the relations that do not exist. uncallable are the functions
	// that are absent, or take too few arguments.
	missing, uncallable []*statement

	// digests are those of the functions as they are now.
	digests note

	// mayChange is set if the role may run DDL here. If it may not, goodEnough is set if the functions
	// are the template's and no others, as far as their bodies and numbers of arguments tell.
	mayChange, goodEnough bool

	// shardRows has an entry for each variant, if a number of shards is set.
	shardRows []shardRows
}

type shardRows struct{ present, populatedFor int }

type overload struct {
	inputs int
	body   string
}

func (p *policy) readRows(state driver.State) *database {
	db := &database{policy: p, state: state, rows: make([]driver.Record, len(p.variants)), lowest: math.MaxInt64}
	for i, table := range state.Tables {
		if len(table.Records) > 0 {
			db.rows[i] = table.Records[0]
			db.rows[i].Version = max(0, db.rows[i].Version)
		}
		db.lowest, db.highest = min(db.lowest, db.rows[i].Version), max(db.highest, db.rows[i].Version)
	}
	return db
}

// read parses the answers to the probes too.
func (p *policy) read(state driver.State) *database {
	db := p.readRows(state)
	if db.probed = state.Probes != nil; !db.probed {
		return db
	}
	row := state.Probes[0][0]
	db.digests, db.mayChange = parseNote(row[3]), row[2] == "t" && !state.Standby
	for n := range strings.FieldsSeq(row[0]) {
		db.missing = append(db.missing, p.relations[number(n)-1])
	}
	installed := make([][]overload, len(p.functions))
	for entry := range strings.FieldsSeq(row[1]) {
		parts := strings.Split(entry, ":")
		i := number(parts[0]) - 1
		installed[i] = append(installed[i], overload{int(number(parts[1])), parts[2]})
	}
	db.goodEnough = !db.mayChange
	for i, function := range p.functions {
		db.goodEnough = db.goodEnough && len(installed[i]) <= len(p.givers[function])
		for _, s := range p.signatures[function] {
			db.goodEnough = db.goodEnough && slices.ContainsFunc(installed[i], s.gives)
			if !slices.ContainsFunc(installed[i], func(o overload) bool { return o.inputs >= s.function.inputs }) {
				db.uncallable = append(db.uncallable, s)
			}
		}
	}
	for _, rows := range state.Probes[1:] {
		db.shardRows = append(db.shardRows, shardRows{int(number(rows[0][0])), int(number(rows[0][1]))})
	}
	return db
}

// gives reports whether a CREATE FUNCTION has an overload's body, and as many arguments.
func (s *statement) gives(o overload) bool {
	c, body := sqlparse.Cursor(slices.Collect(s.Tokens(dialect))), ""
	for body == "" && c.SkipPast("as") {
		// A function in C has two strings, and the catalog has the second in place of a body.
		for more := true; more && len(c) > 0 && c[0].Kind == sqltext.String; more = c.Accept(",") {
			body = c.Next().Value()
		}
	}
	return o == overload{s.function.inputs, digest(body)}
}

// number reads an integer that the server printed, where NULL counts as 0.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
