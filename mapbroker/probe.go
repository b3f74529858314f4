package mapbroker

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// wanted is a FROM item with a row for each name: w.namespace, w.name, and w.n
// counting from 1. The arrays are subqueries, which hides their length from the
// planner. It then always uses the catalog's indexes, and never starts the JIT.
func wanted(names []name) string {
	var schemas, objects []string
	for _, n := range names {
		schemas, objects = append(schemas, n.schema), append(objects, n.name)
	}
	if !slices.ContainsFunc(schemas, func(schema string) bool { return schema != "" }) {
		schemas = nil
	}
	return fmt.Sprintf(`(SELECT u.name, u.n, CASE WHEN u.schema <> ''
      THEN (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = u.schema)
      ELSE (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = current_schema()) END AS namespace
    FROM unnest((SELECT %s::name[]), (SELECT %s::name[])) WITH ORDINALITY u (schema, name, n)) w`,
		textArray(schemas), textArray(objects))
}

// relationOID is an expression for the OID of the relation that w names. It is NULL if
// the relation is missing, or is an index that a concurrent build has left invalid.
const relationOID = `(SELECT c.oid FROM pg_catalog.pg_class c WHERE relname = w.name AND relnamespace = w.namespace
    AND (relkind <> 'i' OR (SELECT indisvalid FROM pg_catalog.pg_index WHERE indexrelid = c.oid)))`

// firstVersionTable is a FROM item, with its WHERE clause, for the first version table's row in pg_class.
func (p *policy) firstVersionTable() string {
	return fmt.Sprintf(`pg_catalog.pg_class
    WHERE relname = %s AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = current_schema())`,
		text(p.versionTables[0]))
}

// probes are one query of the catalog, and then one for each variant's shard rows.
func (p *policy) probes() []string {
	relations := make([]name, len(p.template.relations))
	for i, s := range p.template.relations {
		relations[i] = s.object.name
	}
	probes := []string{fmt.Sprintf(`SELECT (SELECT string_agg(w.n::text, ' ') FROM %s WHERE %s IS NULL) AS missing,
  %s AS digests,
  string_agg(concat_ws(':', w.n, p.pronargs, %s), ' ') AS functions,
  (SELECT has_schema_privilege(relnamespace, 'CREATE') AND pg_has_role(relowner, 'USAGE') FROM %s)
    AND NOT current_setting('default_transaction_read_only')::boolean AS may_change
FROM %s`,
		wanted(relations), relationOID, p.functionDigestsSQL(), digestSQL("p.prosrc"),
		p.firstVersionTable(), p.template.installedFunctions())}
	if p.shardsWanted {
		for _, table := range p.shardTables {
			probes = append(probes,
				"SELECT count(*) AS present, max(shard_id) + 1 AS populated FROM "+table.quoted()+" WHERE shard_id >= 0")
		}
	}
	return probes
}

// findings is the probes' answer.
type findings struct {
	// missing are the template's relations that do not exist.
	missing []*statement

	// functions are the digests of the functions as they are now.
	functions functionDigests

	// uncallable are the functions that are absent, or take too few arguments.
	uncallable []*statement

	// sameBodies is set if the functions are the template's and no others, as far
	// as their bodies and numbers of arguments tell.
	sameBodies bool

	// mayChange is set if the role may run DDL here.
	mayChange bool

	// shards has an entry for each variant, if a number of shards is set.
	shards []shardRows
}

type shardRows struct{ present, populatedFor int }

type overload struct {
	inputs int
	body   string
}

// read parses the answers to the probes. It returns nil if there are none, because a table is missing.
func (p *policy) read(state driver.State) *findings {
	if state.Probes == nil {
		return nil
	}
	row := state.Probes[0][0]
	found := &findings{
		functions:  parseNote(row[1]).functions,
		sameBodies: true,
		mayChange:  row[3] == "t" && !state.Standby,
	}
	for n := range strings.FieldsSeq(row[0]) {
		found.missing = append(found.missing, p.template.relations[number(n)-1])
	}
	installed := make([][]overload, len(p.template.functions))
	for entry := range strings.FieldsSeq(row[2]) {
		parts := strings.Split(entry, ":")
		i := number(parts[0]) - 1
		installed[i] = append(installed[i], overload{number(parts[1]), parts[2]})
	}
	for i, f := range p.template.functions {
		found.compare(f, installed[i])
	}
	for _, rows := range state.Probes[1:] {
		found.shards = append(found.shards, shardRows{number(rows[0][0]), number(rows[0][1])})
	}
	return found
}

func (f *findings) compare(function *function, installed []overload) {
	f.sameBodies = f.sameBodies && len(installed) <= len(function.overloads)
	for _, s := range function.overloads {
		if s.transient {
			continue
		}
		f.sameBodies = f.sameBodies && slices.Contains(installed, overload{s.inputs, digest(s.body)})
		if !slices.ContainsFunc(installed, func(o overload) bool { return o.inputs >= s.inputs }) {
			f.uncallable = append(f.uncallable, s)
		}
	}
}

// number reads an integer that the server printed, where NULL counts as 0.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// existingTables is an expression that lists those of the tables that exist, or
// is NULL.
func existingTables(tables []name) string {
	return fmt.Sprintf("(SELECT string_agg(w.name, ', ') FROM %s WHERE %s IS NOT NULL)", wanted(tables), relationOID)
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// textArray is one literal, which the server reads much faster than ARRAY[...].
func textArray(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = `"` + arrayEscapes.Replace(item) + `"`
	}
	return text("{" + strings.Join(quoted, ",") + "}")
}
