package author_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify/author"
)

type files = map[string]string

// project is a directory of migrations on disk.
type project struct {
	*testing.T
	author.Config
	dir string
}

func newProject(t *testing.T, policy author.Policy, contents files) project {
	t.Helper()
	serverURL := os.Getenv("TEST_POSTGRES_URL")
	if serverURL == "" {
		t.Skip("this test needs PostgreSQL: set TEST_POSTGRES_URL")
	}
	p := project{T: t, dir: t.TempDir()}
	p.Config = author.Config{Policy: policy, Source: source.Dir(p.dir), ScratchURL: serverURL}
	p.write(contents)
	return p
}

func (p project) write(contents files) {
	p.Helper()
	for name, text := range contents {
		path := filepath.Join(p.dir, name)
		require.NoError(p, os.MkdirAll(filepath.Dir(path), 0o777))
		require.NoError(p, os.WriteFile(path, []byte(text), 0o666))
	}
}

// diff writes the migration, and returns the text of each file.
func (p project) diff(options author.DiffOptions) (*author.Draft, files) {
	p.Helper()
	draft, err := author.Diff(p.Context(), p.Config, options)
	require.NoError(p, err)
	require.NoError(p, draft.Write(p.dir))
	written := files{}
	for _, file := range draft.Files {
		written[file.Name] = file.Text
	}
	return draft, written
}

func namesOf(contents files) []string { return slices.Sorted(maps.Keys(contents)) }

func rulesBroken(draft *author.Draft) (rules []string) {
	for _, finding := range draft.Verified.Findings {
		rules = append(rules, finding.Rule)
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

// database is one that a test migrates as an application would.
type database struct {
	*testing.T
	url    string
	driver driver.Driver
}

func newDatabase(t *testing.T) database {
	url := pgtest.Database(t)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return database{t, url, pgxdriver.New(pool)}
}

func (db database) exec(sql string)          { db.Helper(); pgclients.Exec(db, db.url, sql) }
func (db database) text(query string) string { db.Helper(); return pgclients.Text(db, db.url, query) }

var dumpNoise = regexp.MustCompile(`(?m)^(--|\\).*\n`)

// dump is pg_dump's account, which owes nothing to pawl's own reader.
func (db database) dump(flags ...string) string {
	db.Helper()
	program, err := pgtest.Binary("pg_dump")
	require.NoError(db, err)
	flags = append(flags, "--exclude-table=*migrations", "--exclude-table=*schema_version", "--dbname="+db.url)
	output, err := exec.CommandContext(db.Context(), program, flags...).CombinedOutput()
	require.NoError(db, err, "%s", output)
	return dumpNoise.ReplaceAllString(string(output), "")
}

// schemaLines is the dump in a form to which the order of columns makes no difference.
func (db database) schemaLines() []string {
	db.Helper()
	return slices.Sorted(strings.SplitSeq(strings.ReplaceAll(db.dump("--schema-only"), ",\n", "\n"), "\n"))
}

func (db database) requireSchema(sql string) {
	db.Helper()
	wanted := newDatabase(db.T)
	wanted.exec(sql)
	require.Equal(db, wanted.schemaLines(), db.schemaLines())
}
