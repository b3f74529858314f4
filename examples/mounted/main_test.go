package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func myapp(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	var out strings.Builder
	root := command()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	require.Equal(t, wantCode, cli.ExitCode(root.Execute()), out.String())
	return out.String()
}

func TestMigratesFromEmbeddedFilesAndGo(t *testing.T) {
	t.Setenv("DATABASE_URL", pgtest.Database(t))

	// Neither the working folder nor a pawl.toml in it has any say.
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("pawl.toml", []byte("not even TOML"), 0o666))

	assert.Regexp(t, `1 +create_users +pending\n2 +add_admin +pending`, myapp(t, 0, "migrate", "status"))
	assert.Contains(t, myapp(t, 1, "migrate", "check"), "run myapp migrate up")
	assert.Contains(t, myapp(t, 0, "migrate", "status", "--json"), "run myapp migrate up")
	myapp(t, 0, "migrate", "up")
	myapp(t, 0, "migrate", "check")
	assert.Equal(t, "1\n", myapp(t, 0, "users"))
	myapp(t, 0, "migrate", "down", "--yes")
	assert.Equal(t, "0\n", myapp(t, 0, "users"))
}

func TestOffersOnlyWhatSuitsTheProduct(t *testing.T) {
	help := myapp(t, 0, "migrate", "--help") + myapp(t, 0, "migrate", "up", "--help")
	for _, offered := range []string{"  adopt ", "--url", "--out-of-order"} {
		assert.Contains(t, help, offered)
	}
	for _, absent := range []string{
		"  init ", "  new ", "  generate ", "--policy", "--dir", "--table", "--num-shards", "--config",
	} {
		assert.NotContains(t, help, absent)
	}
	assert.Equal(t, "error: up has no flag --dir; see myapp migrate up --help\n",
		myapp(t, 2, "migrate", "up", "--dir", "."))
}

func TestLinksOnlyItsOwnClient(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(linked), "jackc/pgx")
	assert.NotRegexp(t, `modernc|go-sql-driver|lib/pq|embedded-postgres|pawl/verify|(?m)^testing$`, string(linked))
}
