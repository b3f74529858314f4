package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

func execute(t *testing.T, cfg Config, wantCode int, args ...string) string {
	t.Helper()
	var out strings.Builder
	root := Command(cfg)
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	require.Equal(t, wantCode, ExitCode(root.Execute()), out.String())
	return out.String()
}

func numbered(count int) source.Source {
	files := fstest.MapFS{}
	for i := 1; i <= count; i++ {
		files[fmt.Sprintf("%04d_step.sql", i)] = &fstest.MapFile{Data: []byte("SELECT 1;")}
	}
	return source.FS(files, ".")
}

func TestProductBringsItsOwnPolicyAndConnection(t *testing.T) {
	drv := pgclients.Pgx.Open(t, pgtest.Database(t))
	t.Setenv("DATABASE_URL", "not for this product")
	failures := 0
	cfg := Config{
		Policy: NewPolicy("own", sqlqueue.New, (*sqlqueue.Migrator).Migrate),
		Source: numbered(recentApplied + 2),
		Connect: func(context.Context) (driver.Driver, error) {
			if failures > 0 {
				failures--
				return nil, errors.New("not up yet")
			}
			return drv, nil
		},
	}
	execute(t, cfg, 1, "check")
	execute(t, cfg, 0, "up")
	assert.Contains(t, execute(t, cfg, 2, "up", "--url", "x"), "no flag --url")

	status := execute(t, cfg, 0, "status")
	assert.Equal(t, recentApplied, strings.Count(status, " step "))
	assert.Contains(t, status, "2 earlier applied migrations")
	assert.Equal(t, recentApplied+2, strings.Count(execute(t, cfg, 0, "status", "--all"), " step "))

	failures = 3
	assert.Contains(t, execute(t, cfg, 0, "plan", "--from", "1"), "COMMIT")
	assert.Contains(t, execute(t, cfg, 2, "check"), "not up yet")
	assert.Equal(t, 1, strings.Count(execute(t, cfg, 0, "check", "--wait", "5m"), "not up yet"))
}

func TestLongPlanIsWholeOrAbsent(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	long := "SELECT '" + strings.Repeat("x", planInMemory) + "';"
	cfg := Config{Policy: SQLQueue(), Source: source.FS(fstest.MapFS{"0001_long.sql": {Data: []byte(long)}}, ".")}

	_, after, found := strings.Cut(execute(t, cfg, 0, "plan", "--from", "0"), long)
	assert.True(t, found)
	assert.Contains(t, after, "COMMIT;")
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	assert.Empty(t, left)

	t.Setenv("TMPDIR", filepath.Join(temporary, "absent"))
	assert.Regexp(t, `^error: .*TMPDIR.*\n$`, execute(t, cfg, 2, "plan", "--from", "0"))
}

func TestResultThatCannotBeWrittenIsAFailure(t *testing.T) {
	var stderr strings.Builder
	root := Command(Config{Policy: SQLQueue(), Source: numbered(1)})
	root.SetArgs([]string{"plan", "--from", "0"})
	root.SetOut(fullDisk{})
	root.SetErr(&stderr)
	assert.Equal(t, 2, ExitCode(root.Execute()))
	assert.Contains(t, stderr.String(), "no space")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space") }

func TestLinksNoClient(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(linked), "spf13/cobra")
	assert.NotRegexp(t, `jackc|modernc|go-sql-driver|lib/pq`, string(linked))
}
