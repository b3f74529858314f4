package sqltext_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

// wholeStatements are single statements that tempt a splitter to cut them short
// or to run on into the next.
var wholeStatements = map[sqltext.Dialect][]string{
	pg: {
		`SELECT ';', ";", $$;$$, $a$ $$; $b$ $a$`,
		`SELECT E'\';', '\'`,
		"SELECT E'a'\n'\\';'",
		"SELECT E'a' -- it's;\r'\\';'",
		"SELECT /* /* ; */ ; */ 1 +-- ;\n 2 */* ; */ 3",
		`SELECT 1 AS a$b$, 2 AS fn_atomic, 3 begin`,
		`SELECT '{{1,2},{3,4}}', '{}'::jsonb ? 'a', ':name', $1::int`,
		`SELECT begin atomic FROM t`,
		`CREATE FUNCTION fn_atomic(begin atomic) RETURNS int RETURN CASE WHEN true THEN 1 END`,
		`CREATE FUNCTION f() RETURNS void BEGIN ATOMIC END`,
		`CREATE OR REPLACE FUNCTION f() RETURNS int BEGIN /**/ ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END`,
		`CREATE PROCEDURE p() begin atomic SELECT 1 AS end, t.end, t.case, 2 case, 3 end; ; SELECT begin atomic FROM t; end`,
		`CREATE OR REPLACE RULE r AS ON INSERT TO t DO ALSO (NOTIFY a; SELECT (1);)`,
		`DO $do$ BEGIN COMMIT; END $do$`,
		`COPY (SELECT * FROM stdin) TO '/dev/null'`,
	},
	sqlite: {
		ticks(`SELECT 1 AS [a;'], 2 AS ´b;´, 3 AS "c;", '\' /* /* ; */ + 1`),
		`CREATE TRIGGER a AFTER INSERT ON t BEGIN UPDATE t SET end = CASE WHEN 1 THEN 2 END; SELECT end FROM t; END`,
		`create temp trigger if not exists b before update of begin on t when new.begin begin select raise(abort, ';'); end`,
		`EXPLAIN QUERY PLAN CREATE TRIGGER c AFTER INSERT ON t BEGIN SELECT 1; END`,
		`CREATE TABLE trigger (begin, end)`,
	},
	mysql: {
		ticks(`SELECT 'a\';', "b\";", 1 AS ´c;\´, 1--1`),
		"SELECT 1 # ;'\n, 2 -- ;'\n, /* /* ; */ 3",
		"/*!50003 CREATE*/ /*!50003 TRIGGER g0 BEFORE INSERT ON t FOR EACH ROW BEGIN SET @a = ';'; END */",
		"CREATE TABLE d (\ndelimiter int, event int, begin int)",
		"CREATE PROCEDURE p1() SELECT IF(1, 2, 3), REPEAT('a', 2), begin, CASE WHEN 1 THEN 2 END FROM t",
		"CREATE PROCEDURE p2(a DECIMAL(1, 0)) COMMENT 'x' NOT DETERMINISTIC SQL SECURITY INVOKER BEGIN END",
		"CREATE DEFINER=event@localhost PROCEDURE p3() l: BEGIN DROP TABLE IF EXISTS x; BEGIN SELECT end FROM t; END; END l",
		`CREATE DEFINER = CURRENT_USER() PROCEDURE p4(a INT) BEGIN
			DECLARE c CURSOR FOR SELECT begin FROM t;
			DECLARE CONTINUE HANDLER FOR SQLSTATE VALUE '23000', NOT FOUND, 1051 BEGIN SET @end = 1; END;
			DECLARE EXIT HANDLER FOR SQLEXCEPTION IF a THEN ROLLBACK; END IF;
			IF CASE WHEN a THEN IF(a, 1, 0) ELSE 0 END THEN BEGIN DO 1; END; ELSEIF (a) THEN DO 2;
			ELSE IF a THEN DO 3; END IF; END IF;
			CASE a WHEN 1 THEN BEGIN DO 1; END; WHEN 2 THEN DO REPEAT('a', 1); ELSE BEGIN END; END CASE;
			l: LOOP LEAVE l; END LOOP l;
			w: WHILE a DO REPEAT DO 1; UNTIL CASE WHEN a THEN 1 END END REPEAT; END WHILE w;
		END`,
		"CREATE PROCEDURE p5(end INT) IF CASE WHEN end THEN end WHEN 2 THEN IF(1, 2, 3) END THEN DO 1; END IF",
		"CREATE FUNCTION f1() RETURNS VARCHAR(9) CHARSET utf8mb4 DETERMINISTIC RETURN IF(1, 'a', CASE WHEN 1 THEN 'b' END)",
		"CREATE FUNCTION f2() RETURNS INT UNSIGNED NO SQL l: BEGIN RETURN 1; END",
		"CREATE TRIGGER g1 BEFORE INSERT ON t FOR EACH ROW SET NEW.begin = IF(NEW.end, 1, 2)",
		"CREATE DEFINER=`a`@`%` TRIGGER g2 BEFORE INSERT ON t FOR EACH ROW FOLLOWS g1 IF NEW.end THEN SET @a = 1; END IF",
		"CREATE EVENT IF NOT EXISTS e ON SCHEDULE EVERY 1 DAY DO BEGIN DO 1; END",
		"ALTER EVENT e DO BEGIN DO 1; DO 2; END",
		"BEGIN NOT ATOMIC FOR i IN 1..2 DO DO i; END FOR; END",
		"IF 1 THEN DO 1; END IF",
		"BEGIN",
	},
}

