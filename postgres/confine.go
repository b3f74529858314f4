package postgres

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// A run in a named schema keeps the rest of the search path, where extensions
// have their types and functions. A name with no schema can therefore lead to a
// neighbour: an object in one of those other schemas. The server says whether a
// neighbour was changed, and the change is refused unless the file named its schema.

// neighboursSQL lists them. The path has the run's schema first, which may not exist yet.
func neighboursSQL(schema string) string {
	return `SELECT o.oid, nspname, name FROM pg_namespace n, LATERAL (
    SELECT oid, relname FROM pg_class WHERE relnamespace = n.oid AND relkind <> 'c'
    UNION ALL SELECT oid, NULL FROM pg_type WHERE typnamespace = n.oid
    UNION ALL SELECT oid, NULL FROM pg_proc WHERE pronamespace = n.oid) o (oid, name)
  WHERE nspname = ANY (current_schemas(false)) AND nspname NOT IN ('pg_catalog', ` + quoteText(schema) + `)`
}

// confinement writes the checks. Its zero value writes none.
type confinement struct {
	schema string

	// schemas are the other ones on the path, and tables has the OIDs of their relations by name.
	schemas []string
	tables  map[string][]string
}

// newConfinement takes the answer to neighboursSQL.
func newConfinement(schema string, neighbours [][]string) confinement {
	if len(neighbours) == 0 {
		return confinement{}
	}
	c := confinement{schema: schema, tables: map[string][]string{}}
	for _, row := range neighbours {
		if c.schemas = union(c.schemas, row[1]); row[2] != "" {
			c.tables[row[2]] = append(c.tables[row[2]], row[0])
		}
	}
	return c
}

// mentions returns the OIDs of the tables that some SQL names with no schema, and
// the schemas that it names. A table that it only refers to in a key is left out.
func (c confinement) mentions(sql string, inBrackets bool) (tables, schemas []string) {
	var names, qualifiedNames []string
	depth := 0
	walk(sql, func(previous, token sqltext.Token, rest string) {
		switch name := token.Name(); {
		case token.Is("("):
			depth++
		case token.Is(")"):
			depth--
		case !token.IsName(), depth > 0 && !inBrackets:
		case isAny(previous, "select", "perform", "call", "function", "procedure", "set"): // It is a routine or a column.
		case previous.Is("."), previous.Is("references"):
			qualifiedNames = union(qualifiedNames, name)
		case strings.HasPrefix(strings.TrimSpace(rest), "."):
			schemas = union(schemas, name)
		case c.tables[name] != nil:
			names = union(names, name)
		}
		if token.IsName() && slices.Contains(c.schemas, token.Name()) && strings.Contains(sql, "search_path") {
			schemas = union(schemas, token.Name())
		}
	})
	for _, name := range names {
		if !slices.Contains(qualifiedNames, name) {
			tables = append(tables, c.tables[name]...)
		}
	}
	return tables, schemas
}

// changingLocks are the transaction's locks on what it may have changed. Drawing
// from a sequence does not count, and neither does being referred to by a key.
const changingLocks = `SELECT coalesce(relation, objid) FROM pg_locks WHERE pid = pg_backend_pid()
    AND mode NOT IN ('AccessShareLock', 'RowShareLock') AND coalesce(relation, objid) IS NOT NULL
    AND (mode <> 'RowExclusiveLock' OR relation NOT IN (SELECT seqrelid FROM pg_sequence))`

// stateSQL describes a table t in a way that differs once the transaction has changed it.
const stateSQL = `concat_ws(' ', (SELECT ctid FROM pg_class WHERE oid = t), pg_stat_get_xact_tuples_inserted(t),
    pg_stat_get_xact_tuples_updated(t), pg_stat_get_xact_tuples_deleted(t),
    (SELECT count(*) FROM (` + changingLocks + `) locks (held) WHERE held = t))`

// aroundStatement returns what goes before and after a statement that has the
// names of some neighbours. A statement outside a transaction cannot be undone,
// and is refused beforehand.
func (c confinement) aroundStatement(tables []string, bare bool) (before, after string) {
	reached := `FROM unnest(` + array(tables) + `::oid[]) t WHERE pg_table_is_visible(t) AND current_schema() = ` + quoteText(c.schema)
	const name = "(pg_identify_object('pg_class'::regclass, t, 0)).identity"
	if bare {
		return c.refuse("SELECT " + name + " " + reached), ""
	}
	before = block("PERFORM set_config('pawl.reached', (SELECT coalesce(jsonb_agg(jsonb_build_array(t, " + name + ", " + stateSQL + ")), '[]')::text " +
		reached + "), true);")
	return before, c.refuse(`SELECT noted->>1 FROM jsonb_array_elements(nullif(current_setting('pawl.reached'), '')::jsonb) noted,
    LATERAL (SELECT (noted->>0)::oid) reached (t) WHERE noted->>2 <> ` + stateSQL)
}

// linkedSQL lists the tables that a change within the schema can lock: those that its keys refer to, and its tables' parents.
func (c confinement) linkedSQL() string {
	own := "to_regnamespace(" + quoteText(quoteName(c.schema)) + ")"
	return `SELECT confrelid FROM pg_constraint WHERE connamespace = ` + own + `
    UNION ALL SELECT conindid FROM pg_constraint WHERE connamespace = ` + own + `
    UNION ALL SELECT inhparent FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE relnamespace = ` + own
}

// beforeStep and afterStep catch a name that is computed, or is in a stored
// routine. They note the neighbours first, as one that is dropped leaves the catalog.
func (c confinement) beforeStep() string {
	return `set_config('pawl.neighbours', (SELECT coalesce(jsonb_object_agg(oid, ARRAY[nspname, name]), '{}')::text
  FROM (` + neighboursSQL(c.schema) + `) neighbours
  WHERE oid NOT IN (` + changingLocks + ` UNION ALL ` + c.linkedSQL() + `)), true)`
}

func (c confinement) afterStep(namedSchemas []string) string {
	return c.refuse(`SELECT schema || '.' || coalesce(name, '…')
  FROM (SELECT nullif(current_setting('pawl.neighbours'), '')::jsonb OFFSET 0) noted (neighbours),
    (` + changingLocks + ` EXCEPT (` + c.linkedSQL() + `)) locks (held),
    LATERAL (SELECT neighbours->held::text->>0, neighbours->held::text->>1) neighbour (schema, name)
  WHERE schema IS NOT NULL AND schema <> ALL (` + array(namedSchemas) + `)
    AND NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = held)
    AND NOT EXISTS (SELECT FROM pg_proc WHERE oid >= ` + firstUserOID + `
      AND strpos(replace(lower(prosrc), '"', ''), lower(schema || '.' || name)) > 0)
  ORDER BY name`)
}

// refuse raises an error if a query finds a name.
func (c confinement) refuse(query string) string {
	return block(`
DECLARE changed text; BEGIN
  FOR changed IN ` + query + `
  LOOP
    RAISE 'a name with no schema leads to %, and this run is in the schema %', changed, ` + quoteText(c.schema) + `
      USING ERRCODE = '` + pawlRefuses + `', HINT = 'Write the name with the schema that is meant.';
  END LOOP;
END;
`)
}
