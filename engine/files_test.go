package engine

import (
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
	files := NewFiles(source.FS(fstest.MapFS{"a.sql": file}, "."), sqltext.Postgres, Config{maxFileSize: source.DefaultMaxSize})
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
