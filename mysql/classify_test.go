package mysql_test

import (
	"testing"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/sqltext"
)

func TestClassify(t *testing.T) {
	for want, statements := range map[driver.Class][]string{
		{Kind: sqltext.Ordinary, Joins: true}: {
			"INSERT INTO t VALUES (1)", "(SELECT 1)", "SAVEPOINT a", "ROLLBACK WORK TO a",
			"CREATE TEMPORARY TABLE t (n int)",
			"SET STATEMENT max_statement_time = 1 FOR UPDATE t SET n = 1",
		},
		{Kind: sqltext.Setting}: {
			"SET @a = 1", "USE other", "PREPARE s FROM @a", "/*!40101 SET NAMES utf8 */",
		},
		{Kind: sqltext.TransactionControl}: {"ROLLBACK", "XA START 'a'"},
		{Kind: sqltext.NonTransactional}: {
			"ALTER TABLE t ADD n int", "SET GLOBAL max_connections = 9", "SET PASSWORD = 'a'",
			"ANALYZE UPDATE t SET n = n + 1",
			"SET STATEMENT lock_wait_timeout = 1 FOR ALTER TABLE t ADD n int",
			"CREATE OR REPLACE TABLE t SELECT 1 AS view",
			"CREATE EVENT IF NOT EXISTS e ON SCHEDULE AT NOW() DO DELETE FROM t", "CREATE TABLE t SELECT IF(1, 2, 3)",
		},
		{Kind: sqltext.NonTransactional, MayCommit: true}: {"CALL p()", "EXECUTE s", "BEGIN NOT ATOMIC DO 1; END"},
		{Kind: sqltext.Setting, Follows: true}:            {"SET @n = ROW_COUNT()"},
		{Kind: sqltext.NonTransactional, Repeatable: true}: {
			"CREATE TABLE IF NOT EXISTS t (n int)", "/*!50001 DROP VIEW IF EXISTS v*/", "OPTIMIZE TABLE t",
			"UNLOCK TABLES",
			"CREATE OR REPLACE ALGORITHM = MERGE VIEW v AS SELECT 1",
		},
	} {
		for _, text := range statements {
			script, err := sqltext.MySQL.Parse("file", text)
			if err != nil {
				t.Fatal(err)
			}
			if got := mysql.New(nil).Backend().Classify(script.Statements[0]); got != want {
				t.Errorf("%s: got %+v, want %+v", text, got, want)
			}
		}
	}
}
