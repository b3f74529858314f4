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

func TestAMigrationInASubfolderIsRefusedByName(t *testing.T) {
	for _, name := range []string{
		"billing/2_b.sql", "a/b/2_b.up.SQL", "views/R_v.sql", "2_b/up.sql", "old/V2__b.sql",
	} {
		_, err := source.ListMigrations(source.FS(fstest.MapFS{"db/1_a.sql": {}, "db/" + name: {}}, "db"), ".")
		assert.ErrorContains(t, err, "db/"+name+": a migration in a subfolder would never run: move it to db,")
	}
	for _, name := range []string{
		"_old/2_b.sql", "a/_old/2_b.sql", ".git/2_b.sql", "a/._2_b.sql", "shared/view.sql", "notes/2_b.md",
	} {
		names, err := source.ListMigrations(source.FS(fstest.MapFS{"1_a.sql": {}, name: {}}, "."), ".")
		require.NoError(t, err)
		assert.Equal(t, []string{"1_a.sql"}, names)
	}
}

func TestAMountedVolumesOwnFoldersAreNoSubfolders(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{"..2027_01/1_a.sql": {}, "..2027_01/billing/2_b.sql": {}}))
	for link, target := range map[string]string{"..data": "..2027_01", "1_a.sql": "..data/1_a.sql", "README": "nowhere"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	names, err := source.ListMigrations(source.Dir(dir), ".")
	require.NoError(t, err)
	assert.Contains(t, names, "1_a.sql")

	require.NoError(t, os.Symlink("..data/billing", filepath.Join(dir, "billing")))
	_, err = source.ListMigrations(source.Dir(dir), ".")
	assert.ErrorContains(t, err, filepath.Join(dir, "billing", "2_b.sql"))
}