func parse(t require.TestingT, d sqltext.Dialect, text string) *sqltext.Script {
	script, err := d.Parse("f.sql", text)
	require.NoError(t, err, text)
	return script
}

func sqlOf(statements []sqltext.Statement) (sql []string) {
	for _, s := range statements {
		sql = append(sql, s.SQL)
	}
	return sql
}

func TestParseKeepsStatementsWhole(t *testing.T) {
	for dialect, statements := range wholeStatements {
		for _, sql := range statements {
			script := parse(t, dialect, "/* a */ "+sql+" /* b */;;\n"+sql+" -- c")
			assert.Equal(t, []string{sql, sql}, sqlOf(script.Statements), dialect)
		}
	}
}

func TestParseDropsWhatIsNoStatement(t *testing.T) {
	for _, d := range dialects {
		assert.Empty(t, parse(t, d, "\uFEFF ; -- a\n; /* b */").Statements)
	}
	script := parse(t, pg, "\\restrict k3y\r\nSELECT 1;\n\\unrestrict k3y\n")
	assert.Equal(t, []string{"SELECT 1"}, sqlOf(script.Statements))
}

func TestParseSizesALongScriptExactly(t *testing.T) {
	text := strings.Repeat("SELECT ';' -- pawl:allow a b\n;;", 3000)
	script := parse(t, pg, text)
	assert.Len(t, script.Statements, 3000)
	assert.Equal(t, 3000, cap(script.Statements))
	assert.Len(t, script.Directives, 3000)

	_, err := pg.Parse("f.sql", text+"'")
	assert.ErrorContains(t, err, "f.sql:3001:3: this quote is never closed")
}

func TestParseObeysDelimiter(t *testing.T) {
	script := parse(t, mysql, strings.Join([]string{
		"-- routines", "DELIMITER $$", "DROP PROCEDURE p; CREATE PROCEDURE p() BEGIN DO '$$'; END$$",
		"CREATE PROCEDURE q() BEGIN DO 1; END; $$",
		"delimiter ;; -- as mysqldump does", "DO 1;;", "DELIMITER ;", "DO 2; DO 3",
	}, "\r\n"))
	assert.Equal(t, []string{
		"DROP PROCEDURE p", "CREATE PROCEDURE p() BEGIN DO '$$'; END",
		"CREATE PROCEDURE q() BEGIN DO 1; END", "DO 1", "DO 2", "DO 3",
	}, sqlOf(script.Statements))
}

