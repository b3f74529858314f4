//go:build unix

package pgtest

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layOut makes a folder of empty programs.
func layOut(t *testing.T, dir string, programs ...string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for _, name := range programs {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o755))
	}
	return dir
}

func TestOrderOfTheSearchForBinaries(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	complete := func(name string) string { return layOut(t, filepath.Join(root, name, "bin"), "postgres", "initdb") }
	l := locator{
		patterns: []string{filepath.Join(root, "pg-*", "bin")},
		provider: embeddedpostgres.DownloadProvider{CacheDir: t.TempDir(), Offline: true},
	}
	finds := func(want, chosen string) {
		t.Helper()
		got, err := l.find(t.Context(), chosen)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	links := layOut(t, filepath.Join(root, "links"))
	t.Setenv("PATH", links)
	t.Setenv("PGTEST_BIN", "")

	_, err = l.find(t.Context(), "")
	require.ErrorContains(t, err, "install it, or set PGTEST_BIN")

	fetch := func(context.Context, embeddedpostgres.BinaryRequest) (*embeddedpostgres.Installation, error) {
		return &embeddedpostgres.Installation{Dir: filepath.Join(root, "fetched"), Release: func() error { return nil }}, nil
	}
	l.provider = embeddedpostgres.ProviderFunc(fetch)
	finds(complete("fetched"), "")

	complete("pg-9.6")
	layOut(t, filepath.Join(root, "pg-18", "bin"), "psql")
	finds(complete("pg-17"), "")

	onPath := complete("linked")
	require.NoError(t, os.Symlink(filepath.Join(onPath, "postgres"), filepath.Join(links, "postgres")))
	finds(onPath, "")

	t.Setenv("PGTEST_BIN", complete("variable"))
	finds(complete("variable"), "")
	finds(complete("option"), complete("option"))
}

// Downloaded programs are in a private folder, which under root the server's
// user cannot enter.
func TestBinariesInAPrivateFolder(t *testing.T) {
	private := t.TempDir()
	require.NoError(t, os.Chmod(private, 0o700))
	bin := layOut(t, filepath.Join(private, "bin"))
	for _, name := range []string{"postgres", "initdb"} {
		installed, err := Binary(name)
		require.NoError(t, err)
		script := "#!/bin/sh\nexec '" + installed + "' \"$@\"\n"
		require.NoError(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o700))
	}
	assert.Equal(t, "1", ask(t, New(t, WithBinaries(bin)).URL(), "SELECT 1"))
}
