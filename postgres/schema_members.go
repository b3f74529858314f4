package postgres

// The catalog has no index on an object's schema, so asking pg_class for a schema's tables reads the
// tables of every tenant. pg_depend has one. These expressions give arrays of OIDs,
// which the planner looks up by index.

// membersOf lists the objects of one catalog that are in some schemas. An index is not among them.
func membersOf(schemas, catalog string) string {
	return "ARRAY(SELECT objid FROM pg_catalog.pg_depend WHERE refclassid = 'pg_catalog.pg_namespace'::regclass " +
		"AND refobjid = ANY (" + schemas + ") AND classid = 'pg_catalog." + catalog + "'::regclass)"
}

// schemaNamed is an array of one schema, or of none if it does not exist.
func schemaNamed(name string) string {
	return "ARRAY(SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = " + quoteText(name) + ")"
}

// schemasOnPath is an array of the schemas on the search path.
const schemasOnPath = "ARRAY(SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = ANY (current_schemas(false)))"
