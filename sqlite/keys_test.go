package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	family = `
		CREATE TABLE parent (id INTEGER PRIMARY KEY, name TEXT);
		CREATE TABLE child (id INTEGER PRIMARY KEY, parent_id INTEGER REFERENCES parent ON DELETE CASCADE);
		INSERT INTO parent VALUES (1, 'a'), (2, 'b');
		INSERT INTO child VALUES (10, 1), (20, 2);`

	rebuild = `
		CREATE TABLE next (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
		INSERT INTO next SELECT * FROM parent;
		DROP TABLE parent;
		ALTER TABLE next RENAME TO parent;`

	deleteFirst = "DELETE FROM parent WHERE id = 1;"
	copyChild   = `
		CREATE TABLE next (id INTEGER PRIMARY KEY, parent_id INTEGER REFERENCES parent ON DELETE CASCADE);
		INSERT INTO next SELECT * FROM child; DROP TABLE child; ALTER TABLE next RENAME TO child;`

	keysOff  = "PRAGMA foreign_keys = off;"
	scrap    = "CREATE TABLE scrap (id INTEGER); DROP TABLE scrap;"
	children = "SELECT group_concat(id) FROM child"
)

var lossyRebuild = strings.Replace(rebuild, "FROM parent", "FROM parent WHERE id = 1", 1)

func TestChildrenOfARebuiltOrDeletedParent(t *testing.T) {
	for name, test := range map[string]struct {
		files []string
		want  string
	}{
		"a rebuild keeps them":            {[]string{rebuild}, "10,20"},
		"a delete cascades":               {[]string{deleteFirst}, "20"},
		"a delete cascades beside a drop": {[]string{deleteFirst + scrap}, "20"},
		"a file can switch the keys off": {
			[]string{keysOff + deleteFirst + "INSERT INTO parent VALUES (1, 'c')"}, "10,20",
		},
		"they are on again in the next file": {[]string{scrap + "PRAGMA main.foreign_keys(0);", deleteFirst}, "20"},
		"the file can switch them on again": {
			[]string{keysOff + scrap + "PRAGMA foreign_keys='ON';" + deleteFirst}, "20",
		},
		"a delete cascades beside a copy": {[]string{keysOff + copyChild, deleteFirst}, "20"},
	} {
		for policy, migrate := range policies {
			t.Run(name+"/"+policy, func(t *testing.T) {
				db := single(t, "foreign_keys(1)")
				run(t, db, family)
				require.NoError(t, migrate(t.Context(), db, files(test.files...)))
				require.Equal(t, test.want, value(t, db, children))
				require.Equal(t, "1", value(t, db, "PRAGMA foreign_keys"))
				require.Equal(t, "0", value(t, db, "SELECT count(*) FROM sqlite_temp_master"))
			})
		}
	}
}

func TestRebuildInEveryKindOfFile(t *testing.T) {
	for name, text := range map[string]string{
		"as SQLite's manual has it": "PRAGMA foreign_keys=OFF; BEGIN;" +
			rebuild + "PRAGMA foreign_key_check; COMMIT; PRAGMA foreign_keys=ON;",
		"with no transaction":  "-- pawl:no-transaction\n" + rebuild + "VACUUM;",
		"with a commit midway": "BEGIN;" + strings.Replace(rebuild, "ALTER", "COMMIT; BEGIN; ALTER", 1) + "COMMIT;",
	} {
		t.Run(name, func(t *testing.T) {
			db := single(t, "foreign_keys(1)")
			require.NoError(t, up(t.Context(), db, files(family, text)))
			require.Equal(t, "10,20", value(t, db, children))
		})
	}
}

func TestRebuildAndDeleteInGo(t *testing.T) {
	db := single(t, "foreign_keys(1)")
	migration := func(statements ...string) func(context.Context, *sql.Tx) error {
		return func(ctx context.Context, tx *sql.Tx) error {
			for _, statement := range statements {
				if _, err := tx.ExecContext(ctx, statement); err != nil {
					return err
				}
			}
			return nil
		}
	}
	err := up(t.Context(), db, files(family), stepwise.WithGo(2, "lossy", migration(lossyRebuild), nil))
	require.ErrorContains(t, err, "no parent in parent")

	both := migration("UPDATE parent SET name = 'c'", rebuild, copyChild+"UPDATE child SET id = id",
		"PRAGMA recursive_triggers = ON")
	require.NoError(t, up(t.Context(), db, files(family),
		stepwise.WithGo(2, "both", both, nil), stepwise.WithGo(3, "cascade", migration(scrap+deleteFirst), nil)))
	require.Equal(t, "20", value(t, db, children))
	require.Equal(t, "0", value(t, db, "PRAGMA recursive_triggers"))
}