func TestParseErrors(t *testing.T) {
	for _, c := range []struct {
		dialect    sqltext.Dialect
		text, want string
	}{
		{pg, "SELECT 1;\r\nSELECT é, 'a;\n", "2:11: this quote is never closed: add the missing '"},
		{pg, "\uFEFFSELECT \"a", `1:8: this quote is never closed: add the missing "`},
		{pg, "SELECT 1;\r/* /* */", "2:1: this comment is never closed: add the missing */ (comments nest"},
		{pg, "DO $a$ $A$;", "1:4: this dollar quote is never closed: add the missing $a$"},
		{pg, "CREATE TABLE t (a numeric(1);\nCOMMIT; SELECT 1)", "1:16: this parenthesis is not closed"},
		{pg, "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a;", "1:36: this parenthesis is not closed"},
		{pg, "CREATE PROCEDURE p()\nBEGIN ATOMIC SELECT CASE WHEN a THEN 1 END;", "2:1: this BEGIN ATOMIC is never closed"},
		{pg, "SELECT '\x00'", "1:9: the file holds a NUL byte"},
		{pg, "\\connect it's", `1:1: \connect is a psql meta-command`},
		{pg, "SELECT 1 \\gexec", `1:10: \gexec is a psql meta-command`},
		{pg, "\\restrict k \\\\ DROP TABLE t;", `1:1: \restrict is a psql meta-command`},
		{pg, "COPY t (a) FROM stdin;\nit's\n", "1:1: the data of this COPY never ends"},
		{pg, "COPY t (a) FROM stdin", "1:1: the data of this COPY never ends"},
		{pg, "COPY t FROM stdin; SELECT 1;\n\\.", "1:20: the data of a COPY starts on the line after"},
		{pg, "copy (select 1) to stdout", "1:1: COPY ... TO STDOUT"},
		{pg, "SELECT 1 -- pawl:minbuild 3", `1:10: unknown directive "pawl:minbuild"`},
		{
			pg,
			"/* pawl:min-build 2 */ DROP TABLE t",
			`1:1: a directive counts only in a line comment: write it as -- pawl:min-build`,
		},
		{pg, "-- pawl:", `1:1: unknown directive "pawl:"`},
		{sqlite, "SELECT [a", "1:8: this quote is never closed: add the missing ]"},
		{sqlite, "CREATE TRIGGER a INSERT ON t BEGIN SELECT 1 END;", "1:30: this BEGIN is never closed"},
		{sqlite, "-- a\rDROP TABLE t;\r", "1:1: this line ends in a lone CR, so SQLite"},
		{mysql, "CREATE PROCEDURE p() BEGIN\n IF a THEN DO 1;", "2:2: this IF is never closed"},
		{mysql, "DELIMITER\nDO 1", "1:1: DELIMITER takes one delimiter"},
		{mysql, "DELIMITER // DO 1//", "1:1: DELIMITER takes one delimiter"},
		{mysql, "DELIMITER //\nCREATE PROCEDURE p( BEGIN END;\nDELIMITER ;", "2:19: this parenthesis is not closed"},
	} {
		_, err := c.dialect.Parse("f.sql", c.text)
		assert.ErrorContains(t, err, "f.sql:"+c.want, c.text)
	}
}

func TestErrorHoldsItsLine(t *testing.T) {
	_, err := pg.Parse("f.sql", "SELECT 1;\r\n  SELECT 2; SELECT 'a\r\nb")
	var fault *sqltext.Error
	require.ErrorAs(t, err, &fault)
	assert.Equal(t, "  SELECT 2; SELECT 'a", fault.Text)
}

