package mysql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/sqltext"
)

func TestAStatementReadsWhatTheOneBeforeItLeft(t *testing.T) {
	const three = "INSERT INTO source VALUES (1), (2), (3);"
	for name, text := range map[string]string{
		"rows": three + three + "SET @n = ROW_COUNT();" + addExtra + logs("@n"),
		"a trigger": "CREATE TRIGGER counts BEFORE INSERT ON log FOR EACH ROW SET NEW.entry = ROW_COUNT();" +
			three + logs("0"),
		"under the marker": marker + three + logs("ROW_COUNT()"),
		"after DDL":        three + "CREATE TABLE copy SELECT * FROM source;" + logs("ROW_COUNT()"),
		"after EXECUTE":    "PREPARE s FROM '" + three + "'; EXECUTE s; SET @n = ROW_COUNT();" + logs("@n"),
		"found rows":       three + "SELECT SQL_CALC_FOUND_ROWS * FROM source LIMIT 1;" + logs("FOUND_ROWS()"),
		"warnings":         marker + "DO CAST('x' AS SIGNED); SET @n = @@warning_count;" + logs("@n"),
		"an id":            logs("'a'") + addExtra + logs("LAST_INSERT_ID()"),
		"unseen":           addExtra + "SHOW WARNINGS; SELECT ROW_COUNT();" + logs("'a'"),
	} {
		for _, how := range []string{"up", "a script"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				dsn, reference := mysqltest.Database(t), mysqltest.Database(t)
				db, setUp := open(t, dsn), createLog+"CREATE TABLE source (n INTEGER);\n"
				require.NoError(t, applyBy(t, how, dsn, migrator(t, db, files(setUp, text))))
				require.NoError(t, shell(t, reference, setUp+text))
				require.NotEmpty(t, value(t, db, entries))
				require.Equal(t, value(t, open(t, reference), entries), value(t, db, entries))
			})
		}
	}
}

func TestAFileThatPawlWouldDisturbIsRefusedBeforeItRuns(t *testing.T) {
	for text, want := range map[string]string{
		logs("1") + "COMMIT;" + logs("ROW_COUNT()"):               "ROW_COUNT would report",
		logs("1") + "CALL note(ROW_COUNT());":                     "ROW_COUNT would report",
		"SELECT 1;" + addExtra + logs("1") + logs("FOUND_ROWS()"): "FOUND_ROWS would report",
		addExtra + logs("1") + "DO RELEASE_ALL_LOCKS();":          "would release the migration lock",
	} {
		db := open(t, mysqltest.Database(t))
		require.ErrorContains(t, up(t.Context(), db, files(createLog, text)), want)
		require.Empty(t, value(t, db, entries))
		require.NoError(t, up(t.Context(), db, files(createLog, addExtra)))
	}
}

func TestABackslashBeforeAQuoteIsNeverMisread(t *testing.T) {
	const (
		mode  = "SET sql_mode = 'NO_BACKSLASH_ESCAPES';\n"
		paths = `INSERT INTO log (entry) VALUES ('C:\'); -- it's the root` + "\n"
	)
	for name, test := range map[string]struct{ flags, text, want, refusal string }{
		"the default mode":   {text: logs(`'it\'s'`), want: "it's"},
		"nothing to misread": {text: mode + logs(`'a\b'`) + logs(`'c\\'`), want: `a\b|c\\`},
		"the file's mode": {
			text: mode + `SET @a = 'C:\'; SET @b = '; SET @c = ''\';` + logs("CONCAT(@a, @b)"), want: `C:\; SET @c = '\`,
		},
		"a quote in a comment": {text: mode + paths, want: `C:\`},
		"both modes": {
			text: logs(`'it\'s'`) + mode + logs(`'C:\'`) + "SET sql_mode = DEFAULT;" + logs(`'it\'s'`),
			want: `it's|C:\|it's`,
		},
		"a procedure": {
			text: mode + "CREATE PROCEDURE p() BEGIN " + logs(`'C:\'`) + logs(`N'D:\'`) + " END; CALL p();", want: `C:\|D:\`,
		},
		"the session's mode": {flags: "?sql_mode=NO_BACKSLASH_ESCAPES", text: logs(`'C:\'`), want: `C:\`},
		"the session's mode, in a text that reads both ways": {
			flags: "?sql_mode=NO_BACKSLASH_ESCAPES", text: `SET @a = 'C:\'; -- it's` + "\n;",
			refusal: "NO_BACKSLASH_ESCAPES",
		},
		"a mode that is not set": {text: logs(`'C:\'`), refusal: "syntax"},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, mysqltest.Database(t)+test.flags)
			if err := up(t.Context(), db, files(createLog, test.text)); test.refusal != "" {
				require.ErrorContains(t, err, test.refusal)
			} else {
				require.NoError(t, err)
				require.Equal(t, test.want, value(t, db, entries))
			}
		})
	}
}

func TestStatementsReachTheServerAsWritten(t *testing.T) {
	dsn, err := mysqltest.New(t, "--log-output=TABLE", "--general-log").CreateDatabase(t.Context())
	require.NoError(t, err)
	db := open(t, dsn)
	text := createLog + logs("'a'") + logs("'b'") + "LOCK TABLES log WRITE;" + logs("/* why */ 'c'") + "UNLOCK TABLES;"
	require.NoError(t, up(t.Context(), db, files(text)))
	for statement, err := range sqltext.MySQL.Statements("", text) {
		require.NoError(t, err)
		const count = "SELECT count(*) FROM mysql.general_log WHERE argument = "
		require.Equal(t, "1", value(t, db, count+sqltext.MySQL.QuoteText(statement.SQL)))
	}
}