func TestKeysAreCheckedBeforeCommit(t *testing.T) {
	const orphan = "INSERT INTO child VALUES (30, 3);"
	for name, text := range map[string]string{
		"a rebuild that loses a parent": lossyRebuild,
		"a parent that is dropped":      "DROP TABLE parent;",
		"an orphan":                     orphan,
		"an orphan beside a rebuild":    rebuild + orphan,
		"an orphan with the keys off":   "PRAGMA foreign_keys = OFF;" + orphan,
		"an orphan with them deferred": "PRAGMA defer_foreign_keys = ON;" +
			orphan + "PRAGMA defer_foreign_keys = OFF;",
		"a rebuild that loses the parent's key": strings.Replace(rebuild, " PRIMARY KEY", "", 1),
	} {
		t.Run(name, func(t *testing.T) {
			db := single(t, "foreign_keys(1)")
			err := up(t.Context(), db, files(family, text))
			var refused *driver.StatementError
			require.ErrorAs(t, err, &refused)
			require.ErrorContains(t, err, "FOREIGN KEY constraint failed")
			require.ErrorContains(t, err, "0002_step.sql")
			require.Equal(t, "10,20", value(t, db, children))
			require.Equal(t, "2", value(t, db, "SELECT count(*) FROM parent"))
			require.Equal(t, "1", value(t, db, "PRAGMA foreign_keys"))
		})
	}
}

func TestEarlierViolationsBlockNothing(t *testing.T) {
	db := single(t)
	run(t, db, family+`INSERT INTO child VALUES (30, 3);
		CREATE TABLE malformed (name TEXT REFERENCES child (parent_id));
		PRAGMA foreign_keys = ON`)
	unrelated := []string{"CREATE TABLE other (id INTEGER);", rebuild,
		"DROP TABLE other; ALTER TABLE parent RENAME TO elder; ALTER TABLE elder RENAME TO parent;",
		"CREATE TABLE other (id INTEGER); DROP TABLE other; ALTER TABLE child RENAME TO kid;"}
	require.NoError(t, up(t.Context(), db, files(unrelated...)))
	require.ErrorContains(t, up(t.Context(), db, files(append(unrelated, lossyRebuild)...)), "1 more of the rows in kid")
}

func TestAMendedViolationExcusesNoNewOne(t *testing.T) {
	const mend = "INSERT INTO parent VALUES (3, 'c');"
	for name, text := range map[string]string{
		"another row":                   keysOff + mend + "INSERT INTO child VALUES (40, 4);",
		"another row with its rowid":    keysOff + "DELETE FROM child WHERE id = 30; INSERT INTO child VALUES (30, 4);",
		"another missing parent":        keysOff + "UPDATE child SET parent_id = 4 WHERE id = 30;",
		"a rebuild that loses a parent": lossyRebuild + mend,
		"a row of another table": keysOff +
			"DROP TABLE child; CREATE TABLE other (id REFERENCES parent); INSERT INTO other VALUES (4);",
	} {
		for kind, tables := range map[string]string{
			"rowid": family, "no rowid": strings.Replace(family, "CASCADE)", "CASCADE) WITHOUT ROWID", 1),
		} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				path := newPath(t)
				run(t, open(t, dsn(path)), tables+"INSERT INTO child VALUES (30, 3);")
				db := open(t, dsn(path, "foreign_keys(1)"))
				require.ErrorContains(t, up(t.Context(), db, files(text)), "1 more of the rows in")
				require.ErrorContains(t, applyPlan(t, db, path, text), "no parent")
				require.Equal(t, "1,2,3", value(t, db, "SELECT group_concat(parent_id) FROM child"))
			})
		}
	}
}

