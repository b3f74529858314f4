package sqlwords_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

func TestAHugeStatementHasFewWordsAndLosesNoPhrase(t *testing.T) {
	for _, c := range []struct{ start, repeated, end string }{
		{"DO $$ BEGIN ", "INSERT INTO t VALUES (%d, 'name%[1]d');", "EXECUTE 'CREATE ROLE late'; END $$"},
		{"DO $$ BEGIN ", "UPDATE t SET a = 'name%d', b = 1 WHERE id = %[1]d;", "CREATE ROLE late; END $$"},
		{"DO $$ BEGIN INSERT INTO t VALUES ", "(%d, 'name%[1]d'),", "(0, ''); CREATE ROLE late; END $$"},
		{"DO $$ BEGIN PERFORM ARRAY[", "%d, ", "0]; CREATE ROLE late; END $$"},
	} {
		var sql strings.Builder
		for i := 0; sql.Len() < 1<<20; i++ {
			fmt.Fprintf(&sql, c.repeated, i)
		}
		words := sqlwords.Of(sqltext.Statement{SQL: c.start + sql.String() + c.end})
		assert.Less(t, len(words), 100, c.repeated)
		assert.True(t, words.StartsWith("do") && words.HasPhrase("create", "role", "late"), c.repeated)
	}
}
