package verify_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	client "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
)

// opener returns an empty database, and a driver on it.
type opener func(*testing.T) (*sql.DB, driver.Driver)

func openDB(t *testing.T, client, dsn string) *sql.DB {
	db, err := sql.Open(client, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func openSQLite(t *testing.T) (*sql.DB, driver.Driver) {
	db := openDB(t, "sqlite", filepath.Join(t.TempDir(), "a.db")+"?_pragma=foreign_keys(1)&_pragma=synchronous(0)")
	return db, sqlite.New(db)
}

func openMySQL(t *testing.T) (*sql.DB, driver.Driver) {
	db := openDB(t, "mysql", mysqltest.Database(t))
	return db, mysql.New(db)
}

var backends = map[string]opener{"sqlite": openSQLite, "mysql": openMySQL}

func configOn(t *testing.T, open opener, policy string, now files, releases ...files) verify.Config {
	_, scratch := open(t)
	config := verify.Config{Policy: policies[policy], Source: now.source(policy), ScratchDriver: scratch}
	for i, release := range releases {
		config.Against = append(config.Against, verify.Release{Name: fmt.Sprintf("v%d", i+1), Source: release.source(policy)})
	}
	return config
}

// change is a migration, and the rule and the words of each finding on its last line.
type change struct {
	sql  string
	want []string
}

// checkChanges gives each change a table of its own, in the place of @, so that one run of verify serves for all.
// It disregards the findings of otherRules.
func checkChanges(t *testing.T, open opener, start string, changes []change, otherRules ...string) {
	var first strings.Builder
	texts := []string{""}
	for i, c := range changes {
		table := fmt.Sprintf("t%d", i)
		first.WriteString(strings.ReplaceAll(start, "@", table))
		texts = append(texts, strings.ReplaceAll(c.sql, "@", table))
	}
	texts[0] = first.String()
	report := run(t, configOn(t, open, "stepwise", numbered(texts...)))
	assert.Contains(t, report.Passed, "applies")
	for i, c := range changes {
		var got []string
		for _, finding := range report.Findings {
			if finding.File == fmt.Sprintf("%04d_step.sql", i+2) && !slices.Contains(otherRules, finding.Rule) {
				got = append(got, finding.Rule+": "+finding.Message)
				assert.Equal(t, 1+strings.Count(c.sql, "\n"), finding.Line, c.sql)
			}
		}
		if assert.Len(t, got, len(c.want), c.sql) {
			for n, want := range c.want {
				assert.Regexp(t, want, got[n], c.sql)
			}
		}
	}
}

func TestWhatBreaksThePreviousReleaseOnSQLite(t *testing.T) {
	t.Parallel()
	const columns = "id INTEGER PRIMARY KEY, title varchar(9), state text CHECK (state IN ('a', 'b')), " +
		"up int REFERENCES @ ON DELETE CASCADE"
	rebuild := func(old, now string) string {
		return "CREATE TABLE new (" + strings.Replace(columns, old, now, 1) + "); INSERT INTO new SELECT * FROM @; " +
			"DROP TABLE @; ALTER TABLE new RENAME TO @;"
	}
	checkChanges(t, openSQLite, "CREATE TABLE @ ("+columns+");", []change{
		{"ALTER TABLE @ ADD note text NOT NULL DEFAULT '';", nil},
		{"CREATE INDEX @_title ON @ (title);", nil},
		{"SELECT 1;\nALTER TABLE [@] DROP title;", []string{`column t2.title is dropped`}},
		{"ALTER TABLE @ RENAME state TO mood;", []string{`state becomes t3.mood`}},
		{"ALTER TABLE @ RENAME TO @_old;", []string{`table t4 becomes t4_old`}},
		{"CREATE UNIQUE INDEX @_title ON @ (title);", []string{`demands UNIQUE \(title\)`}},
		{"DROP TABLE @;", []string{`table t6 is dropped`}},
		{"DROP TABLE @;\nCREATE TABLE @ (" + columns + ");", []string{`is replaced by another`}},
		{"ALTER TABLE @ DROP title;\nALTER TABLE @ ADD title varchar(9);", []string{`dropped and added again`}},
		{rebuild("title varchar(9)", `"title" TEXT`), nil},
		{rebuild("'b'", "'b', 'c'"), nil},
		{rebuild("'a', 'b'", "'a'"), []string{`demands CHECK`}},
		{rebuild("varchar(9)", "int"), []string{`changes from VARCHAR\(9\) to INT`}},
		{rebuild("varchar(9)", "text NOT NULL"), []string{`becomes NOT NULL`}},
		{rebuild("CASCADE", "SET NULL"), []string{`ON DELETE SET NULL where it had ON DELETE CASCADE`}},
	})
}

func TestWhatBreaksOrBlocksThePreviousReleaseOnMySQL(t *testing.T) {
	t.Parallel()
	const start = "CREATE TABLE @ (id int AUTO_INCREMENT PRIMARY KEY, title varchar(9), " +
		"state enum('a', 'b'), up int, KEY (up));"
	const copies = `table-rewrite: the server copies every row of t\d+, and its writes wait`
	checkChanges(t, openMySQL, start, []change{
		{"ALTER TABLE `@` ADD note text, ADD n int NOT NULL DEFAULT 0;", nil},
		{"CREATE INDEX title ON @ (title);", nil},
		{"ALTER TABLE @ MODIFY title varchar(20), MODIFY state enum('a', 'b', 'c');", nil},
		{"SELECT 1;\nALTER TABLE @ DROP title;", []string{`column t3.title is dropped`}},
		{"ALTER TABLE @ CHANGE title name varchar(9);", []string{`title becomes t4.name`}},
		{"RENAME TABLE @ TO @_old;", []string{`table t5 becomes t5_old`}},
		{"ALTER TABLE @ RENAME TO @_old;", []string{`table t6 becomes t6_old`}},
		{"ALTER TABLE @ ADD UNIQUE (title);", []string{`demands UNIQUE`}},
		{"ALTER TABLE @ MODIFY up bigint;", []string{copies + `.*column type`}},
		{"ALTER TABLE @ MODIFY title varchar(5);", []string{`changes from varchar\(9\) to varchar\(5\)`, copies}},
		{"ALTER TABLE @ ADD note text, ALGORITHM = COPY;", []string{copies}},
		{"ALTER TABLE @ ADD KEY (title), LOCK = SHARED;", []string{`table-scan: .* in place, but its writes wait`}},
		{"CREATE FULLTEXT INDEX words ON @ (title);", []string{`table-scan: .*ulltext`}},
		{
			"ALTER TABLE @ ADD FOREIGN KEY (up) REFERENCES @ (id);",
			[]string{`demands FOREIGN KEY`, copies + ".*foreign_key_checks"},
		},
		{
			"SET foreign_key_checks = 0;\nALTER TABLE @ ADD FOREIGN KEY (up) REFERENCES @ (id);",
			[]string{`demands FOREIGN KEY`},
		},
		{"TRUNCATE @;", []string{`t15 is emptied`}},
		{"SET autocommit = 1; PREPARE s FROM 'ALTER TABLE @ DROP title';\nEXECUTE s;", []string{`title is dropped`}},
		{"CREATE TABLE @_new (n int); ALTER TABLE @_new MODIFY n text;", nil},
		{"ALTER TABLE @ PARTITION BY HASH (id) PARTITIONS 2;", []string{copies}},
		{"ALTER TABLE @ ENGINE = MyISAM;", []string{copies}},
		{"ALTER TABLE @ ADD note text, ALGORITHM = INSTANT;", nil},
		{"UPDATE `@` SET up = 1;", []string{`table-scan: every row`}},
		{"UPDATE @ SET up = 1 WHERE id = 1;\n-- pawl:background\nUPDATE @ SET up = 1;", nil},
	})
}

func TestWhatANewEncodingRefusesOnMySQL(t *testing.T) {
	t.Parallel()
	const start = `CREATE TABLE @ (title varchar(9), code varchar(9) COLLATE utf8mb4_bin UNIQUE,
			old tinytext CHARACTER SET latin1, state enum('a', 'b')) CHARACTER SET utf8mb4;
		CREATE TABLE @_plain (name char(9), n int) CHARACTER SET utf8mb3 COLLATE utf8mb3_general_ci;
		CREATE TABLE @_long (body varchar(40000) CHARACTER SET latin1, brief tinytext CHARACTER SET utf8mb4,
			tag varchar(9) COLLATE utf8mb4_unicode_520_ci UNIQUE);
		CREATE PROCEDURE @_p(n int, name text CHARACTER SET utf8mb4) SELECT name;
		CREATE FUNCTION @_f() RETURNS char(9) CHARACTER SET utf8mb4 NO SQL RETURN 'a';`
	const emoji = `from the character set utf8mb4 to \w+, .* U\+1F600`
	checkChanges(t, openMySQL, start, []change{
		{"ALTER TABLE @ MODIFY title varchar(9) CHARACTER SET utf8mb3;", []string{emoji}},
		{"ALTER TABLE @ MODIFY title text COLLATE latin1_bin;", []string{emoji}},
		{"ALTER TABLE @_plain CONVERT TO CHARACTER SET latin1;", []string{`plain.name changes .* to latin1`}},
		{"ALTER TABLE @_plain CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;", nil},
		{"ALTER TABLE @ CHARACTER SET ascii;", nil},
		{"ALTER TABLE @ CHARACTER SET ascii;\nALTER TABLE @ MODIFY title varchar(20);", []string{emoji}},
		{"ALTER TABLE @ MODIFY old tinytext CHARACTER SET latin2;", []string{`latin1 to latin2`}},
		{"ALTER TABLE @ MODIFY old tinytext CHARACTER SET utf8mb4;", []string{`no longer fit a tinytext`}},
		{"ALTER TABLE @ MODIFY old text CHARACTER SET utf8mb4;", nil},
		{"ALTER TABLE @_long MODIFY brief tinytext CHARACTER SET utf16;", []string{`no longer fit a tinytext`}},
		{"ALTER TABLE @_long MODIFY body text CHARACTER SET utf8mb4;", []string{`no longer fit a text`}},
		{"ALTER TABLE @_long MODIFY body mediumtext CHARACTER SET utf8mb4;", nil},
		{"ALTER TABLE @_long MODIFY brief tinytext COLLATE utf8mb4_bin;", nil},
		{"ALTER TABLE @_long MODIFY tag varchar(9) COLLATE utf8mb4_unicode_ci;", []string{`takes "😀" and "😎"`}},
		{"ALTER TABLE @ MODIFY title varchar(9) CHARACTER SET utf16;", nil},
		{"ALTER TABLE @ MODIFY state enum('a', 'b') CHARACTER SET ascii;", nil},
		{"ALTER TABLE @ MODIFY title varchar(9) COLLATE utf8mb4_bin;", nil},
		{"ALTER TABLE @ MODIFY code varchar(9) COLLATE utf8mb4_general_ci;", []string{`takes "a" and "A" to be equal`}},
		{"ALTER TABLE @ MODIFY code varchar(9) COLLATE utf16_bin;", nil},
		{
			"ALTER TABLE @ MODIFY title varchar(9) CHARACTER SET ascii; ALTER TABLE @ MODIFY title varchar(9);",
			nil,
		},
		{
			"CREATE TABLE @_new (name char(9), n int) CHARACTER SET ascii; INSERT INTO @_new SELECT * FROM @_plain; " +
				"DROP TABLE @_plain; RENAME TABLE @_new TO @_plain;",
			[]string{`utf8mb3 to ascii`},
		},
		{
			"DROP PROCEDURE @_p;\nCREATE PROCEDURE @_p(n int, name text CHARACTER SET latin1) SELECT name;",
			[]string{emoji},
		},
		{
			"DROP FUNCTION @_f;\nCREATE FUNCTION @_f() RETURNS char(9) CHARACTER SET ascii NO SQL RETURN 'a';",
			[]string{emoji},
		},
	}, "table-rewrite", "table-scan") // How the server makes each change depends on its version.
}

func TestDownsAreFoundAmongFilesOfEveryKind(t *testing.T) {
	t.Parallel()
	for name, open := range backends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			trigger := "CREATE TRIGGER tidy AFTER INSERT ON a FOR EACH ROW DELETE FROM b;"
			if name == "sqlite" {
				trigger = "CREATE TRIGGER tidy AFTER INSERT ON a BEGIN DELETE FROM b; END;"
			}
			// The policy runs the files that have a SELECT, and must not run the others again.
			report := run(t, configOn(t, open, "stepwise", numbered(
				reversibly("CREATE TABLE a (n int);", "DROP TABLE a;"),
				reversibly("CREATE TABLE b (n int);", "DROP TABLE b;"),
				trigger,
				reversibly("ALTER TABLE a ADD c int; SELECT 1;", "ALTER TABLE a DROP c;"),
				reversibly("ALTER TABLE a ADD d int;", ""),
				reversibly("ALTER TABLE a ADD e int;", "ALTER TABLE a DROP missing;"),
				reversibly("ALTER TABLE a ADD f int; SELECT 1;", ""),
				reversibly("ALTER TABLE a ADD g int;", "ALTER TABLE a DROP g;\nDROP TRIGGER tidy;"),
				reversibly("ALTER TABLE a ADD h int;", "ALTER TABLE a DROP h;"),
				reversibly("ALTER TABLE a ADD i int;", "ALTER TABLE a DROP i;"),
			)))
			assert.Equal(t, []string{"reversible 0005_step.sql:2", "reversible 0006_step.sql:4",
				"reversible 0007_step.sql:2", "reversible 0008_step.sql:5"}, found(report))
		})
	}
}

