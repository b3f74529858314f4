package sqlparse_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

func TestCodeOpensStringsDownToADepth(t *testing.T) {
	const block = "DO $$ BEGIN /* why */ EXECUTE 'SELECT ''a'''; END $$"
	for depth, want := range []string{
		"DO $$ BEGIN /* why */ EXECUTE 'SELECT ''a'''; END $$ ",
		"DO BEGIN EXECUTE 'SELECT ''a''' ; END ; ",
		"DO BEGIN EXECUTE SELECT 'a' ; ; END ; ",
	} {
		assert.Equal(t, want, spelling(slices.Collect(sqlparse.Code(sqltext.Postgres, block, depth))))
	}
	assert.NotContains(t, slices.Collect(sqlparse.Code(sqltext.Postgres, ";", 1)), sqlparse.EndOfString)
}

func TestCodeOpensTheCommentsThatMySQLRuns(t *testing.T) {
	tokens := slices.Collect(sqlparse.Code(sqltext.MySQL, "/*!50003 CREATE*/ /* why */ VIEW v", 0))
	assert.Equal(t, "CREATE VIEW v ", spelling(tokens))
}
