//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

var (
	fencedBlock = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")

	// measurement matches the times and counts of rows that differ from one run to the next.
	measurement = regexp.MustCompile(`in [\d.]+\S*s\.|over [\d,]+ rows`)
)

func TestTheTutorial(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	_, steps, _ := strings.Cut(readFile(t, "../../docs/tutorial.md"), "\n## 1. ")
	steps = strings.NewReplacer("200000", "5000", "--time 20", "--time 2", "/path/to/pawl", checkout).Replace(steps)

	url := follow(t, steps)
	assert.Equal(t, "t", pgclients.Text(t, url,
		"SELECT count(*) > 5000 AND count(DISTINCT token) = count(*) FROM orders"))
}

func TestTheHowToForDroppingAColumn(t *testing.T) {
	t.Parallel()
	url := follow(t, readFile(t, "../../docs/releases.md"))
	assert.Equal(t, "id name", pgclients.Text(t, url, `SELECT string_agg(column_name, ' ' ORDER BY ordinal_position)
		FROM information_schema.columns WHERE table_name = 'users'`))
}

// follow does what a page says, in an empty folder, and returns the URL of the database that it used.
// It runs each sh block, and looks in the output for the lines of the text block that follows.
// Any other block is a file, whose name is in the comment on its first line.
func follow(t *testing.T, steps string) string {
	url, dir := pgtest.Database(t), t.TempDir()
	pgbench, err := pgtest.Binary("pgbench")
	require.NoError(t, err)
	// With the checkout's sums, a page's Go program builds from the module cache.
	writeFile(t, filepath.Join(dir, "go.sum"), readFile(t, "../../go.sum"))

	var output string
	for _, block := range fencedBlock.FindAllStringSubmatch(steps, -1) {
		switch language, text := block[1], block[2]; language {
		case "sh":
			shell := exec.CommandContext(t.Context(), "sh", "-ec", text)
			shell.Dir = dir
			shell.Env = append(shell.Environ(), "DATABASE_URL="+url, "PAWL_SCRATCH_URL="+url, "GOWORK=off",
				"PATH="+filepath.Dir(pgbench)+":"+os.Getenv("PATH"))
			printed, _ := shell.CombinedOutput()
			output = string(printed)
			wantCode := 0
			if strings.Contains(text, "# exits 1") {
				wantCode = 1
			}
			require.Equal(t, wantCode, shell.ProcessState.ExitCode(), "%s\n%s", text, output)
		case "text":
			for line := range strings.Lines(measurement.ReplaceAllString(text, "…")) {
				require.Contains(t, measurement.ReplaceAllString(output, "…"), line)
			}
		default:
			heading, content, _ := strings.Cut(text, "\n")
			writeFile(t, filepath.Join(dir, strings.Fields(heading)[1]), content)
		}
	}
	return url
}

func writeFile(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
