package pgtest

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// hasPropertiesSQL is much quicker to plan than propertiesSQL, and most templates have none.
const hasPropertiesSQL = `SELECT FROM pg_database d WHERE datname = $1 AND (datacl IS NOT NULL OR datconnlimit <> -1
	OR pg_get_userbyid(datdba) <> current_user
	OR EXISTS (SELECT FROM pg_db_role_setting WHERE setdatabase = d.oid)
	OR EXISTS (SELECT FROM pg_shdescription WHERE objoid = d.oid AND strpos(description, chr(10)) > 0))`

// propertiesSQL lists the statements that give the database $2 the properties of $1. Only FROM CURRENT
// takes a list such as search_path as it is stored.
const propertiesSQL = `SELECT sql FROM pg_database d, LATERAL (
	SELECT 1, 0, format('ALTER DATABASE %I CONNECTION LIMIT %s', $2::text, datconnlimit) WHERE datconnlimit <> -1
	UNION ALL SELECT 2, 0, format('COMMENT ON DATABASE %I IS %L', $2, substr(description, stamp + 1))
		FROM pg_shdescription, strpos(description, chr(10)) stamp WHERE objoid = d.oid AND stamp > 0
	UNION ALL SELECT 3, n, CASE WHEN name ~ '^(search_path|temp_tablespaces|[a-z]+_preload_libraries)$'
			THEN format('SELECT set_config(%L, %L, true); %s SET %1$I FROM CURRENT', name, value, target)
			ELSE format('%s SET %I = %L', target, name, value) END
		FROM pg_db_role_setting, unnest(setconfig) WITH ORDINALITY s(setting, n),
			split_part(setting, '=', 1) name, substr(setting, length(name) + 2) value,
			format('ALTER %s DATABASE %I', 'ROLE ' || nullif(setrole, 0)::regrole || ' IN', $2) target
		WHERE setdatabase = d.oid
	UNION ALL SELECT 4, 0, format('ALTER DATABASE %I OWNER TO %s', $2, datdba::regrole)
		WHERE pg_get_userbyid(datdba) <> current_user
	UNION ALL SELECT 5, 0, format('REVOKE ALL ON DATABASE %I FROM PUBLIC, %s', $2, datdba::regrole)
		WHERE datacl IS NOT NULL
	UNION ALL SELECT 6, n, concat('SET LOCAL ROLE ' || nullif(grantor, datdba)::regrole || ';',
			format('GRANT %s ON DATABASE %I TO %s', privilege, $2, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')),
			CASE WHEN grantable THEN ' WITH GRANT OPTION' END)
		FROM aclexplode(datacl) WITH ORDINALITY a(grantor, grantee, privilege, grantable, n)) statements(phase, n, sql)
WHERE datname = $1 ORDER BY phase, n`

// copyProperties is needed because CREATE DATABASE leaves out the settings, privileges, owner,
// connection limit and comment of its template.
func (t template) copyProperties(ctx context.Context, conn *pgconn.PgConn, database string) error {
	names := [][]byte{[]byte(t.name), []byte(database)}
	result := conn.ExecParams(ctx, hasPropertiesSQL, names[:1], nil, nil, nil).Read()
	if len(result.Rows) > 0 {
		result = conn.ExecParams(ctx, propertiesSQL, names, nil, nil, nil).Read()
	}
	err := result.Err
	for _, row := range result.Rows {
		err = errors.Join(err, conn.Exec(ctx, string(row[0])).Close())
	}
	return err
}
