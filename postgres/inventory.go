package postgres

import "fmt"

// inventory implements [driver.Inventory] from pg_depend.
type inventory struct{}

// dependencies opens a query with the objects that can be depended on, and the edges to
// them that meet a condition. It leaves out the schemas of other tenants, which it
// recognises by their version tables. It also leaves out a table's own indexes, defaults
// and constraints, which are most of a catalog. A view depends on others through its rule.
const dependencies = `WITH schemas AS (
  SELECT n.oid FROM pg_catalog.pg_namespace n WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND (nspname = coalesce(nullif(%[1]s, ''), current_schema())
    OR NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = %[2]s AND relnamespace = n.oid))
), needed (class, id, is_table) AS (
  SELECT 'pg_catalog.pg_namespace'::regclass::oid, oid, false FROM schemas
  UNION ALL SELECT tableoid, oid, relkind IN ('r', 'p') FROM pg_catalog.pg_class
  WHERE relnamespace IN (TABLE schemas) AND relkind NOT IN ('i', 'I')
  UNION ALL SELECT tableoid, oid, false FROM pg_catalog.pg_proc WHERE pronamespace IN (TABLE schemas)
  UNION ALL SELECT tableoid, oid, false FROM pg_catalog.pg_type WHERE typnamespace IN (TABLE schemas)
), edges AS (
  SELECT CASE WHEN r.oid IS NULL THEN d.classid ELSE 'pg_catalog.pg_class'::regclass::oid END AS class,
    coalesce(r.ev_class, d.objid) AS id, d.objsubid AS part, d.refclassid, d.refobjid, ` + isMade + ` AS made
  FROM pg_catalog.pg_depend d JOIN needed n ON n.class = d.refclassid AND n.id = d.refobjid
  LEFT JOIN pg_catalog.pg_rewrite r ON r.tableoid = d.classid AND r.oid = d.objid AND r.rulename = '_RETURN'
  WHERE %[3]s AND d.deptype IN ('n', 'a') AND r.ev_class IS DISTINCT FROM d.refobjid
  AND NOT (is_table AND d.deptype = 'a' AND d.classid IN
    ('pg_catalog.pg_class'::regclass, 'pg_catalog.pg_attrdef'::regclass, 'pg_catalog.pg_constraint'::regclass))
)`

// isMade holds for a row of pg_depend that the open transaction has written. CREATE OR REPLACE writes them anew.
const isMade = "pg_catalog.age(d.xmin) <= 0"

// keyOf is an expression for an object's kind and full name, which does not depend on
// the search path. It is empty for an object that another session has just dropped.
func keyOf(object string) string {
	return "(SELECT coalesce(type || ' ' || identity, '') FROM pg_catalog.pg_identify_object(" + object + "))"
}

func (inventory) ListSQL(schema, table, label string, all bool) string {
	condition := isMade
	if all {
		condition = "true"
	}
	return "(" + fmt.Sprintf(dependencies, quoteText(schema), quoteText(table), condition) + fmt.Sprintf(`
SELECT coalesce(jsonb_agg(object), '[]')::text FROM (
  SELECT jsonb_build_object('label', %s::text, 'key', %s, 'made', bool_or(made),
    'name', (SELECT object_names[cardinality(object_names)]
      FROM pg_catalog.pg_identify_object_as_address(class, id, part)),
    'needs', jsonb_object_agg(%s, refobjid::text)) AS object
  FROM edges GROUP BY class, id, part
) objects)`, quoteText(label), keyOf("class, id, part"), keyOf("refclassid, refobjid, 0"))
}

func (inventory) CheckSQL(schema, table, earlier string) string {
	return "(" + fmt.Sprintf(dependencies, quoteText(schema), quoteText(table), "true") + fmt.Sprintf(`, present AS (
  SELECT jsonb_object_agg(%s, id::text) AS ids
  FROM (SELECT class, id, 0 AS part FROM needed UNION SELECT class, id, part FROM edges) objects
), listed AS (
  SELECT jsonb_array_elements(%s::jsonb) AS object
  UNION ALL SELECT jsonb_array_elements(note::jsonb -> 'objects') FROM %s WHERE version < -1
), checked AS (
  SELECT object, missing, missing AND (
    SELECT bool_and(ids ? key) AND bool_or(ids ->> key <> value) FROM jsonb_each_text(object -> 'needs')) AS taken
  FROM listed, present, LATERAL (SELECT NOT ids ? (object ->> 'key') AS missing) m
)
SELECT CASE WHEN EXISTS (SELECT FROM checked WHERE taken)
  THEN (SELECT jsonb_agg(object || jsonb_build_object('missing', missing, 'taken', taken)) FROM checked)::text
  ELSE 'null' END)`, keyOf("class, id, part"), quoteText(earlier), qualified(schema, table))
}