func TestAnEarlierViolationMayMoveOrBeMended(t *testing.T) {
	const tables = family + `INSERT INTO child VALUES (30, 3), (40, 4);
		CREATE TABLE "o'dd ""%s" (a TEXT COLLATE NOCASE, b INTEGER, PRIMARY KEY (b, a));
		CREATE TABLE pair (x, y, FOREIGN KEY (y, x) REFERENCES "o'dd ""%s");
		INSERT INTO "o'dd ""%s" VALUES ('a', 1);
		INSERT INTO pair (rowid, x, y) VALUES (5, 'A', '1'), (7, 'b', 1), (8, x'00ff', 2), (9, NULL, 3);`
	const mend = rebuild + "INSERT INTO parent VALUES (3, 'c');"
	path := newPath(t)
	run(t, open(t, dsn(path)), tables)
	db := open(t, dsn(path, "foreign_keys(1)"))
	require.NoError(t, applyPlan(t, db, path, mend))
	require.NoError(t, up(t.Context(), db, files(mend, keysOff+`
		CREATE TABLE next (v, w TEXT, FOREIGN KEY (w, v) REFERENCES "o'dd ""%s");
		INSERT INTO next SELECT * FROM pair; INSERT INTO next VALUES ('A', '01');
		DROP TABLE pair; ALTER TABLE next RENAME TO pair;`)))
	require.Equal(t, "3", value(t, db, "SELECT count(*) FROM pragma_foreign_key_check"))
}

// A rebuild deletes every old orphan and adds it again, so the check cannot ask for the same row.
func TestOrphansAreCountedForEachMissingParent(t *testing.T) {
	db := single(t)
	run(t, db, family+`WITH RECURSIVE numbers (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM numbers WHERE n < 5099)
		INSERT INTO child SELECT n, n FROM numbers;
		INSERT INTO child VALUES (30, 3), (31, 3), (40, '');
		PRAGMA foreign_keys = ON`)
	for text, refusal := range map[string]string{
		"UPDATE child SET parent_id = parent_id + 1000 WHERE id >= 100;": "1000 more of the rows in child",
		"UPDATE child SET parent_id = 100 WHERE id IN (30, 31, 101);":    "3 more of the rows in child",
		"UPDATE child SET parent_id = '' WHERE id = 30;":                 "1 more of the rows in child",
	} {
		require.ErrorContains(t, up(t.Context(), db, files(keysOff+text)), refusal)
	}
	require.NoError(t, up(t.Context(), db, files(scrap+
		"DELETE FROM child WHERE id = 30; INSERT INTO child VALUES (32, 3); ALTER TABLE child RENAME TO kid;")))
	require.Equal(t, "31,32", value(t, db, "SELECT group_concat(id) FROM kid WHERE parent_id = 3"))
}

func TestKeysThatAreOffStayOff(t *testing.T) {
	db := single(t)
	require.NoError(t, up(t.Context(), db, files(family, rebuild+deleteFirst)))
	require.Equal(t, "10,20", value(t, db, children))

	require.NoError(t,
		up(t.Context(), db, files(family, rebuild+deleteFirst, "PRAGMA foreign_keys = ON; DELETE FROM parent;")))
	require.Equal(t, "10", value(t, db, children))
	require.Equal(t, "0", value(t, db, "PRAGMA foreign_keys"))
}

