package author

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/sqltext"
)

// otherCatalogs is the schema of the objects that stand in for built-in ones, in the database that
// imitates another server.
const otherCatalogs = "pawl_elsewhere"

// listStandIns returns a query for each catalog that would read differently on another server. One that
// describes the server has no rows. In the others, this session's role is another, and privileges are unknown.
const listStandIns = `SELECT c.relnamespace::regnamespace || '.' || c.relname,
	format('SELECT %s FROM %s WHERE %s', string_agg(format('%s AS %I', coalesce(other, same), attname), ', '
		ORDER BY attnum), c.oid::regclass, (NOT of_server)::text)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 JOIN pg_type t ON t.oid = atttypid,
LATERAL (SELECT quote_ident(attname) || CASE WHEN typtype = 'p' THEN '::text' ELSE '' END AS same,
	c.relname ~ '^pg_(stat_|statio_|settings|timezone|available|replication|database|tablespace|locks)' AS of_server,
	attname ~ '(owner|^rolname|^usename|^grantor|^grantee|^role_name|^authorization_identifier)$' AS is_role) facts,
LATERAL (SELECT CASE
	WHEN is_role AND typname = 'oid' THEN format('CASE %I WHEN %s THEN %s ELSE %1$I END',
		attname, quote_ident(current_user)::regrole::oid, 'pg_monitor'::regrole::oid)
	WHEN is_role THEN format('CASE %I WHEN %L THEN concat(%1$I, 1)::name ELSE %1$I END', attname, current_user)
	WHEN attname = 'extversion' THEN 'concat(extversion, 1)'
	WHEN typname = '_aclitem' THEN 'NULL::aclitem[]' END AS other) answers
WHERE c.relnamespace IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
	AND c.relkind IN ('r', 'v') AND has_table_privilege('public', c.oid, 'SELECT')
GROUP BY c.oid, of_server HAVING of_server OR count(other) > 0`

// readStandIns returns those queries by the qualified names of their catalogs.
func readStandIns(ctx context.Context, conn *pgx.Conn) (map[string]string, error) {
	standIns := map[string]string{}
	var name, query string
	rows, _ := conn.Query(ctx, listStandIns)
	_, err := pgx.ForEachRow(rows, []any{&name, &query}, func() error {
		standIns[name] = query
		return nil
	})
	return standIns, err
}

// relationAt returns the first token and the qualified name of the relation whose own name is the token at i,
// if a query reads from it there. A name with no schema is taken for one in pg_catalog.
func relationAt(tokens []sqltext.Token, i int) (first int, name string) {
	first, inSchema := i, "pg_catalog"
	if i > 1 && tokens[i-1].Is(".") {
		first, inSchema = i-2, tokens[i-2].Name()
	}
	if !tokens[i].IsName() || first == 0 || !tokens[first-1].IsAny("from", "join", "using", ",", "(") ||
		i+1 < len(tokens) && tokens[i+1].Is(".") {
		return 0, ""
	}
	return first, inSchema + "." + tokens[i].Name()
}