func TestADownThatBreaksAForeignKeyIsBlamedOnSQLite(t *testing.T) {
	t.Parallel()
	// In a directory, a file's path differs from its name.
	inDirectory := fstest.MapFS{}
	for name, text := range numbered(
		"CREATE TABLE p (id integer PRIMARY KEY); CREATE TABLE c (p int REFERENCES p DEFERRABLE INITIALLY DEFERRED);",
		reversibly("CREATE TABLE a (n int);", "DROP TABLE a; INSERT INTO c VALUES (5);"),
		"CREATE TABLE b (n int);",
	) {
		inDirectory["db/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	config := configOn(t, openSQLite, "stepwise", nil)
	config.Source = source.FS(inDirectory, "db")
	assert.Equal(t, []string{"reversible db/0002_step.sql:1"}, found(run(t, config)))
}

func TestDownsAndUpgradesOnOtherBackends(t *testing.T) {
	t.Parallel()
	for name, open := range backends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := run(t, configOn(t, open, "stepwise", files{
				"1_a.up.sql":   "CREATE TABLE a (n int); CREATE INDEX a_n ON a (n); CREATE VIEW v AS SELECT n FROM a;",
				"1_a.down.sql": "DROP TABLE z;",
				"2_b.up.sql":   "CREATE TABLE b (n int);", "2_b.down.sql": "DROP TABLE b;\nDROP VIEW v;",
				"3_c.up.sql": "ALTER TABLE a ADD c int;", "3_c.down.sql": "ALTER TABLE a DROP c;",
				"4_d.up.sql": "CREATE TABLE d (n int);", "4_d.down.sql": "SELECT 1;",
				"5_e.up.sql": "ALTER TABLE d ADD e int;", "5_e.down.sql": "ALTER TABLE d DROP e;",
				"6_f.up.sql": "ALTER TABLE d ADD f int;", "6_f.down.sql": "ALTER TABLE d DROP f;",
			}))
			assert.Equal(t, []string{"reversible 1_a.down.sql:1", "reversible 2_b.down.sql:2", "reversible 4_d.up.sql:1"},
				found(report))

			for _, policy := range map[string][]string{"sqlite": {"stepwise", "sqlqueue"}, "mysql": {"stepwise"}}[name] {
				released, note := numbered(jobsTable), "ALTER TABLE jobs ADD note text;"
				report = run(t, configOn(t, open, policy, numbered(jobsTable, note), released))
				assert.Empty(t, report.Findings, policy)
				assert.Subset(t, report.Passed, []string{"converges", "compatible", "rollback"}, policy)
			}

			// A database that has the release runs the file below it last.
			released := files{"1_a.sql": jobsTable, "3_c.sql": "ALTER TABLE jobs ADD c int;"}
			config := configOn(t, open, "stepwise", released.with("2_b.sql", "ALTER TABLE jobs ADD b int;"), released)
			config.Policy = verify.Stepwise(stepwise.WithOutOfOrder())
			report = run(t, config)
			require.Len(t, report.Findings, 1)
			assert.Equal(t, "converges", report.Findings[0].Rule)
			assert.Contains(t, report.Findings[0].Message, "  title\n- b\n  c\n+ b")
		})
	}
}