// SQLite's own enforcement is the oracle. Beside a rebuild, a statement that needs an action is refused.
func TestActionsMatchSQLites(t *testing.T) {
	const schema = family + `
		CREATE TABLE "o'dd ""one""" (a TEXT COLLATE NOCASE, b INTEGER, PRIMARY KEY (b, a));
		CREATE TABLE pair (x TEXT, y INTEGER,
			FOREIGN KEY (y, x) REFERENCES "O'dd ""one""" ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE tree (id INTEGER PRIMARY KEY, up INTEGER REFERENCES tree (id) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE leaf (id INTEGER PRIMARY KEY, tree INTEGER REFERENCES tree ON DELETE CASCADE ON UPDATE SET NULL);
		CREATE TABLE tag (leaf INTEGER REFERENCES leaf ON DELETE SET NULL,
			other INTEGER DEFAULT 1 REFERENCES leaf ON DELETE SET DEFAULT);
		CREATE TABLE pin (tree INTEGER REFERENCES tree ON DELETE RESTRICT ON UPDATE RESTRICT);
		CREATE TABLE named (id INTEGER PRIMARY KEY, name TEXT UNIQUE ON CONFLICT REPLACE);
		CREATE TABLE audited (id INTEGER PRIMARY KEY);
		CREATE TABLE user (named REFERENCES named ON DELETE CASCADE, audited REFERENCES audited ON DELETE SET NULL);
		CREATE TABLE audit (id INTEGER);
		CREATE TRIGGER noted AFTER DELETE ON audited BEGIN INSERT INTO audit VALUES (old.id); END;
		CREATE VIEW pruner AS SELECT 1 AS id;
		CREATE TRIGGER prune INSTEAD OF INSERT ON pruner BEGIN
			DELETE FROM leaf WHERE id = new.id; INSERT INTO leaf VALUES (new.id, NULL);
		END;
		INSERT INTO named VALUES (1, 'taken');
		INSERT INTO audited VALUES (1), (2);
		INSERT INTO user VALUES (1, 1);
		INSERT INTO "o'dd ""one""" VALUES ('a', 1), ('b', 1);
		INSERT INTO pair VALUES ('A', 1), ('b', 1), (NULL, 1);
		INSERT INTO tree VALUES (1, NULL), (2, NULL), (3, 2), (4, 3), (5, 4), (6, NULL);
		INSERT INTO leaf VALUES (1, 1), (2, 5), (3, 3), (4, 1);
		INSERT INTO tag VALUES (2, 3), (1, 2);
		INSERT INTO pin VALUES (6);`
	const content = `SELECT json_array((SELECT json_group_array(json_array(x, y)) FROM pair),
		(SELECT json_group_array(json_array(id, up)) FROM tree),
		(SELECT json_group_array(json_array(id, tree)) FROM leaf),
		(SELECT json_group_array(json_array(leaf, other)) FROM tag),
		(SELECT json_group_array(json_array(named, audited)) FROM user), (SELECT json_group_array(id) FROM audit))`

	for statement, needsAction := range map[string]bool{
		`DELETE FROM "o'dd ""one""" WHERE a = 'a'`:                            true,
		`DELETE FROM main."o'dd ""one"""`:                                     true,
		`UPDATE OR IGNORE 'o''dd "one"' SET b = 2 WHERE a = 'a'`:              true,
		"DELETE FROM tree WHERE id = 2":                                       true,
		"UPDATE tree SET rowid = 30 WHERE id = 3":                             true,
		"WITH gone AS (SELECT 3) DELETE FROM leaf WHERE id IN gone":           true,
		"INSERT INTO tree VALUES (3, NULL) ON CONFLICT DO UPDATE SET id = 31": true,
		"REPLACE INTO tree VALUES (5, 4)":                                     true,
		"UPDATE OR REPLACE leaf SET id = 2 WHERE id = 4":                      true,
		"INSERT INTO named VALUES (3, 'taken'); UPDATE user SET named = 3":    true,
		"INSERT INTO pruner VALUES (2)":                                       true,
		"REPLACE INTO audited VALUES (1)":                                     true,
		"PRAGMA recursive_triggers = ON; REPLACE INTO audited VALUES (1)":     true,
		"PRAGMA case_sensitive_like = ON; DELETE FROM TREE WHERE id = 5":      true,
		"DELETE FROM tree WHERE id = 6; INSERT INTO tree VALUES (6, NULL)":    true,
		"UPDATE tree SET id = 60 WHERE id = 6":                                true,

		"UPDATE tree SET id = id":                                         false,
		"UPDATE tree SET up = 1 WHERE id = 3":                             false,
		"DELETE FROM leaf WHERE id = 4":                                   false,
		"DELETE FROM tag; DELETE FROM leaf":                               false,
		"REPLACE INTO leaf VALUES (4, 6), (5, 6)":                         false,
		"INSERT INTO named VALUES (3, 'free')":                            false,
		"INSERT INTO pruner VALUES (4)":                                   false,
		"INSERT INTO audited VALUES (length(replace('a', 'a', 'abc')))":   false,
		"PRAGMA recursive_triggers = ON; REPLACE INTO audited VALUES (2)": false,
	} {
		t.Run(statement, func(t *testing.T) {
			oracle := single(t, "foreign_keys(1)")
			run(t, oracle, schema)
			untouched := value(t, oracle, content)
			_, failure := oracle.Exec(statement)

			for _, neighbour := range []string{scrap, rebuild} {
				for _, texts := range [][]string{{neighbour, statement}, {statement, neighbour}} {
					db := single(t, "foreign_keys(1)")
					run(t, db, schema)
					err := policies["sqlqueue"](t.Context(), db, files(texts...))
					want := value(t, oracle, content)
					switch {
					case failure != nil:
						require.Error(t, err)
					case needsAction && neighbour == rebuild:
						require.ErrorIs(t, err, sqlite.ErrKeysConflict)
						want = untouched
					default:
						require.NoError(t, err)
					}
					require.Equal(t, want, value(t, db, content))
					require.Equal(t, "10,20", value(t, db, children))
					require.Equal(t, "0", value(t, db, "PRAGMA recursive_triggers"))
				}
			}
		})
	}
}

