package scratch

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/sqltext"
)

func TestFenceOnMySQL(t *testing.T) {
	f := fence{sqltext.MySQL, map[string]bool{"shop": true}}
	for sql, want := range map[string]bool{
		"DELETE FROM `Shop` . users":                                    true,
		"CREATE PROCEDURE p() BEGIN IF x THEN DROP USER u; END IF; END": true,
		"SET @sql = 'DROP TABLE shop.users'":                            true,
		"SET a = 1, GLOBAL b = 2":                                       true,
		"SET @@global.b = 2":                                            true,
		"GRANT ALL ON *.* TO u":                                         true,
		"SELECT 1 INTO OUTFILE 'f'":                                     true,
		"SET @b = @@global.b":                                           false,
		"UPDATE shop SET password = 'see shop.example'":                 false,
		"ALTER TABLE t DROP user, CHANGE master boss int":               false,
		"SELECT shop.name FROM shop":                                    false,
		"UPDATE shop JOIN shop.users SET n = 0":                         true,
		"UPDATE shop, shop.users SET n = 0":                             true,
		"SET @subject = 'Reset your password', @tip = 'Use a long one'": false,
		"SELECT CASE WHEN a THEN reset ELSE restart END FROM t":         false,
		"INSERT INTO t VALUES (1, 'a'), (-2, NULL), (shop.f(), 'b')":    true,
		"INSERT INTO t VALUES (1, 'a'), (-2, NULL), (3, 'shop.users')":  false,
		"START TRANSACTION":                                             false,
	} {
		assert.Equal(t, want, f.crossedBy(sqltext.Statement{SQL: sql}), sql)
	}
}

func FuzzReadingMySQLAndSQLite(f *testing.F) {
	f.Add("ALTER ONLINE TABLE a.b WAIT 1 ADD c int, ALGORITHM = COPY, LOCK")
	f.Add("/*!50001 CREATE DEFINER=`a`@`%` VIEW v AS SELECT 1 */")
	f.Add("ALTER DATABASE")
	f.Fuzz(func(t *testing.T, sql string) {
		statement := sqltext.Statement{SQL: sql}
		assert.NotPanics(t, func() {
			fence{sqltext.MySQL, map[string]bool{}}.crossedBy(statement)
			fence{sqltext.SQLite, map[string]bool{}}.crossedBy(statement)
			commitsItself(withoutDefiner(statement))
			if change, ok := tableChangeOf(statement); ok {
				change.on(mildestFirst[0])
			}
		})
	})
}