func TestAScratchDatabaseThatHasSomethingIsNeverEmptied(t *testing.T) {
	t.Parallel()
	db, scratch := openSQLite(t)
	_, err := db.Exec("CREATE TABLE precious (n int)")
	require.NoError(t, err)
	report := run(t,
		verify.Config{Policy: verify.SQLQueue(), Source: numbered(jobsTable, "SELECT 1;").source(""), ScratchDriver: scratch})
	assert.Contains(t, report.Passed, "applies")
	assert.Contains(t, notChecked(report), "converges")
	_, err = db.Exec("SELECT n FROM precious")
	assert.NoError(t, err)
}

func TestDriftOnMySQLNeedsAnAccountThatSeesEverything(t *testing.T) {
	t.Parallel()
	dsn, directory := mysqltest.Database(t), numbered("CREATE TABLE a (n int);")
	db := openDB(t, "mysql", dsn)
	migrator, err := stepwise.New(mysql.New(db), directory.source(""))
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context())
	require.NoError(t, err)

	login, err := client.ParseDSN(dsn)
	require.NoError(t, err)
	login.User, login.Passwd = rand.Text()[:16], "secret"
	account, role := login.User+"@'127.0.0.1'", "r"+login.User
	drift := func(statements ...string) (*verify.DriftReport, error) {
		for _, statement := range statements {
			_, err := db.Exec(statement)
			require.NoError(t, err, statement)
		}
		config := configOn(t, openMySQL, "stepwise", directory)
		config.LiveDriver = mysql.New(openDB(t, "mysql", login.FormatDSN()))
		return verify.Drift(t.Context(), config, "")
	}
	_, err = drift("CREATE TRIGGER b BEFORE INSERT ON a FOR EACH ROW SET NEW.n = 1",
		"CREATE EVENT c ON SCHEDULE EVERY 1 DAY DO DELETE FROM a",
		"CREATE USER "+account+" IDENTIFIED BY 'secret'", "GRANT SELECT ON * TO "+account,
		"GRANT TRIGGER ON a TO "+account, "GRANT ALL ON other.* TO "+account)
	require.ErrorContains(t, err, "(triggers, events, routines)")
	require.ErrorContains(t, err, "grant it TRIGGER, EVENT, EXECUTE on `"+login.DBName+"`.*")

	pattern := "`" + login.DBName[:len(login.DBName)-1] + "%`.*"
	_, err = drift("GRANT ALL ON " + pattern + " TO " + account)
	require.ErrorContains(t, err, "(triggers, events, routines)", "the server heeds only the narrower grant")

	defaultRole := "SET DEFAULT ROLE " + role + " TO " + account
	var version string
	require.NoError(t, db.QueryRow("SELECT VERSION()").Scan(&version))
	if strings.Contains(version, "MariaDB") {
		defaultRole = strings.Replace(defaultRole, " TO ", " FOR ", 1)
	}
	report, err := drift("REVOKE ALL ON "+pattern+" FROM "+account,
		"CREATE ROLE "+role, "GRANT EXECUTE ON *.* TO "+role, "GRANT TRIGGER, EVENT ON * TO "+role,
		"GRANT "+role+" TO "+account, defaultRole)
	require.NoError(t, err)
	assert.Len(t, report.Differences, 2)
}