func TestEachNextStepOfAConflictWorks(t *testing.T) {
	queue := policies["sqlqueue"]
	for name, apply := range map[string]func(*testing.T, *sql.DB, string) error{
		"the children first": func(t *testing.T, db *sql.DB, _ string) error {
			return queue(t.Context(), db, files(family, rebuild, "DELETE FROM child WHERE parent_id = 1;"+deleteFirst))
		},
		"a commit between": func(t *testing.T, db *sql.DB, _ string) error {
			return up(t.Context(), db, files(family, rebuild+"COMMIT;"+deleteFirst))
		},
		"a run for each": func(t *testing.T, db *sql.DB, _ string) error {
			require.NoError(t, queue(t.Context(), db, files(family, rebuild)))
			return queue(t.Context(), db, files(family, rebuild, deleteFirst))
		},
		"a plan": func(t *testing.T, db *sql.DB, path string) error {
			return applyPlan(t, db, path, family, rebuild+deleteFirst)
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			db := open(t, dsn(path, "foreign_keys(1)"))
			err := queue(t.Context(), db, files(family, rebuild, deleteFirst))
			require.ErrorIs(t, err, sqlite.ErrKeysConflict)
			require.ErrorContains(t, err, "0003_step.sql:1:1: this statement needs foreign keys on")
			require.ErrorContains(t, err, "ON DELETE CASCADE from child to parent")
			require.ErrorContains(t, err, "0002_step.sql:4:3: dropping parent needs foreign keys off")
			require.Equal(t, "0", value(t, db, "SELECT count(*) FROM sqlite_master"))

			require.NoError(t, apply(t, db, path))
			require.Equal(t, "20", value(t, db, children))
		})
	}
}

func TestAFileWithKeysOffSharesNoCascade(t *testing.T) {
	const replaceFirst = "PRAGMA foreign_keys = OFF; REPLACE INTO parent VALUES (1, 'c');"
	db, src := single(t, "foreign_keys(1)"), files(family, replaceFirst, "DELETE FROM parent WHERE id = 2")
	require.ErrorIs(t, policies["sqlqueue"](t.Context(), db, src), sqlite.ErrKeysConflict)
	require.NoError(t, up(t.Context(), db, src))
	require.Equal(t, "10", value(t, db, children))
}

func TestALegacyRenameDoesNotDependOnItsNeighbours(t *testing.T) {
	const aside = `PRAGMA legacy_alter_table = ON; ALTER TABLE parent RENAME TO elder;
		CREATE TABLE parent (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO parent SELECT * FROM elder;`
	for text, want := range map[string]string{aside: "elder", aside + "DROP TABLE elder": "parent"} {
		for _, migrate := range policies {
			db := single(t, "foreign_keys(1)")
			require.NoError(t, migrate(t.Context(), db, files(family, text, scrap)))
			require.Equal(t, want, value(t, db, `SELECT "table" FROM pragma_foreign_key_list('child')`))
		}
	}
}

