package scratch

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// mixedCatalogs are the shared catalogs in which some rows belong to a scratch database or to its new roles.
const mixedCatalogs = `'{pg_database, pg_db_role_setting, pg_shdescription, pg_shseclabel}'::regclass[]`

// listClosedCatalogs finds those in which no row can, such as pg_tablespace and pg_parameter_acl.
const listClosedCatalogs = `SELECT array_agg(oid)::text FROM pg_class WHERE relisshared AND relkind = 'r'
	AND relname NOT IN ('pg_authid', 'pg_auth_members', 'pg_shdepend') AND oid <> ALL (` + mixedCatalogs + `)`

// mixedRows has the rows of the mixed catalogs, apart from those about a role that is not in $IDS.
const mixedRows = `(SELECT writer, object, concat_ws(' ', catalog, object, detail) AS key FROM (
	SELECT tableoid, xmin, oid, '' FROM pg_database
	UNION ALL SELECT tableoid, xmin, setdatabase, setrole::text FROM pg_db_role_setting
		WHERE setrole = 0 OR setrole = ANY ($IDS)
	UNION ALL SELECT tableoid, xmin, objoid, '' FROM pg_shdescription
		WHERE classoid <> 'pg_authid'::regclass OR objoid = ANY ($IDS)
	UNION ALL SELECT tableoid, xmin, objoid, md5(provider) FROM pg_shseclabel
		WHERE classoid <> 'pg_authid'::regclass OR objoid = ANY ($IDS)) r(catalog, writer, object, detail)) mixed`

// catalogCheck fails if its transaction has changed what outlasts the scratch database. Other sessions
// change their own databases meanwhile, so it compares no digest. A row is this transaction's work if it
// is visible while its writer is in progress, or if it has gone from a catalog that this session deleted from.
const catalogCheck = `IF EXISTS (SELECT FROM unnest('$CLOSED'::oid[]) id WHERE $WRITES > 0) THEN
		RAISE SQLSTATE '$CODE';
	ELSIF EXISTS (SELECT FROM unnest(` + mixedCatalogs + `) id WHERE $WRITES > 0) THEN
		IF EXISTS (SELECT FROM $ROWS WHERE object <> (SELECT oid FROM pg_database WHERE datname = current_database())
			AND CASE WHEN age(writer) BETWEEN -1000000 AND 0 THEN 'in progress' =
				pg_xact_status((pg_current_xact_id()::text::bigint - age(writer))::text::xid8) END)
		OR EXISTS (SELECT FROM unnest('$KEYS'::text[]) was WHERE was NOT IN (SELECT key FROM $ROWS)
			AND pg_stat_get_xact_tuples_deleted(split_part(was, ' ', 1)::oid) > 0
			AND split_part(was, ' ', 2)::oid IN (
				SELECT oid FROM pg_database UNION ALL SELECT oid FROM pg_tablespace UNION ALL SELECT unnest($IDS))) THEN
			RAISE SQLSTATE '$CODE';
		END IF;
	END IF;`

// rowsWritten counts the rows that this session has written to the catalog whose OID is id.
const rowsWritten = "pg_stat_get_xact_tuples_inserted(id) + pg_stat_get_xact_tuples_updated(id) + " +
	"pg_stat_get_xact_tuples_deleted(id)"

// checkOfSharedCatalogs returns catalogCheck for the server as it is now. roleIDs is an array of its roles' OIDs.
func checkOfSharedCatalogs(ctx context.Context, conn *pgx.Conn, roleIDs string) (string, error) {
	var closed, keys string
	rows := strings.ReplaceAll(mixedRows, "$IDS", roleIDs)
	query := fmt.Sprintf("SELECT (%s), ARRAY(SELECT key FROM %s)::text", listClosedCatalogs, rows)
	err := conn.QueryRow(ctx, query).Scan(&closed, &keys)
	return strings.NewReplacer("$CLOSED", closed, "$KEYS", keys, "$ROWS", rows, "$IDS", roleIDs, "$WRITES", rowsWritten,
		"$CODE", sharedRoleCode).Replace(catalogCheck), err
}

// isOnSharedObject reports whether a grant, a comment or a label is on an object of the whole server.
// A table may be named parameter too, as in GRANT SELECT ON parameter TO app.
func isOnSharedObject(words sqlwords.Words) bool {
	sides := words.Split("on")
	return len(sides) > 1 && sides[1].StartsWith("database", "tablespace", "parameter", "subscription") &&
		!sides[1][1:].StartsWith("to", "from", ",", ".")
}
