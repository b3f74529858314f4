package pgcatalog

import (
	"embed"
	"fmt"
	"strings"
	"text/template"
)

//go:embed relations.sql attachments.sql functions.sql types.sql rest.sql others.sql
var sqlFiles embed.FS

// Settings returns the settings that [Queries] need in order to print the same text on
// every connection, and to find each object by index. Put SET or SET LOCAL before each.
func Settings() []string {
	return []string{
		"search_path = pg_catalog, pg_temp", "quote_all_identifiers = off", "standard_conforming_strings = on",
		"datestyle = 'ISO, MDY'", "intervalstyle = postgres", "timezone = 'UTC'", "extra_float_digits = 3",
		"bytea_output = hex", "jit = off", "enable_seqscan = off", "enable_hashjoin = off", "enable_mergejoin = off",
		"enable_bitmapscan = off", "join_collapse_limit = 1", "from_collapse_limit = 1", "enable_memoize = off",
		"enable_material = off", "max_parallel_workers_per_gather = 0", "plan_cache_mode = force_generic_plan",
	}
}

// Queries each give a row of JSON for every object. See [AsText].
type Queries struct {
	// Relations, Functions and Types describe some objects and their parts.
	Relations, Functions, Types string

	// Attachments describes the parts that few relations have: triggers, row policies,
	// rewrite rules and statistics. It is separate because a subquery takes time to start
	// even if it finds nothing.
	Attachments string

	// Rest describes all schemas and extensions, and whatever else has no root.
	Rest string
}

// NewQueries returns the queries for some objects. Each argument is an SQL expression of
// type oid[]. An object is left out if it no longer exists, is temporary or belongs to an
// extension.
func NewQueries(relations, functions, types string) Queries {
	templates := template.Must(template.New("").Funcs(template.FuncMap{
		"at": atSQL, "acl": aclSQL, "privileges": privilegesSQL, "comment": commentSQL, "ours": oursSQL,
		"role": roleSQL, "columns": columnsSQL, "function": functionSQL, "operator": operatorSQL,
		"builtInType": builtInTypeSQL,
	}).ParseFS(sqlFiles, "*.sql"))
	render := func(oids string, files ...string) string {
		queries := make([]string, len(files))
		for i, file := range files {
			var query strings.Builder
			template.Must(templates, templates.ExecuteTemplate(&query, file, oids))
			queries[i] = query.String()
		}
		return strings.Join(queries, "\nUNION ALL\n")
	}
	return Queries{
		Relations: render(relations, "relations.sql"), Attachments: render(relations, "attachments.sql"),
		Functions: render(functions, "functions.sql"), Types: render(types, "types.sql"),
		Rest: render("", "rest.sql", "others.sql"),
	}
}

// AsText turns one of the [Queries] into an SQL expression that gives all its rows in one text.
func AsText(query string) string {
	return "(SELECT coalesce(string_agg(chr(30) || object::text, ''), '') FROM (\n" + query + ") objects(object))"
}

// script joins the queries in the order that [stream] expects.
func (q Queries) script() string {
	return strings.Join([]string{q.Attachments, q.Relations, q.Functions, q.Types, q.Rest}, "; ")
}

// atSQL gives the address by which pg_depend knows an object.
func atSQL(catalog, oid, part string) string {
	return fmt.Sprintf("ARRAY['%s'::regclass::int8, %s::int8, %s]", catalog, oid, part)
}

// aclSQL gives a JSON array of privileges.
func aclSQL(acl, owner string) string {
	return fmt.Sprintf(`(SELECT json_agg(json_build_object('name', privilege_type, 'grantable', is_grantable,
		'grantee', CASE grantee WHEN 0 THEN 'PUBLIC' WHEN %[2]s THEN 'its owner' ELSE grantee::regrole::text END))
		FROM aclexplode(%[1]s))`, acl, owner)
}

// privilegesSQL gives a JSON array of the privileges that roles other than the owner
// have, and of those that the owner has given up.
func privilegesSQL(acl, kind, owner string) string {
	return fmt.Sprintf(`(SELECT json_agg(json_build_object('name', privilege_type, 'grantable', is_grantable,
		'grantee', CASE grantee WHEN 0 THEN 'PUBLIC' WHEN %[3]s THEN 'its owner' ELSE grantee::regrole::text END))
		FROM (SELECT * FROM aclexplode(coalesce(%[1]s, acldefault(%[2]s, %[3]s))) WHERE grantee <> %[3]s
			UNION ALL SELECT * FROM aclexplode(acldefault(%[2]s, %[3]s)) WHERE %[1]s IS NOT NULL
				AND grantee = %[3]s AND NOT %[1]s @> makeaclitem(grantee, grantor, privilege_type, false)) held)`,
		acl, kind, owner)
}

const migratingRoleSQL = "quote_ident(current_user)"

// roleSQL gives a role's name, or null for the role that runs the migrations.
func roleSQL(oid string) string {
	return "nullif(" + oid + "::regrole::text, " + migratingRoleSQL + ")"
}

// commentSQL does what obj_description does, without planning a query each time.
func commentSQL(catalog, oid, part string) string {
	return fmt.Sprintf(`(SELECT description FROM pg_description
		WHERE objoid = %s AND classoid = '%s'::regclass AND objsubid = %s)`, oid, catalog, part)
}

// oursSQL gives a condition that is false for the objects of the system and of
// extensions. 16384 is the first OID that is not the system's.
func oursSQL(catalog, oid string) string {
	return fmt.Sprintf(`%[2]s >= 16384 AND NOT EXISTS (
		SELECT FROM pg_depend WHERE classid = '%[1]s'::regclass AND objid = %[2]s AND deptype = 'e' OFFSET 0)`,
		catalog, oid)
}

// columnsSQL gives the names of a table's columns, in the order of their numbers in an array.
func columnsSQL(table, numbers string) string {
	return fmt.Sprintf(`ARRAY(SELECT (SELECT attname FROM pg_attribute WHERE attrelid = %s AND attnum = number)
		FROM unnest(%s) number WHERE number <> 0)`, table, numbers)
}

// functionSQL gives a function's name with no arguments, or null for the OID 0.
func functionSQL(oid string) string { return "nullif(" + oid + "::oid, 0)::regproc::text" }

func operatorSQL(oid string) string {
	return fmt.Sprintf(`(SELECT format('OPERATOR(%%s.%%s)', oprnamespace::regnamespace, oprname)
		FROM pg_operator WHERE oid = %s)`, oid)
}

func builtInTypeSQL(name string) string {
	return "EXISTS (SELECT FROM pg_type WHERE typname = " + name + " AND typnamespace = 'pg_catalog'::regnamespace)"
}
