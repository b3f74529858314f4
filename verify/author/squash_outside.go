package author

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

const describeOutside = `WITH roles AS (SELECT * FROM pg_roles WHERE $1 = '' OR strpos($1, lower(rolname)) > 0)
SELECT fact, '' FROM (
	SELECT concat_ws(' ', 'the role', quote_ident(rolname), CASE WHEN rolcanlogin THEN 'LOGIN' END,
		CASE WHEN rolsuper THEN 'SUPERUSER' END, CASE WHEN NOT rolinherit THEN 'NOINHERIT' END,
		CASE WHEN rolcreaterole THEN 'CREATEROLE' END, CASE WHEN rolcreatedb THEN 'CREATEDB' END,
		CASE WHEN rolreplication THEN 'REPLICATION' END, CASE WHEN rolbypassrls THEN 'BYPASSRLS' END,
		'CONNECTION LIMIT ' || nullif(rolconnlimit, -1)) FROM roles
	UNION ALL SELECT format('the grant of %s to %s', roleid::regrole, member::regrole) FROM pg_auth_members
		WHERE member IN (SELECT oid FROM roles) AND roleid IN (SELECT oid FROM roles)
	UNION ALL SELECT 'the setting ' || unnest(setconfig) FROM pg_db_role_setting
		LEFT JOIN pg_database d ON d.oid = setdatabase
		WHERE datname = current_database() OR setdatabase = 0 AND setrole IN (SELECT oid FROM roles)
	UNION ALL SELECT format('the privileges %s on the database', datacl) FROM pg_database
		WHERE datname = current_database() AND datacl IS NOT NULL
	UNION ALL SELECT 'a large object' FROM pg_largeobject_metadata) facts(fact)`

// describeSharedRows describes the rows of the other shared catalogs, each with the transaction that wrote it.
// They outlast a run, so only that shows whether a later run has written them again. On a shared
// server a run can write only those of its own database and roles, and the rest are other people's.
const describeSharedRows = `SELECT format('the %s of %s', what,
	CASE WHEN id = here THEN 'the database' ELSE pg_describe_object(class, id, 0) END), writer::text
FROM (SELECT tableoid, oid, xmin, 'connection limit ' || datconnlimit FROM pg_database WHERE datconnlimit <> -1
	UNION ALL SELECT tableoid, oid, xmin, 'owner ' || datdba::regrole FROM pg_database
		WHERE pg_get_userbyid(datdba) <> session_user
	UNION ALL SELECT tableoid, oid, xmin, concat('privileges ', datacl) FROM pg_database
		WHERE datacl IS NOT NULL AND datname <> current_database()
	UNION ALL SELECT d.tableoid, d.oid, s.xmin, concat('settings ', setconfig)
		FROM pg_db_role_setting s JOIN pg_database d ON d.oid = setdatabase WHERE datname <> current_database()
	UNION ALL SELECT tableoid, oid, xmin, concat('privileges and options ', spcacl, spcoptions) FROM pg_tablespace
	UNION ALL SELECT classoid, objoid, xmin, format('comment %L', description) FROM pg_shdescription
	UNION ALL SELECT classoid, objoid, xmin, format('security label %L', label) FROM pg_shseclabel
	$PARAMETERS) r(class, id, writer, what), (SELECT oid FROM pg_database WHERE datname = current_database()) d(here)
WHERE $1 = '' OR id = here OR id IN (SELECT oid FROM roles)`

// outsideFact is something that is true outside the schema. Writer is empty if no later run inherits it.
type outsideFact struct{ About, Writer string }

func (s *squashing) readOutside(ctx context.Context, conn *pgx.Conn) ([]outsideFact, error) {
	parameters := ""
	if s.server.Major() >= 15 {
		parameters = "UNION ALL SELECT tableoid, oid, xmin, concat('privileges ', paracl) FROM pg_parameter_acl"
	}
	query := describeOutside + " UNION ALL " + strings.Replace(describeSharedRows, "$PARAMETERS", parameters, 1)
	rows, _ := conn.Query(ctx, query+" ORDER BY 1", s.namesOfRoles())
	return pgx.CollectRows(rows, pgx.RowToStructByPos[outsideFact])
}

// namesOfRoles returns a text that contains the name of every role that the migrations
// may have created. That matters only on a shared server. On a throwaway one, where this
// work has created every role, it returns "".
func (s *squashing) namesOfRoles() string {
	if s.ScratchURL == "" {
		return ""
	}
	return strings.ToLower(strings.Join(slices.Collect(maps.Values(s.history)), " "))
}
