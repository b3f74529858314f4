package sqlite_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const dependents = `
	CREATE VIEW names AS SELECT name FROM parent;
	CREATE TRIGGER adopt AFTER INSERT ON child BEGIN UPDATE parent SET name = 'z' WHERE id = new.parent_id; END;`

func TestRebuildUnderViewsAndTriggers(t *testing.T) {
	indexed := strings.Replace(rebuild, "DROP", "CREATE INDEX by_name ON next (name); DROP", 1)
	for policy, migrate := range policies {
		for _, keys := range []string{"foreign_keys(0)", "foreign_keys(1)"} {
			t.Run(policy+"/"+keys, func(t *testing.T) {
				db := single(t, keys)
				require.NoError(t, migrate(t.Context(), db, files(family+dependents, indexed, "INSERT INTO child VALUES (30, 2);")))
				require.Equal(t, "10,20,30", value(t, db, children))
				require.Equal(t, "a,z", value(t, db, "SELECT group_concat(name) FROM names"))
				require.Equal(t, "parent", value(t, db, "SELECT tbl_name FROM sqlite_master WHERE name = 'by_name'"))
				require.Equal(t, "0", value(t, db, "PRAGMA legacy_alter_table"))
			})
		}
	}
}

func TestRebuildUnderAViewLeavesNoReferenceToThePassingName(t *testing.T) {
	selfReferring := strings.Replace(rebuild, "id INTEGER PRIMARY KEY", "id INTEGER PRIMARY KEY REFERENCES next", 1)
	err := up(t.Context(), single(t, "foreign_keys(1)"), files(family+dependents, selfReferring))
	require.ErrorContains(t, err, "drop that view or trigger")
}

func TestRebuildThatRenamesTheOldTableFirstIsRefusedWithNoChildRows(t *testing.T) {
	db := single(t, "foreign_keys(1)")
	err := up(t.Context(), db, files(family+"DELETE FROM child;", `
		ALTER TABLE parent RENAME TO Old;
		CREATE TABLE parent (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
		INSERT INTO parent SELECT * FROM old;
		DROP TABLE old;`))
	require.ErrorContains(t, err, "a key of child followed its parent to the name Old")
	run(t, db, "INSERT INTO child VALUES (30, 2)")
}

func TestVirtualTableOfADumpServesTheNextFile(t *testing.T) {
	const dump = `PRAGMA foreign_keys=OFF;
		BEGIN TRANSACTION;
		PRAGMA writable_schema=ON;
		INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)
			VALUES('table','pages','pages',0,'CREATE VIRTUAL TABLE pages USING dbstat');
		PRAGMA writable_schema=OFF;
		COMMIT;`
	for policy, migrate := range policies {
		t.Run(policy, func(t *testing.T) {
			db := single(t)
			text := dump
			if policy == "sqlqueue" {
				text = strings.NewReplacer("BEGIN TRANSACTION;", "", "COMMIT;", "").Replace(dump)
			}
			require.NoError(t, migrate(t.Context(), db, files(text, "CREATE TABLE sizes AS SELECT pgsize FROM pages;")))
			require.Equal(t, "0", value(t, db, "PRAGMA writable_schema"))
		})
	}
}

func TestPragmasAtTheTopOfAFirstMigration(t *testing.T) {
	for policy, migrate := range policies {
		t.Run(policy, func(t *testing.T) {
			db := single(t)
			before := value(t, db, "PRAGMA synchronous")
			require.NoError(t, migrate(t.Context(), db, files(
				"PRAGMA encoding = 'UTF-16le';"+
					"PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;"+
					"PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL;"+family, rebuild)))
			require.Equal(t, "UTF-16le", value(t, db, "PRAGMA encoding"))
			require.Equal(t, "8192", value(t, db, "PRAGMA page_size"))
			require.Equal(t, "1", value(t, db, "PRAGMA auto_vacuum"))
			require.Equal(t, before, value(t, db, "PRAGMA synchronous"))
		})
	}
}