func TestDirectives(t *testing.T) {
	script := parse(t, pg, strings.Join([]string{
		"-- pawl:min-build 20240102030405", "SELECT '", "-- pawl:nothing', --PAWL : Allow \t naming  it is old ",
		"/* pawl:nothing */ 1; -- pawl runs this", "--- pawl:no-transaction", "-- pawl:min-build 7",
	}, "\r\n"))
	assert.Equal(t, []sqltext.Directive{
		{Name: "min-build", Argument: "20240102030405", Line: 1},
		{Name: "allow", Argument: "naming  it is old", Line: 3},
		{Name: "no-transaction", Line: 5},
		{Name: "min-build", Argument: "7", Line: 6},
	}, script.Directives)
	minBuild, err := script.MinBuild()
	require.NoError(t, err)
	assert.Equal(t, int64(20240102030405), minBuild)

	for _, argument := range []string{"", "x", "-1", "1 2", "9223372036854775808"} {
		_, err := parse(t, mysql, "\n# pawl:min-build "+argument).MinBuild()
		assert.ErrorContains(t, err, "f.sql:2:1: pawl:min-build takes one version number")
	}
}

func TestPosition(t *testing.T) {
	s := parse(t, pg, "\nSELECT 'é'; SELECT 'ü', a,\r\n\tb,\r  日本, c;").Statements[1]
	type position struct {
		line, column int
		text         string
	}
	const first = "            SELECT 'ü', a,"
	for character, want := range map[int]position{
		0: {2, 13, first}, 1: {2, 13, first}, 13: {2, 25, first}, 16: {2, 27, first},
		18: {3, 2, "\tb,"}, 27: {4, 7, "  日本, c"}, 99: {4, 8, "  日本, c"},
	} {
		line, column, text := s.Position(character)
		assert.Equal(t, want, position{line, column, text}, character)
	}
}

func TestPositionInAHugeLine(t *testing.T) {
	const n = 1 << 18
	s := parse(t, pg, "SELECT "+strings.Repeat("é,", n)+"X"+strings.Repeat(",é", n)).Statements[0]
	line, column, text := s.Position(8 + 2*n)
	assert.Equal(t, []int{1, 8 + 2*n}, []int{line, column})
	assert.Equal(t, "X"+strings.Repeat(",é", 99)+",", string([]rune(text)[column-1:]))
}

func TestHasPrefix(t *testing.T) {
	s := parse(t, pg, `create /* c */ TABLE "index" (a int)`).Statements[0]
	assert.True(t, s.HasPrefix(pg, "CREATE", "table"))
	assert.False(t, s.HasPrefix(pg, "create", "table", "index"))
	assert.False(t, sqltext.Statement{SQL: "create"}.HasPrefix(pg, "create", "table"))
}

func TestADumpsSandboxLineIsAComment(t *testing.T) {
	script, err := sqltext.MySQL.Parse("dump.sql", "/*M!999999\\- enable the sandbox mode */\n/*!40101 SET NAMES utf8 */;")
	require.NoError(t, err)
	require.Len(t, script.Statements, 1)
	assert.Equal(t, "/*!40101 SET NAMES utf8 */", script.Statements[0].SQL)
}

func TestASQLiteDumpCountsAsWrapped(t *testing.T) {
	script, err := sqltext.SQLite.Parse("dump.sql",
		"PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;\nCREATE TABLE a (n);\nCOMMIT;")
	require.NoError(t, err)
	statements, err := script.InOneTransaction()
	require.NoError(t, err)
	assert.Equal(t, []sqltext.Statement{script.Statements[0], script.Statements[2]}, statements)
}

func TestMySQLKeepsADollarQuotedBodyWhole(t *testing.T) {
	for _, text := range []string{
		"CREATE FUNCTION f() RETURNS INT LANGUAGE JAVASCRIPT AS $$ let a = 1; // it's (\n if (a) { return a; } $$",
		`CREATE PROCEDURE p() LANGUAGE JAVASCRIPT USING (lib AS l) AS /* ; */ $js$ for (;;) { l.f("$$;"); } $js$`,
		`CREATE LIBRARY lib LANGUAGE JAVASCRIPT AS $$export function f() { return 1; }$$`,
		`SELECT 1 AS $$, 2 AS $a$`,
	} {
		script, err := mysql.Parse("file", text+";\n"+text)
		require.NoError(t, err, text)
		require.Len(t, script.Statements, 2, text)
		assert.Equal(t, text, script.Statements[0].SQL)
	}
}
