package sqlite_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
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
	scrap       = "CREATE TABLE scrap (id INTEGER); DROP TABLE scrap;"
	children    = "SELECT group_concat(id) FROM child"
)

var lossyRebuild = strings.Replace(rebuild, "FROM parent", "FROM parent WHERE id = 1", 1)

func TestChildrenOfARebuiltOrDeletedParent(t *testing.T) {
	for name, test := range map[string]struct {
		files []string
		want  string
	}{
		"a rebuild keeps them":               {[]string{rebuild}, "10,20"},
		"a delete cascades":                  {[]string{deleteFirst}, "20"},
		"a delete cascades beside a drop":    {[]string{deleteFirst + scrap}, "20"},
		"a file can switch the keys off":     {[]string{"PRAGMA foreign_keys = off;" + deleteFirst + "INSERT INTO parent VALUES (1, 'c');"}, "10,20"},
		"they are on again in the next file": {[]string{scrap + "PRAGMA main.foreign_keys(0);", deleteFirst}, "20"},
		"the file can switch them on again":  {[]string{"PRAGMA foreign_keys=OFF;" + scrap + "PRAGMA foreign_keys='ON';" + deleteFirst}, "20"},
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
		"as SQLite's manual has it": "PRAGMA foreign_keys=OFF; BEGIN;" + rebuild + "PRAGMA foreign_key_check; COMMIT; PRAGMA foreign_keys=ON;",
		"with no transaction":       "-- pawl:no-transaction\n" + rebuild + "VACUUM;",
		"with a commit midway":      "BEGIN;" + strings.Replace(rebuild, "ALTER", "COMMIT; BEGIN; ALTER", 1) + "COMMIT;",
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

	const rebuildChild = `CREATE TABLE next (id INTEGER PRIMARY KEY, parent_id INTEGER REFERENCES parent ON DELETE CASCADE);
		INSERT INTO next SELECT * FROM child; DROP TABLE child; ALTER TABLE next RENAME TO child; UPDATE child SET id = id`
	require.NoError(t, up(t.Context(), db, files(family),
		stepwise.WithGo(2, "both", migration("UPDATE parent SET name = 'c'", rebuild, rebuildChild, "PRAGMA recursive_triggers = ON"), nil),
		stepwise.WithGo(3, "cascade", migration(scrap+deleteFirst), nil)))
	require.Equal(t, "20", value(t, db, children))
	require.Equal(t, "0", value(t, db, "PRAGMA recursive_triggers"))
}

func TestKeysAreCheckedBeforeCommit(t *testing.T) {
	const orphan = "INSERT INTO child VALUES (30, 3);"
	for name, text := range map[string]string{
		"a rebuild that loses a parent":         lossyRebuild,
		"a parent that is dropped":              "DROP TABLE parent;",
		"an orphan":                             orphan,
		"an orphan beside a rebuild":            rebuild + orphan,
		"an orphan with the keys off":           "PRAGMA foreign_keys = OFF;" + orphan,
		"an orphan with them deferred":          "PRAGMA defer_foreign_keys = ON;" + orphan + "PRAGMA defer_foreign_keys = OFF;",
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
	unrelated := []string{"CREATE TABLE other (id INTEGER);", rebuild, "DROP TABLE other; ALTER TABLE parent RENAME TO elder; ALTER TABLE elder RENAME TO parent;",
		"CREATE TABLE other (id INTEGER); DROP TABLE other; ALTER TABLE child RENAME TO kid;"}
	require.NoError(t, up(t.Context(), db, files(unrelated...)))
	require.ErrorContains(t, up(t.Context(), db, files(append(unrelated, lossyRebuild)...)), "1 more of the rows in kid")
}

func TestKeysThatAreOffStayOff(t *testing.T) {
	db := single(t)
	require.NoError(t, up(t.Context(), db, files(family, rebuild+deleteFirst)))
	require.Equal(t, "10,20", value(t, db, children))

	require.NoError(t, up(t.Context(), db, files(family, rebuild+deleteFirst, "PRAGMA foreign_keys = ON; DELETE FROM parent;")))
	require.Equal(t, "10", value(t, db, children))
	require.Equal(t, "0", value(t, db, "PRAGMA foreign_keys"))
}

// SQLite's own enforcement is the oracle for what pawl does beside a DROP TABLE.
func TestActionsMatchSQLites(t *testing.T) {
	const schema = `
		CREATE TABLE "o'dd ""one""" (a TEXT COLLATE NOCASE, b INTEGER, PRIMARY KEY (b, a));
		CREATE TABLE pair (x TEXT, y INTEGER, FOREIGN KEY (y, x) REFERENCES "O'dd ""one""" ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE tree (id INTEGER PRIMARY KEY, up INTEGER REFERENCES tree (id) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE leaf (id INTEGER PRIMARY KEY, tree INTEGER REFERENCES tree ON DELETE CASCADE ON UPDATE SET NULL);
		CREATE TABLE tag (leaf INTEGER REFERENCES leaf ON DELETE SET NULL, other INTEGER DEFAULT 1 REFERENCES leaf ON DELETE SET DEFAULT);
		CREATE TABLE pin (tree INTEGER REFERENCES tree ON DELETE RESTRICT ON UPDATE RESTRICT);
		CREATE TABLE scrap (id INTEGER);
		INSERT INTO "o'dd ""one""" VALUES ('a', 1), ('b', 1);
		INSERT INTO pair VALUES ('A', 1), ('b', 1), (NULL, 1);
		INSERT INTO tree VALUES (1, NULL), (2, NULL), (3, 2), (4, 3), (5, 4), (6, NULL);
		INSERT INTO leaf VALUES (1, 1), (2, 5), (3, 3);
		INSERT INTO tag VALUES (2, 3), (1, 2);
		INSERT INTO pin VALUES (6);`
	const content = `SELECT json_array((SELECT json_group_array(json_array(x, y)) FROM pair), (SELECT json_group_array(json_array(id, up)) FROM tree),
		(SELECT json_group_array(json_array(id, tree)) FROM leaf), (SELECT json_group_array(json_array(leaf, other)) FROM tag))`

	for _, statement := range []string{
		`DELETE FROM "o'dd ""one""" WHERE a = 'a'`,
		`DELETE FROM "o'dd ""one"""`,
		`UPDATE "o'dd ""one""" SET b = 2 WHERE a = 'a'`,
		"DELETE FROM tree WHERE id = 2",
		"DELETE FROM tree WHERE id IN (3, 4)",
		"UPDATE tree SET id = 30 WHERE id = 3",
		"UPDATE tree SET id = id",
		"WITH gone AS (SELECT 3) DELETE FROM leaf WHERE id IN gone",
		"INSERT INTO tree VALUES (3, NULL) ON CONFLICT DO UPDATE SET id = 31",
		"DELETE FROM tree WHERE id = 6",
		"UPDATE tree SET id = 60 WHERE id = 6",
	} {
		t.Run(statement, func(t *testing.T) {
			oracle, db := single(t, "foreign_keys(1)"), single(t, "foreign_keys(1)")
			run(t, oracle, schema)
			run(t, db, schema)
			_, refused := oracle.Exec(statement)
			err := up(t.Context(), db, files("DROP TABLE scrap;"+statement))
			require.Equal(t, refused != nil, err != nil, "SQLite: %v; pawl: %v", refused, err)
			require.Equal(t, value(t, oracle, content), value(t, db, content))
		})
	}
}

func TestScriptKeepsChildren(t *testing.T) {
	path := newPath(t)
	db := open(t, dsn(path, "foreign_keys(1)"))
	plan := func(texts ...string) string {
		var script strings.Builder
		require.NoError(t, migrator(t, db, files(texts...)).Plan(t.Context(), &script))
		return script.String()
	}
	require.NoError(t, shell(t, path, plan(family, rebuild)))
	require.Equal(t, "10,20", value(t, db, children))

	require.ErrorContains(t, shell(t, path, plan(family, rebuild, lossyRebuild)), "no parent")
	require.NoError(t, shell(t, path, plan(family, rebuild, deleteFirst)))
	require.Equal(t, "20", value(t, db, children))
	require.NoError(t, migrator(t, db, files(family, rebuild, deleteFirst)).Check(t.Context()))
}
