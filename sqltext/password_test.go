package sqltext_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

func TestAStatementThatMayHoldAPasswordIsNotQuoted(t *testing.T) {
	for sql, quoted := range map[string]bool{
		"CREATE ROLE app LOGIN PASSWORD 'x'":                            false,
		"alter user app encrypted password\n  E'x'":                     false,
		"ALTER ROLE app PASSWORD /* new */ $p$x$p$":                     false,
		"CREATE ROLE app PASSWORD x":                                    false,
		"CREATE USER MAPPING FOR app SERVER s OPTIONS (password 'x')":   false,
		"CREATE SUBSCRIPTION s CONNECTION 'host=db password = x'":       false,
		"SELECT dblink_connect('postgres://app:x@db/app')":              false,
		"DO $$ DECLARE db_password text := 'x'; BEGIN END $$":           false,
		"DO $$ BEGIN EXECUTE format('ALTER X PASSWORD %L', 'x'); END$$": false,
		"SELECT set_config('app.jwt_secret', 'x', false)":               false,
		"ALTER DATABASE app SET app.password TO 'x'":                    false,
		"INSERT INTO users (name, password) VALUES ('admin', 'x')":      false,
		"UPDATE users SET hash = crypt('x', gen_salt('bf'))":            false,
		`CREATE USER app IDENTIFIED WITH plugin BY "x"`:                 false,
		"SET PASSWORD FOR app = PASSWORD('x')":                          false,
		"CHANGE MASTER TO MASTER_PASSWORD='x'":                          false,

		"CREATE TABLE users (password varchar(60) NOT NULL, role text DEFAULT 'user')": true,
		"ALTER TABLE users ADD password_hash text DEFAULT ''":                          true,
		"INSERT INTO links VALUES ('https://example.com:8080/a')":                      true,
		"CREATE ROLE app LOGIN": true,
	} {
		line, column, text := sqltext.Statement{SQL: sql, Line: 3, Column: 1}.Position(2)
		assert.Equal(t, [2]int{3, 2}, [2]int{line, column}, sql)
		assert.Equal(t, quoted, text != "", sql)
	}
}

func TestAFaultInAFileDoesNotQuoteAPassword(t *testing.T) {
	for _, text := range []string{
		"CREATE ROLE app PASSWORD 'sekrit",
		"CREATE ROLE app PASSWORD\n  'it's sekrit';",
		"CREATE ROLE app PASSWORD 'sekrit'; SELECT (1;",
		"SELECT (1; CREATE ROLE app PASSWORD 'sekrit';",
		`\set password 'sekrit'`,
	} {
		_, err := sqltext.Postgres.Parse("a.sql", text)
		fault, ok := errors.AsType[*sqltext.Error](err)
		require.True(t, ok, text)
		assert.NotContains(t, fault.Text+fault.Error(), "sekrit")
	}
}

func TestRedact(t *testing.T) {
	const role = "CREATE ROLE app PASSWORD 'x' IN ROLE nobody"
	for _, c := range []struct{ sql, words, want string }{
		{role, `role "nobody" does not exist`, `role "nobody" does not exist`},
		{role, `syntax error at or near "'x'"`, `syntax error at or near ***`},
		{role, `Failing row contains (x, x, next).`, `Failing row contains (***, ***, next).`},
		{"CREATE USER a BYE 'x' PASSWORD EXPIRE", "use near 'BYE 'x' PASS...' at line 1", "use near ***"},
		{
			"SELECT make_role()",
			"SQL statement \"CREATE ROLE app PASSWORD 'x\ny'\"\nPL/pgSQL function make_role() line 3 at EXECUTE",
			"SQL statement \"CREATE ROLE app ***\nPL/pgSQL function make_role() line 3 at EXECUTE",
		},
		{"SELECT 'x' 'y'", `syntax error at or near "'y'"`, `syntax error at or near "'y'"`},
		{role, `column "password" does not exist`, `column "password" does not exist`},
		{role, `function crypt(unknown, text) does not exist`, `function crypt(unknown, text) does not exist`},
		{role, `Unknown column 'password' in 'field list'`, `Unknown column 'password' in 'field list'`},
	} {
		assert.Equal(t, c.want, sqltext.Statement{SQL: c.sql}.Redact(c.words))
	}
}
