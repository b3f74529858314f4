package engine

import (
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

func TestALargeFileThatChangesAfterItsCheckDoesNotRun(t *testing.T) {
	padding := ";SELECT '" + strings.Repeat("x", keepParsed) + "'"
	file := &fstest.MapFile{Data: []byte("SELECT 1" + padding)}
	files := NewFiles(source.FS(fstest.MapFS{"a.sql": file}, "."),
		sqltext.Postgres, Config{maxFileSize: source.DefaultMaxSize})
	prepared, err := files.Migration(1, "a", "a.sql").Prepare()
	require.NoError(t, err)
	first := func() (sqltext.Statement, error) {
		for statement, err := range prepared.Step.Statements {
			return statement, err
		}
		return sqltext.Statement{}, nil
	}

	statement, err := first()
	require.NoError(t, err)
	assert.Equal(t, "SELECT 1", statement.SQL)

	file.Data = []byte("SELECT 2" + padding)
	_, err = first()
	assert.ErrorContains(t, err, "a.sql: the file changed after it was checked")
}

func TestAValueThatAnExpanderHasPastedStaysOutOfErrors(t *testing.T) {
	src := source.Memory(map[string]string{"a.sql": ""})
	paste := func(t Template) (string, error) { return strings.ReplaceAll(t.Text, "$KEY", t.Vars["key"]), nil }
	files := NewFiles(src, sqltext.Postgres,
		Config{vars: sqltext.Vars{"key": "hunter22"}, expanders: map[string]Expander{"shell": paste}})
	text, err := files.Expand("shell", "a.sql", "SELECT '$KEY'")
	require.NoError(t, err)
	script, err := files.Parse(src.Path("a.sql"), text)
	require.NoError(t, err)
	assert.Equal(t, "SELECT '***'", script.Statements[0].Redact(text))
}

func FuzzMentionsMinBuild(f *testing.F) {
	for _, text := range []string{
		"min-build", "-- pawl:MIN-build 2", "pre-build", "---min-buil", "a-b-min--min-build", "",
	} {
		f.Add(text)
	}
	word := regexp.MustCompile(`[mM][iI][nN]-[bB][uU][iI][lL][dD]`)
	f.Fuzz(func(t *testing.T, text string) { require.Equal(t, word.MatchString(text), mentionsMinBuild(text)) })
}