func TestDriftOnOtherBackends(t *testing.T) {
	t.Parallel()
	const common = `CREATE TABLE teams (id int PRIMARY KEY); CREATE VIEW ids AS SELECT id FROM teams;
		CREATE INDEX jobs_team ON jobs (team);`
	for name, c := range map[string]struct {
		first string

		// edits are made one after the other. Each gives the difference that follows it, or none.
		edits [][2]string
	}{
		"sqlite": {`CREATE TABLE jobs (id INTEGER PRIMARY KEY, team int, title text COLLATE NOCASE CHECK (title <> ''));` +
			common +
			`CREATE TABLE a (n int CHECK (n > 0)); CREATE TABLE b (s text); CREATE TABLE c (n int REFERENCES teams);
			CREATE TABLE d (n INTEGER PRIMARY KEY); CREATE TABLE e (n int UNIQUE); CREATE TABLE f (n int, m AS (n + 1));
			CREATE TABLE g (n int); CREATE VIRTUAL TABLE words USING fts5(body);
			CREATE TABLE h (s, y AS (strftime("%Y", s))); CREATE TABLE i (s DEFAULT New); CREATE TABLE "é" (n);
			CREATE TABLE j ("Sum" CHECK ("Sum" > 0)); CREATE VIEW sums AS SELECT "Sum" FROM "J";
			CREATE VIEW fresh AS SELECT id FROM jobs WHERE title = "New";
			CREATE TABLE k (s text PRIMARY KEY DESC); CREATE TABLE l (n DEFAULT (NULL IS NULL));
			CREATE TABLE docs_content (body); CREATE VIRTUAL TABLE docs USING fts5(body, content='docs_content');
			CREATE TRIGGER stamp AFTER INSERT ON jobs BEGIN SELECT 1; END;
			PRAGMA user_version = 7; PRAGMA application_id = 9;`, [][2]string{
			{"PRAGMA user_version = 8", "changed pragma user_version"},
			{"PRAGMA application_id = 0", "missing pragma application_id"},
			{`DROP TABLE h; CREATE TABLE h (s, y AS (strftime("%y", s)))`, "changed h.y"},
			{"DROP TABLE i; CREATE TABLE i (s DEFAULT new)", "changed i.s"},
			{`CREATE TABLE "É" (n)`, `extra "É"`},
			{"DROP TABLE j; CREATE TABLE j (Sum CHECK (sum > 0))", ""},
			{"DROP VIEW sums; CREATE VIEW sums AS SELECT Sum FROM j", ""},
			{`DROP VIEW fresh; CREATE VIEW fresh AS SELECT id FROM jobs WHERE title = "new"`, "changed fresh"},
			{"DROP TABLE k; CREATE TABLE k (s text PRIMARY KEY)", "changed k.pkey"},
			{"DROP TABLE l; CREATE TABLE l (n)", "changed l.n"},
			{"ALTER TABLE docs_content ADD n", "extra docs_content.n"},
			{"INSERT INTO jobs (title) VALUES ('a'); ANALYZE", ""},
			{`DROP TABLE a; CREATE TABLE "a" ( [n]  INT, /* the same */ check("n">0) )`, ""},
			{"DROP TABLE b; CREATE TABLE b (s text COLLATE NOCASE)", "changed b.s"},
			{"DROP TABLE c; CREATE TABLE c (n int REFERENCES teams DEFERRABLE INITIALLY DEFERRED)", "changed c.n_fkey"},
			{"DROP TABLE d; CREATE TABLE d (n INTEGER PRIMARY KEY AUTOINCREMENT)", "changed d.pkey"},
			{"DROP TABLE e; CREATE TABLE e (n int UNIQUE ON CONFLICT IGNORE)", "changed e.n_key"},
			{"DROP TABLE f; CREATE TABLE f (n int, m AS (n + 2))", "changed f.m"},
			{"DROP TABLE g; CREATE TABLE g (n int) STRICT", "changed g"},
			{"DROP INDEX jobs_team; CREATE INDEX jobs_team ON jobs (team) WHERE team > 0", "changed jobs.jobs_team"},
			{"DROP TRIGGER stamp", "missing jobs.stamp"},
			{"DROP VIEW ids; CREATE VIEW ids AS SELECT id FROM teams WHERE id > 0", "changed ids"},
			{"DROP TABLE words", "missing words"},
		}},
		"mysql": {`CREATE TABLE jobs (id int AUTO_INCREMENT PRIMARY KEY, team int, title varchar(9) DEFAULT 'a b' COMMENT 'x',
			at timestamp NULL DEFAULT CURRENT_TIMESTAMP, n int, m int AS (n + 1), CONSTRAINT positive CHECK (n > 0));` + common +
			`ALTER TABLE jobs ADD CONSTRAINT of_team FOREIGN KEY (team) REFERENCES teams (id);
			CREATE TABLE a (n int); CREATE TRIGGER stamp BEFORE INSERT ON jobs FOR EACH ROW SET NEW.n = 1;
			CREATE FUNCTION one() RETURNS int DETERMINISTIC RETURN 1;
				CREATE EVENT tidy ON SCHEDULE EVERY 1 DAY DISABLE DO DELETE FROM a;
			CREATE TABLE c (n int) COMMENT 'from AUTO_INCREMENT=5';
			CREATE TRIGGER mood BEFORE INSERT ON c FOR EACH ROW SET @mood = '😀';
			CREATE TRIGGER ask BEFORE UPDATE ON c FOR EACH ROW SET @mood = '?';
			CREATE EVENT cheer ON SCHEDULE EVERY 1 DAY DISABLE DO SET @mood = '😀';`, [][2]string{
			{"ALTER TABLE c COMMENT 'from AUTO_INCREMENT=6'", "changed c"},
			{"DROP TRIGGER mood", ""},
			{"CREATE TRIGGER mood BEFORE INSERT ON c FOR EACH ROW SET @mood = '😁'", "changed c.mood"},
			{"ALTER EVENT cheer DO SET @mood = '😁'", "changed event cheer"},
			{"INSERT INTO jobs (title) VALUES ('a')", ""},
			{
				"ALTER TABLE jobs MODIFY at timestamp NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP",
				"changed jobs.at",
			},
			{"ALTER TABLE jobs ALTER title SET DEFAULT 'a c'", "changed jobs.title"},
			{"ALTER TABLE jobs MODIFY m int AS (n + 2)", "changed jobs.m"},
			{"ALTER TABLE jobs DROP CONSTRAINT positive", "missing jobs.positive"},
			{"ALTER TABLE jobs DROP FOREIGN KEY of_team", "missing jobs.of_team"},
			{"CREATE INDEX hotfix ON jobs (title(3))", "extra jobs.hotfix"},
			{"ALTER TABLE a ENGINE = MyISAM", "changed a"},
			{"DROP TRIGGER stamp", "missing jobs.stamp"},
			{"ALTER VIEW ids AS SELECT id FROM teams WHERE id > 0", "changed ids"},
			{"ALTER FUNCTION one SQL SECURITY INVOKER", "changed one()"},
			{"ALTER EVENT tidy DO DELETE FROM a WHERE n = 0", "changed event tidy"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			directory := numbered(c.first)
			db, live := backends[name](t)
			if name == "mysql" {
				_, err := db.Exec("ALTER DATABASE CHARACTER SET latin2")
				require.NoError(t, err)
			}
			migrator, err := stepwise.New(live, directory.source(""))
			require.NoError(t, err)
			_, err = migrator.Migrate(t.Context())
			require.NoError(t, err)

			differences := func() (list []string) {
				config := configOn(t, backends[name], "stepwise", directory.with("0002_pending.sql", "DROP TABLE a;"))
				config.LiveDriver = live
				report, err := verify.Drift(t.Context(), config, "")
				require.NoError(t, err)
				for _, d := range report.Differences {
					list = append(list, d.State+" "+d.Name)
				}
				return list
			}
			assert.Empty(t, differences())
			var want []string
			for _, edit := range c.edits {
				_, err := db.Exec(edit[0])
				require.NoError(t, err, edit[0])
				if edit[1] != "" {
					want = append(want, edit[1])
				}
			}
			assert.ElementsMatch(t, want, differences())
		})
	}
}

func TestDriftComparesOnlyTheFixedTimesOfEvents(t *testing.T) {
	t.Parallel()
	const daily = "EVERY 1 DAY "
	for name, c := range map[string]struct {
		// events has each event's schedule in the files, and then in the database.
		events map[string][2]string
		want   []string
		notes  int
	}{
		"the clock can be set back": {events: map[string][2]string{
			"same":     {daily + "STARTS '2037-01-01'", daily + "STARTS '2037-01-01 00:00:00'"},
			"starts":   {daily + "STARTS '2020-01-01 03:00'", daily + "STARTS '2020-01-01 04:00'"},
			"ends":     {daily + "ENDS '2037-01-01'", daily + "ENDS '2037-01-02'"},
			"endless":  {daily, daily + "ENDS '2037-01-01'"},
			"once":     {"AT '2037-01-01'", "AT '2037-01-02'"},
			"plain":    {daily, daily + "STARTS NOW() - INTERVAL 9 DAY"},
			"tomorrow": {daily + "STARTS CURRENT_DATE + INTERVAL 27 HOUR", daily + "STARTS CURRENT_DATE + INTERVAL 3 HOUR"},
			"soon":     {"AT NOW() + INTERVAL 2 DAY", "AT NOW() + INTERVAL 1 DAY"},
		}, want: []string{"event starts", "event ends", "event endless", "event once"}},
		"it cannot": {events: map[string][2]string{
			"short": {daily + "STARTS '" + time.Now().Format(time.DateOnly) + "' ENDS NOW() + INTERVAL 9 DAY", daily},
		}, want: []string{"event short"}, notes: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var texts, edits []string
			for event, schedules := range c.events {
				texts = append(texts, "CREATE EVENT "+event+" ON SCHEDULE "+schedules[0]+" DO SELECT 1;")
				edits = append(edits, "DROP EVENT "+event, "CREATE EVENT "+event+" ON SCHEDULE "+schedules[1]+" DO SELECT 1")
			}
			inGo := stepwise.WithGo(99, "go", func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "CREATE EVENT coded ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' "+
					"ENDS '2037-06-01' + INTERVAL YEAR(NOW()) MINUTE DO SELECT 1")
				return err
			}, nil)
			db, live := openMySQL(t)
			migrator, err := stepwise.New(live, numbered(texts...).source(""), inGo)
			require.NoError(t, err)
			_, err = migrator.Migrate(t.Context())
			require.NoError(t, err)
			if c.notes == 0 {
				edits = append(edits, "ALTER EVENT coded ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' ENDS '2037-06-01'")
			}
			for _, edit := range edits {
				_, err := db.Exec(edit)
				require.NoError(t, err, edit)
			}

			config := configOn(t, openMySQL, "stepwise", numbered(texts...))
			config.Policy, config.LiveDriver = verify.Stepwise(inGo), live
			report, err := verify.Drift(t.Context(), config, "")
			require.NoError(t, err)
			var changed []string
			for _, d := range report.Differences {
				changed = append(changed, d.Name)
			}
			assert.ElementsMatch(t, c.want, changed)
			assert.Len(t, report.Notes, c.notes)
		})
	}
}

func TestAStoredPragmaDoesNotOutlastAUseOfTheScratchDatabase(t *testing.T) {
	t.Parallel()
	directory := numbered(jobsTable, "PRAGMA user_version = 2;")
	config := configOn(t, openSQLite, "stepwise", directory, numbered(jobsTable))
	var checker verify.DriftChecker
	for _, version := range []int64{2, 1} {
		_, config.LiveDriver = openSQLite(t)
		migrator, err := stepwise.New(config.LiveDriver, directory.source(""))
		require.NoError(t, err)
		_, err = migrator.MigrateTo(t.Context(), version)
		require.NoError(t, err)
		report, err := checker.Drift(t.Context(), config, "")
		require.NoError(t, err)
		assert.Empty(t, report.Differences)
	}
	assert.Empty(t, run(t, configOn(t, openSQLite, "stepwise", directory, numbered(jobsTable))).Findings)
}
