package sqlwords_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

func TestMayChangeRoles(t *testing.T) {
	t.Parallel()
	for sql, want := range map[string]bool{
		"CREATE ROLE a": true, "GRANT a TO b": true, `GRANT a, "b c" TO d`: true, "REVOKE a FROM b": true,
		"REVOKE ADMIN OPTION FOR a FROM b": true, "DO $$ BEGIN grant a to b; END $$": true,
		"GRANT SELECT, UPDATE ON t TO a": false, "INSERT INTO t VALUES ('create user')": false,
		"DO $$ BEGIN RAISE 'cannot create user'; END $$": false, "ALTER TABLE t DROP role": false,
		"DO $$ BEGIN IF true THEN create role a; END IF; END $$": true, "DO $$BEGIN EXECUTE 'drop user a'; END$$": true,
		"DO $$ BEGIN -- only once\n CREATE ROLE a; END $$": true, `DO E'BEGIN\nCREATE ROLE a; END'`: true,
	} {
		require.Equal(t, want, sqlwords.MayChangeRoles(sqltext.Statement{SQL: sql}), sql)
	}
}
