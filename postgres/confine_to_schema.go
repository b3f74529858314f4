package postgres

import (
	"regexp"
	"slices"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// A run in a named schema keeps the rest of the search path, where extensions have
// their types and functions. A name with no schema can therefore lead to a neighbour:
// an object in one of those other schemas. The server says which neighbours a file
// has changed, and the file is refused unless it named each of them with its schema.

// confinement writes the checks for a schema. An empty one needs none.
type confinement string

// otherSchemas is an array of the other schemas on the search path. The run's own schema need not exist yet.
func (c confinement) otherSchemas() string {
	return `ARRAY(SELECT oid FROM pg_namespace
    WHERE nspname = ANY (current_schemas(false)) AND nspname NOT IN ('pg_catalog', ` + quoteText(string(c)) + `))`
}

// anyNeighbourSQL gives a row if the other schemas hold anything. The ORDER BY makes
// the planner use the index.
func (c confinement) anyNeighbourSQL() string {
	return `SELECT 1 FROM pg_depend
WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (` + c.otherSchemas() + `)
  AND classid IN ('pg_class'::regclass, 'pg_type'::regclass, 'pg_proc'::regclass) ORDER BY refobjid LIMIT 1`
}

func (c confinement) neighboursSQL() string {
	members := func(catalog string) string { return membersOf(c.otherSchemas(), catalog) }
	return `SELECT o.oid, (SELECT nspname FROM pg_namespace WHERE oid = namespace), name, is_relation FROM (
    SELECT oid, relnamespace, relname, true FROM pg_class
      WHERE relkind <> 'c' AND oid = ANY (` + members("pg_class") + `
      || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (` + members("pg_class") + `)))
    UNION ALL SELECT oid, typnamespace, typname, false FROM pg_type
      WHERE oid = ANY (` + members("pg_type") + `) AND typtype IN ('e', 'd', 'c', 'r')
    UNION ALL SELECT oid, pronamespace, proname, false FROM pg_proc WHERE oid = ANY (` + members("pg_proc") + `)
  ) o (oid, namespace, name, is_relation)`
}

// mentions is how some SQL names the objects that it may change.
type mentions struct {
	// qualified are written "schema.name", and targets have no schema.
	qualified, targets []string

	// setsPath is set if it chooses its own search path.
	setsPath bool
}

var (
	afterSchema = regexp.MustCompile(`^\s*\.\s*("(?:[^"]|"")+"|[\w$\pL]+)`)

	// afterSet matches what follows SET or set_config.
	afterSet = regexp.MustCompile(`(?i)^[\s(']*(?:(?:session|local)\s+)?search_path(\s*(?:to|=)\s*default\b)?`)
)

func (m *mentions) add(sql string) {
	m.qualified, m.targets = slices.Clip(m.qualified), slices.Clip(m.targets)
	statement, deletes := sqltext.Statement{SQL: sql}, false
	isDefinition, isRoutine := statement.StartsWith(dialect, "create", "alter"), definesRoutine(statement)
	walk(sql, func(previous, token sqltext.Token, rest string) {
		isRead := previous.IsAny("join", "references", "like", "using") || previous.Is("from") && !deletes
		deletes = token.Is("from") && previous.Is("delete")
		if token.IsAny("set", "set_config") && !isDefinition {
			match := afterSet.FindStringSubmatch(rest)
			m.setsPath = m.setsPath || match != nil && match[1] == ""
		}
		if !token.IsName() || isRead {
			return
		}
		if match := afterSchema.FindStringSubmatch(rest); match != nil {
			name := sqlparse.Head(sqltext.Statement{SQL: match[1]}, dialect, 1)[0].Name()
			m.qualified = union(m.qualified, token.Name()+"."+name)
		} else if !isRoutine && previous.IsAny(wordsBeforeTarget...) {
			m.targets = union(m.targets, token.Name())
		}
	})
}

// wordsBeforeTarget are the key words that come just before the name of a relation that a statement may change.
var wordsBeforeTarget = []string{
	"into", "update", "from", "table", "truncate", "exists", "only", "on", "index", "view", "concurrently",
}

// changingLocks lists the objects that the transaction may have changed, going by its locks. It leaves out the
// locks for changes to rows, which [stateSQL] counts, and for drawing from a sequence, which is not a change.
const changingLocks = `SELECT coalesce(relation, objid) FROM pg_locks WHERE pid = pg_backend_pid()
    AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock') AND coalesce(relation, objid) IS NOT NULL`

// stateSQL gives a text that changes when the transaction changes the rows or the
// definition of the relation o.
const stateSQL = `concat_ws(' ', ` +
	`(SELECT (relname, relnamespace, relnatts, relfilenode, relacl) FROM pg_class WHERE oid = o),
    pg_stat_get_xact_tuples_inserted(o), pg_stat_get_xact_tuples_updated(o), pg_stat_get_xact_tuples_deleted(o))`

// linkedSQL lists what a change within the schema can lock: the tables that its keys refer to, and its tables' parents.
func (c confinement) linkedSQL() string {
	own := membersOf(schemaNamed(string(c)), "pg_class")
	return `SELECT unnest(ARRAY[confrelid, conindid]) FROM pg_constraint WHERE conrelid = ANY (` + own + `)
    UNION ALL SELECT inhparent FROM pg_inherits WHERE inhrelid = ANY (` + own + `
      || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (` + own + `)))`
}

// before notes the neighbours before a file runs, since one that is dropped leaves the
// catalog. With each it notes the tables whose changes reach it: through an index, a key, a
// sequence, a partition or a view. Every tenant may have a key to the same table, so only the
// first 200 keys count. A change that comes through a later key has to name the neighbour too.
func (c confinement) before() string {
	return `set_config('pawl.neighbours', (SELECT coalesce(jsonb_agg(noted), '[]')::text FROM (
  SELECT o, schema, name, CASE WHEN is_relation THEN ` + stateSQL + ` END AS state,
    o IN (` + changingLocks + ` UNION ALL ` + c.linkedSQL() + `) AS locked,
    ARRAY(SELECT relnamespace::regnamespace || '.' || relname FROM pg_class WHERE is_relation AND oid = ANY (ARRAY(
      SELECT refobjid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = o
      UNION ALL SELECT unnest(ARRAY[indrelid, indexrelid]) FROM pg_index WHERE indexrelid = o
      UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = o
      UNION ALL SELECT confrelid FROM pg_constraint WHERE conrelid = o
      UNION ALL SELECT (SELECT conrelid FROM pg_constraint WHERE oid = objid) FROM (SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = o AND classid = 'pg_constraint'::regclass
        ORDER BY refobjsubid LIMIT 200) keys
      UNION ALL SELECT relid FROM pg_partition_ancestors(o)))) AS through
  FROM (` + c.neighboursSQL() + `) neighbours (o, schema, name)) noted), true)`
}

// after refuses a change to a neighbour in two cases: if neither the file nor a stored
// routine names it with its schema, or if the file also names it without. The CASE
// keeps the planner from searching the routines for a neighbour that has not changed.
func (c confinement) after(named mentions) string {
	return c.refuse(`SELECT schema || '.' || name ` +
		`FROM jsonb_to_recordset(nullif(current_setting('pawl.neighbours'), '')::jsonb)
    noted (o oid, schema text, name text, state text, locked bool, through text[])
  WHERE CASE WHEN (state IS NOT NULL AND state <> ` + stateSQL + `
      OR NOT locked AND o IN (` + changingLocks + `) AND o NOT IN (` + c.linkedSQL() + `))
    THEN (name = ANY (` + array(named.targets) +
		`) AND to_regclass(format('%I.%I', ` + quoteText(string(c)) + `, name)) IS NULL
      OR NOT (through || (schema || '.' || name)) && ` + array(named.qualified) + `
      AND NOT EXISTS (SELECT FROM pg_proc, unnest(through || (schema || '.' || name)) spelled
        WHERE oid >= ` + firstUserOID + ` AND strpos(replace(lower(prosrc), '"', ''), lower(spelled)) > 0
          OR proconfig::text LIKE '%search_path%' AND name = ANY (regexp_split_to_array(lower(prosrc), '\W+')))) END
  ORDER BY o`)
}

// beforeBare checks a statement that cannot be undone before it runs. Nothing tells what it will do, but
// to reach a table SQL must either spell the name or build a statement. So a neighbour is refused if the
// statement or any routine has its name with no schema, or has EXECUTE.
func (c confinement) beforeBare(statement sqltext.Statement) string {
	if work := indexWorkOf(statement); work != nil && work.Action == createIndex && isConcurrent(statement) {
		// The index goes in its table's schema, so its own name leads nowhere.
		return c.refuseVisible("ARRAY[name] = parse_ident(" + quoteText(work.Target) + ")::name[]")
	} else if refusesTransaction(statement) { // It has one target, and runs no routine that writes.
		var named mentions
		named.add(statement.SQL)
		return c.refuseVisible("name = ANY (" + array(named.targets) + ")")
	}
	const unqualifiedWord = `(?<![.\w])(?!execute\s+(?:function|procedure|on)\M)\w+`
	return c.refuseVisible(`ARRAY['execute', substring(lower(name) FROM ` + quoteText(`\w+`) + `)] && ARRAY(
    SELECT DISTINCT (regexp_matches(lower(replace(source, '"', '')), ` + quoteText(unqualifiedWord) + `, 'g'))[1]
    FROM (SELECT ` + quoteText(statement.SQL) + `
      UNION SELECT CASE WHEN lanname IN ('sql', 'plpgsql') THEN prosrc ELSE 'execute' END
      FROM pg_proc p JOIN pg_language l ON l.oid = prolang
      WHERE p.oid >= ` + firstUserOID + ` AND lanname NOT IN ('c', 'internal')
        AND coalesce(proconfig::text, '') NOT LIKE '%search_path%' AND pronamespace::regnamespace::text <> 'pawl_verify'
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
    ) code (source)) COLLATE "C"`)
}

var setvalArgument = regexp.MustCompile(
	`(?i)\bsetval"?\s*\(\s*(?:(?:pg_catalog\.)?pg_get_serial_sequence\s*\(\s*)?'+([^'.]+)'`)

// beforeSetval refuses to move a neighbour's sequence, which no rollback would move back.
func (c confinement) beforeSetval(statement sqltext.Statement) string {
	var names []string
	for _, match := range setvalArgument.FindAllStringSubmatch(statement.SQL, -1) {
		names = append(names, match[1])
	}
	return c.refuseVisible("oid IN (SELECT to_regclass(given) FROM unnest(" + array(names) + ") given)")
}

// refuseVisible refuses a neighbour that meets a condition, if its name without a schema leads to it.
func (c confinement) refuseVisible(condition string) string {
	return c.refuse(`SELECT nspname || '.' || name FROM (` + c.neighboursSQL() + `) neighbours
  WHERE pg_table_is_visible(oid) AND (` + condition + `) ORDER BY oid`)
}

// refuse raises an error if a query finds a name.
func (c confinement) refuse(query string) string {
	return block(`
DECLARE changed text; jit text := current_setting('jit'); BEGIN
  PERFORM set_config('jit', 'off', true); -- A large catalog would have the query compiled, which is slower.
  FOR changed IN ` + query + `
  LOOP
    RAISE 'a name with no schema can lead to %, and this run is in the schema %', changed, ` + quoteText(string(c)) + `
      USING ERRCODE = '` + pawlRefuses +
		`', HINT = 'Write the schema that is meant, or have the file set its own search_path, '
        'as in SELECT set_config(''search_path'', quote_ident(current_schema), false).';
  END LOOP;
  PERFORM set_config('jit', jit, true);
END;
`)
}
