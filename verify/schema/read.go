package schema

import (
	"context"
	"embed"
	"fmt"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed *.sql
var sqlFiles embed.FS

// Settings returns the clauses under which [Queries] print the same on every
// connection, and find each object by index. Each follows SET or SET LOCAL.
func Settings() []string {
	return []string{
		"search_path = pg_catalog, pg_temp", "quote_all_identifiers = off", "standard_conforming_strings = on",
		"datestyle = 'ISO, MDY'", "intervalstyle = postgres", "timezone = 'UTC'", "extra_float_digits = 3", "bytea_output = hex",
		"jit = off", "enable_seqscan = off", "enable_hashjoin = off", "enable_mergejoin = off", "enable_bitmapscan = off",
		"max_parallel_workers_per_gather = 0", "plan_cache_mode = force_generic_plan",
	}
}

// Queries are SQL expressions that each give a JSON array for [Decode].
type Queries struct {
	// Relations, Functions and Types describe some objects and their parts.
	Relations, Functions, Types string

	// Attachments describes the parts that few relations have: triggers, row policies,
	// rewrite rules and statistics. A query pays to start even what finds nothing.
	Attachments string

	// Rest describes all schemas and extensions, and whatever else has no root.
	Rest string
}

// NewQueries returns the queries for the objects in three SQL expressions of
// type oid[]. An OID that is gone, temporary or an extension's is left out.
func NewQueries(relations, functions, types string) Queries {
	templates := template.Must(template.New("").Funcs(template.FuncMap{
		"grants": grantsSQL, "comment": commentSQL, "ours": oursSQL,
	}).ParseFS(sqlFiles, "*.sql"))
	render := func(file, oids string) string {
		var query strings.Builder
		template.Must(templates, templates.ExecuteTemplate(&query, file, oids))
		return "(SELECT coalesce(json_agg(object), '[]') FROM (\n" + query.String() + ") objects(object))"
	}
	return Queries{
		Relations: render("relations.sql", relations), Attachments: render("attachments.sql", relations),
		Functions: render("functions.sql", functions), Types: render("types.sql", types), Rest: render("rest.sql", ""),
	}
}

// Read returns the whole schema, in one round trip and a read-only transaction
// of its own.
func Read(ctx context.Context, conn *pgconn.PgConn) (Snapshot, error) {
	// 16384 is the first OID that is not the system's.
	all := func(catalog string) string { return "ARRAY(SELECT oid FROM " + catalog + " WHERE oid >= 16384)" }
	q := NewQueries(all("pg_class"), all("pg_proc"), all("pg_type"))
	script := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL " + strings.Join(Settings(), "; SET LOCAL ") +
		"; SELECT " + strings.Join([]string{q.Relations, q.Attachments, q.Functions, q.Types, q.Rest}, " UNION ALL SELECT ") + "; COMMIT"

	results, err := conn.Exec(ctx, script).ReadAll()
	if err != nil {
		_ = conn.Exec(ctx, "ROLLBACK").Close() // the first error is the one to report
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	snapshot := Snapshot{}
	for _, result := range results {
		for _, values := range result.Rows {
			objects, err := Decode(values[0])
			if err != nil {
				return nil, err
			}
			for _, object := range objects {
				snapshot[object.Key()] = object
			}
		}
	}
	return snapshot, nil
}

// grantsSQL gives two entries for json_build_object. The owner is not named, so
// that databases with different owners compare equal.
func grantsSQL(acl, kind, owner string) string {
	return fmt.Sprintf(`'grants', (SELECT json_object_agg(grantee, privileges) FROM (
		SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
			string_agg(DISTINCT privilege_type || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END, ', ')
		FROM aclexplode(coalesce(%[1]s, acldefault(%[2]s, %[3]s))) WHERE grantee <> %[3]s GROUP BY grantee) g(grantee, privileges)),
	'withheld', CASE WHEN %[1]s IS NOT NULL THEN (
		SELECT string_agg(privilege_type, ', ' ORDER BY privilege_type) FROM aclexplode(acldefault(%[2]s, %[3]s))
		WHERE grantee = %[3]s AND NOT %[1]s @> makeaclitem(grantee, grantor, privilege_type, false)) END`, acl, kind, owner)
}

// commentSQL does what obj_description does, without planning a query each time.
func commentSQL(catalog, oid, part string) string {
	return fmt.Sprintf("(SELECT description FROM pg_description WHERE objoid = %s AND classoid = '%s'::regclass AND objsubid = %s)", oid, catalog, part)
}

func oursSQL(catalog, oid string) string {
	return fmt.Sprintf("%[2]s >= 16384 AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = '%[1]s'::regclass AND objid = %[2]s AND deptype = 'e' OFFSET 0)", catalog, oid)
}
