package verify_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
)

func TestTheRolesOfASharedServerStayAsTheyWere(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL()
	pgclients.Exec(t, url, "CREATE ROLE app; CREATE ROLE staff; CREATE ROLE boss IN ROLE staff")
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	roles := func() (state []string) {
		require.NoError(t, conn.QueryRow(t.Context(), `SELECT ARRAY(SELECT r::text FROM pg_authid r
			UNION SELECT m::text FROM pg_auth_members m
			UNION SELECT s::text FROM pg_db_role_setting s
				UNION SELECT d::text FROM pg_shdescription d ORDER BY 1)`).Scan(&state))
		return state
	}
	before := roles()
	config := func(policy, sql string) verify.Config {
		return verify.Config{Policy: policies[policy], Source: numbered(jobsTable, sql).source(policy), ScratchURL: url}
	}

	shown := []string{
		"ALTER ROLE app LOGIN;", "ALTER USER CURRENT_USER SET work_mem = '9MB';", "ALTER ROLE ALL SET work_mem = '9MB';",
		"GRANT staff TO app;", "REVOKE staff FROM boss;", "COMMENT ON ROLE app IS 'ours';", "DROP OWNED BY app;",
		"DO $$ BEGIN ALTER ROLE app PASSWORD 'new'; END $$;", "DROP ROLE IF EXISTS nobody, app;",
	}
	const own = "CREATE ROLE mine; ALTER ROLE mine LOGIN; GRANT staff TO mine; GRANT mine TO app; " +
		"GRANT SELECT ON jobs TO app; ALTER ROLE mine RENAME TO ours;"
	report := run(t, config("sqlqueue", own+strings.Join(shown, "\n")))
	leftOut := 0
	for _, skipped := range report.NotChecked {
		leftOut += strings.Count(skipped.Reason, "was left out")
	}
	assert.Equal(t, len(shown), leftOut)
	assert.Equal(t, before, roles())

	hiddenChanges := []string{
		"DROP ROLE %I", "ALTER ROLE %I PASSWORD ''new''", "ALTER ROLE %I SET work_mem = 999", "GRANT staff TO %I",
	}
	for _, hidden := range hiddenChanges {
		block := "DO $$ BEGIN EXECUTE format('" + hidden + "', 'app'); END $$;"
		_, err := verify.Run(t.Context(), config("stepwise", block))
		require.ErrorIs(t, err, scratch.ErrSharedObject, hidden)
		require.ErrorContains(t, err, "0002_")

		inSetup := config("sqlqueue", "SELECT 1;")
		inSetup.Setup = block
		_, err = verify.Run(t.Context(), inSetup)
		require.ErrorIs(t, err, scratch.ErrSharedObject, hidden)
		assert.Equal(t, before, roles(), hidden)
	}

	const trigger = `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN EXECUTE format('ALTER ROLE %I LOGIN', 'app'); RETURN NULL; END $$;
		CREATE TABLE t (); CREATE CONSTRAINT TRIGGER f AFTER INSERT ON t INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION f();
		INSERT INTO t DEFAULT VALUES;`
	const asAnother = "DO $$ BEGIN EXECUTE format('ALTER ROLE %I PASSWORD ''new''', 'app'); END $$; SET ROLE app;"
	for _, sql := range []string{trigger, asAnother} {
		_, err = verify.Run(t.Context(), config("stepwise", sql))
		require.ErrorIs(t, err, scratch.ErrSharedObject, sql)
		assert.Equal(t, before, roles(), sql)
	}
}

func TestTheSharedCatalogsOfAServerStayAsTheyWere(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL()
	pgclients.Exec(t, url, `CREATE ROLE app; COMMENT ON TABLESPACE pg_default IS 'theirs';
		ALTER DATABASE template1 SET work_mem = '5MB'`)
	changes := []string{
		"GRANT CREATE ON TABLESPACE pg_default TO app", "COMMENT ON TABLESPACE pg_default IS 'ours'",
		"COMMENT ON TABLESPACE pg_default IS NULL", "ALTER TABLESPACE pg_default SET (seq_page_cost = 2)",
		"GRANT CREATE ON DATABASE template1 TO app", "COMMENT ON DATABASE template1 IS NULL",
		"ALTER DATABASE template1 RESET ALL", "ALTER DATABASE template1 SET work_mem = 999",
	}
	catalogs := []string{"pg_tablespace", "pg_shdescription", "pg_db_role_setting", "pg_replication_origin"}
	if pgclients.Text(t, url, "SELECT to_regclass('pg_parameter_acl') IS NOT NULL")[0] == 't' {
		changes, catalogs = append(changes, "GRANT SET ON PARAMETER work_mem TO app"), append(catalogs, "pg_parameter_acl")
	}
	state := "SELECT ARRAY(SELECT datacl::text FROM pg_database UNION SELECT c::text FROM " +
		strings.Join(catalogs, " c UNION SELECT c::text FROM ") + " c ORDER BY 1)::text"
	before := pgclients.Text(t, url, state)
	config := func(sql string) verify.Config {
		return verify.Config{Policy: policies["sqlqueue"], Source: numbered(sql).source("sqlqueue"), ScratchURL: url}
	}

	const own = `CREATE TABLE parameter (); GRANT SELECT ON parameter TO app;
		CREATE ROLE mine; COMMENT ON ROLE mine IS 'ours'; ALTER ROLE mine IN DATABASE template1 SET work_mem = 999;
		DO $$ BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO app; ALTER DATABASE %1$I SET work_mem = 999; '
			'ALTER DATABASE %1$I RESET ALL; COMMENT ON DATABASE %1$I IS ''ours''', current_database()); END $$;
`
	report := run(t, config(own+strings.Join(changes, ";\n")+";\nSECURITY LABEL ON ROLE app IS 'ours';"))
	assert.Empty(t, report.Findings)
	assert.Equal(t, len(changes)+1, strings.Count(fmt.Sprint(report.NotChecked), "was left out"))
	assert.Equal(t, before, pgclients.Text(t, url, state))

	for _, change := range append(changes, "PERFORM pg_replication_origin_create('ours')") {
		// The handler gives the change a subtransaction.
		_, err := verify.Run(t.Context(), config("DO $$ BEGIN "+change+"; EXCEPTION WHEN no_data_found THEN END $$;"))
		require.ErrorIs(t, err, scratch.ErrSharedObject, change)

		// The server's counts run on from the file before, whose check has passed.
		later := numbered(own, "DO $$ BEGIN "+change+"; END $$;").source("stepwise")
		_, err = verify.Run(t.Context(), verify.Config{
			Policy: policies["stepwise"], Source: later, ScratchURL: url,
			Against: []verify.Release{{Source: later}},
		})
		require.ErrorIs(t, err, scratch.ErrSharedObject, change)
		assert.Equal(t, before, pgclients.Text(t, url, state), change)
	}
}
