package examples_test

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

const module = "github.com/pawlmigrate/pawl"

// shell runs commands in a folder, with some more variables.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	// A git hook that runs the tests points GIT_INDEX_FILE and others at the checkout.
	inherited := slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_")
	})
	cmd.Env = slices.Concat(inherited, s.env)
	output, err := cmd.Output()
	require.NoError(s.t, err, "%s %s\n%s", program, strings.Join(args, " "), &stderr)
	return strings.TrimSpace(string(output))
}

func checkout(t *testing.T) string {
	dir, err := filepath.Abs("..")
	require.NoError(t, err)
	return dir
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}

// newProgram returns a shell in a module outside the checkout. Its module cache is
// empty and its own, so no earlier run can answer for this one. It fills that from
// the usual cache where it can, and so needs little or no network.
func newProgram(t *testing.T) shell {
	usual := strings.Split(shell{t: t}.run("go", "env", "GOPROXY", "GOMODCACHE"), "\n")
	program := shell{t, t.TempDir(), []string{
		"GOMODCACHE=" + t.TempDir(),
		"GOPROXY=" + fileURL(filepath.Join(usual[1], "cache", "download")) + "," + usual[0],
		"GOFLAGS=-modcacherw -buildvcs=false",
		"GOWORK=off",
		// The checkout's go.sum vouches for the libraries.
		"GOSUMDB=off",
	}}
	require.NoError(t, os.CopyFS(program.dir, os.DirFS("testdata/outside")))
	program.run("go", "mod", "init", "example.com/outside")
	sums, err := os.ReadFile("../go.sum")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(program.dir, "go.sum"), sums, 0o600))
	return program
}

func requireMigrates(t *testing.T, program shell, databaseURL string) {
	program.env = append(program.env, "DATABASE_URL="+databaseURL)
	program.run("go", "get", ".")
	program.run("go", "run", ".")
	require.Equal(t, "hello from outside", pgclients.Text(t, databaseURL, "SELECT text FROM greetings"))
}

func TestDependOnAGitURL(t *testing.T) {
	databaseURL := pgtest.Database(t)
	isolated := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}

	// The repository holds the files as they are now, committed or not.
	repository := t.TempDir()
	shell{t, repository, isolated}.run("git", "init", "--bare", "--initial-branch=main")
	git := shell{t, checkout(t), append(isolated, "GIT_DIR="+repository, "GIT_WORK_TREE="+checkout(t))}
	git.run("git", "add", "--all")
	git.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=Snapshot")

	program := newProgram(t)
	program.env = slices.Concat(program.env, isolated, []string{
		"GOPRIVATE=" + module,
		"GONOPROXY=" + module,
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url." + fileURL(repository) + ".insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module,
	})
	program.run("go", "get", module+"@main")
	requireMigrates(t, program, databaseURL)
	require.Contains(t, program.run("go", "list", "-m", module), git.run("git", "rev-parse", "--short=12", "HEAD"))
}

func TestDependOnACheckout(t *testing.T) {
	databaseURL := pgtest.Database(t)
	program := newProgram(t)
	program.run("go", "mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+checkout(t))
	requireMigrates(t, program, databaseURL)
}

func TestAProgramLinksOnlyItsOwnClient(t *testing.T) {
	clients := map[string]string{"pgxdriver": "github.com/jackc/pgx/v5/pgxpool", "pqdriver": "github.com/lib/pq"}
	for drv, client := range clients {
		for _, policy := range []string{"sqlqueue", "mapbroker", "stepwise"} {
			t.Run(policy+" with "+drv, func(t *testing.T) {
				linked := func(field string, packages ...string) []string {
					format := "{{if .Module}}{{" + field + "}}{{end}}"
					list := shell{t: t}.run("go", append([]string{"list", "-deps", "-f", format}, packages...)...)
					return slices.Compact(slices.Sorted(strings.FieldsSeq(list)))
				}
				program := []string{module + "/" + policy, module + "/postgres/" + drv}
				require.ElementsMatch(t, append(linked(".Module.Path", client), module), linked(".Module.Path", program...))
				for _, path := range linked(".ImportPath", program...) {
					require.NotRegexp(t, "^"+module+"/(verify|cli|postgres/pgtest)(/|$)", path)
				}
			})
		}
	}
}