func TestASavepointHidesNoAction(t *testing.T) {
	db := single(t, "foreign_keys(1)")
	text := rebuild + "SAVEPOINT s; UPDATE parent SET name = 'c'; ROLLBACK TO s; REPLACE INTO parent VALUES (1, 'c');"
	require.ErrorIs(t, up(t.Context(), db, files(family, text)), sqlite.ErrKeysConflict)
}

func TestAFunctionCannotOverlookAnAction(t *testing.T) {
	const replaceFirst = "REPLACE INTO parent VALUES (1, 'c')"
	for name, fn := range map[string]func(context.Context, *sql.Tx) error{
		"in one call": func(ctx context.Context, tx *sql.Tx) error {
			_, _ = tx.ExecContext(ctx, rebuild+replaceFirst)
			return nil
		},
		"prepared before the rebuild": func(ctx context.Context, tx *sql.Tx) error {
			prepared, err := tx.PrepareContext(ctx, replaceFirst)
			require.NoError(t, err)
			defer prepared.Close()
			_, _ = tx.ExecContext(ctx, rebuild)
			_, _ = prepared.ExecContext(ctx)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := single(t, "foreign_keys(1)")
			err := up(t.Context(), db, files(family), stepwise.WithGo(2, "go", fn, nil))
			require.ErrorIs(t, err, sqlite.ErrKeysConflict)
			require.Equal(t, "a,b", value(t, db, "SELECT group_concat(name) FROM parent"))
		})
	}
}

func TestAFunctionThatDropsNothingRunsOnceUnderTheKeys(t *testing.T) {
	db, calls := single(t, "foreign_keys(1)"), 0
	fn := func(ctx context.Context, tx *sql.Tx) error {
		calls++
		_, err := tx.ExecContext(ctx, "INSERT INTO child VALUES (?, ?)", 30, 3)
		require.ErrorContains(t, err, "FOREIGN KEY constraint failed")
		_, err = tx.ExecContext(ctx, deleteFirst)
		return err
	}
	require.NoError(t, up(t.Context(), db, files(family), stepwise.WithGo(2, "go", fn, nil)))
	require.Equal(t, 1, calls)
	require.Equal(t, "20", value(t, db, children))
}

func TestALossyRebuildWithNoTransactionStopsAndAsks(t *testing.T) {
	db, src := single(t, "foreign_keys(1)"), files(family, marker+lossyRebuild)
	require.ErrorContains(t, up(t.Context(), db, src), "no parent in parent")
	require.ErrorIs(t, up(t.Context(), db, src), stepwise.ErrInterrupted)
	require.Equal(t, "10,20", value(t, db, children))
}

func TestARebuildThatStoppedHalfWayIsStillChecked(t *testing.T) {
	path, texts := newPath(t), []string{family, strings.Replace(lossyRebuild, "ALTER", "COMMIT; ALTER", 1)}
	db := open(t, dsn(path, "foreign_keys(1)"))
	for range 2 {
		require.ErrorContains(t, up(t.Context(), db, files(texts...)), "no parent in parent")
	}
	require.ErrorContains(t, applyPlan(t, db, path, texts...), "no parent")
	texts[1] += "INSERT INTO parent VALUES (2, 'b')"
	require.NoError(t, applyPlan(t, db, path, texts...))
}

// Each trigger that the driver creates or drops moves the version of the temporary schema.
func TestWorkBesideADropGrowsWithTheNumberOfTables(t *testing.T) {
	work := func(tables int) (version int) {
		var text strings.Builder
		text.WriteString("CREATE TABLE t0 (id INTEGER PRIMARY KEY); INSERT INTO t0 VALUES (1);")
		for i := range tables {
			fmt.Fprintf(&text, `CREATE TABLE t%d (id INTEGER PRIMARY KEY, up REFERENCES t%d ON DELETE CASCADE);
				INSERT INTO t%[1]d VALUES (1, 1); UPDATE t%[2]d SET id = id;`, i+1, i)
		}
		db := single(t, "foreign_keys(1)")
		require.NoError(t, up(t.Context(), db, files(text.String()+scrap)))
		require.NoError(t, db.QueryRow("PRAGMA temp.schema_version").Scan(&version))
		return version
	}
	require.LessOrEqual(t, work(40), 2*work(20))
}
