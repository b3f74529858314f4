package source_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/source"
)

func TestAMigrationWithTheWrongExtensionIsRefusedByName(t *testing.T) {
	list := func(name string) error {
		_, err := source.ListMigrations(source.FS(fstest.MapFS{"db/1_a.sql": {}, "db/" + name: {}}, "db"), ".")
		return err
	}
	for _, name := range []string{
		"2_b", "002", "2_b.slq", "2_b.SLQ", "2_b.sql.txt", "2_b.sql ", "2_b.pgsql", "2_b.up", "2_b.up.ddl", "V3__c",
		"R_v.slq", "R__v.slq", "R__v", "R__v.sql.txt", "U3__c.slq", "B3__c.slq", "more/V2__b.slq", "more/V2__b",
		"a/b/2_b.sql.txt", "views/R__v.pgsql", "2_b/up.slq", "2_b/down.slq", "2_b/up", "2_b/migration.sql.txt",
		"2_b/rows.slq", "init/migration.slq", "R__v.txt", "R_v.ddl", "V2__b.sqk", "2_b.txt", "2_b.sqll", "2_b.sql.",
		"2_b.up.json", "2_b/up.txt", "afterMigrate.slq", "afterMigrate", "hooks/beforeEachMigrate__log.sql.txt",
	} {
		assert.ErrorContains(t, list(name), "db/"+name+": misnamed, so it would never run: end its name in .sql")
	}
	for _, name := range []string{
		"README", "VERSION", "_2_b", "1_a.sql~", "1_a.sql.orig", "1_a.up.md", "1_rows.csv", "2_b.go", "V3__c.sql.conf",
		"R_v.sql~", "R__v.sql.conf", "R_v.md", "B2B", "migration", "migration_lock.toml", "flyway.conf", "schema.pgsql",
		"2_b/README", "2_b/README.md", "2_b/metadata.toml", "2_b/up.sql.bak", "2_b/#up.sql#", "2_b/.up.sql.swp",
		"2_b/rows.csv", "2_b/up.go", "2_b/_up.slq", "_old/2_b.slq", "more/V2__b.sql.conf", "data/1_rows.json", "bin/up",
		"README.txt", ".gitkeep", "2_b/notes.txt", "1_a.sql.save", "1_a.sql_old", "1_a.bak", "2_b.go~", "2_b.up.go.orig",
		"2_b.up.go", "1_diagram.PNG", "afterMigrate.sql~", "afterMigrate.md", "_afterMigrate.slq", "afterwards.txt",
	} {
		assert.NoError(t, list(name), name)
	}
}

func TestALinkToAFolderNeedsNoExtension(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{"..data/1_a/up.sql": {}}))
	require.NoError(t, os.Symlink("..data/1_a", filepath.Join(dir, "1_a")))
	_, nested, err := source.ListTree(source.Dir(dir), ".")
	require.NoError(t, err)
	assert.Equal(t, []string{"1_a/up.sql"}, nested)
}
