package verify_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
)

func TestAReleaseFromGit(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	dir := filepath.Join(root, "my db", "é")
	git := func(args ...string) {
		settings := []string{"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}
		command := exec.CommandContext(t.Context(), "git", append(settings, args...)...)
		command.Dir = root
		output, err := command.CombinedOutput()
		require.NoError(t, err, string(output))
	}
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	git("init")
	git("commit", "--allow-empty", "-m", "Start")
	git("tag", "v0")
	write("schema.sql", "released\n")
	write("migrations/002.sql", "")
	write("../linked.sql", "linked")
	require.NoError(t, os.Symlink("../linked.sql", filepath.Join(dir, "link.sql")))
	git("add", ".")
	git("commit", "-m", "Release")
	git("tag", "v1")
	write("schema.sql", "edited")
	write("migrations/003.sql", "new")

	release, err := verify.FindRelease(t.Context(), "v1", dir)
	require.NoError(t, err)
	for name, want := range map[string]string{"schema.sql": "released\n", "migrations/002.sql": "", "link.sql": "linked"} {
		text, err := source.ReadText(release.Source, name, source.DefaultMaxSize)
		require.NoError(t, err)
		assert.Equal(t, want, text)
	}
	names, err := release.Source.List("migrations")
	require.NoError(t, err)
	assert.Equal(t, []string{"002.sql"}, names)

	_, err = verify.FindRelease(t.Context(), "v0", dir)
	assert.ErrorContains(t, err, "has no files at v0")
	for _, ref := range []string{"v2", "", "--all", "--output=written", "v1; touch written", "$(touch written)"} {
		_, err = verify.FindRelease(t.Context(), ref, dir)
		assert.ErrorContains(t, err, "git finds no commit", ref)
	}
	assert.NoFileExists(t, filepath.Join(dir, "written"))

	release, err = verify.FindRelease(t.Context(), dir, "elsewhere")
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(dir, "schema.sql"), release.Source.Path("schema.sql"))
}
