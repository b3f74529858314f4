package verify

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func TestLoosens(t *testing.T) {
	const list = "CHECK ((s = ANY (ARRAY['a'::text, 'b'::text])))"
	for _, c := range []struct {
		old, now string
		want     bool
	}{
		{list, "CHECK ((s = ANY (ARRAY['b'::text, 'c'::text, 'a'::text])))", true},
		{list, "CHECK ((s = ANY (ARRAY['a'::text])))", false},
		{list, "CHECK ((other = ANY (ARRAY['a'::text, 'b'::text])))", false},
		{"CHECK ((s <> ALL (ARRAY[1])))", "CHECK ((s <> ALL (ARRAY[1, 2])))", false},
		{"CHECK (((n >= 5) AND (n < 10)))", "CHECK (((n >= 1) AND (n < 20)))", true},
		{"CHECK (((n >= 5) AND (n < 10)))", "CHECK (((n >= 6) AND (n < 20)))", false},
		{"CHECK ((NOT (n < 10)))", "CHECK ((NOT (n < 20)))", false},
		{"CHECK ((n > 0))", "UNIQUE (a, b, c)", false},
	} {
		assert.Equal(t, c.want, loosens(c.old, c.now), "%s to %s", c.old, c.now)
	}
}

// The rules read SQL loosely, and must get through any that a server accepts.
func FuzzReadingSQL(f *testing.F) {
	f.Add("CHECK ((s = ANY (ARRAY[1, 2])))", "CHECK ((s = ANY (ARRAY")
	f.Add("UPDATE t SET (a, b) = (a + 1, 2), c", "ALTER TABLE t RENAME")
	f.Add("BEGIN RETURN QUERY SELECT a, FROM t; END", "DO $$ BEGIN DROP TABLE IF EXISTS $$")
	f.Fuzz(func(t *testing.T, a, b string) {
		statements := []sqltext.Statement{{SQL: a}, {SQL: b}}
		assert.NotPanics(t, func() {
			loosens(a, b)
			widensOnMySQL(a, b)
			changesPostgresType(&schema.Object{Type: a, Column: &schema.ColumnDef{}},
				&schema.Object{Type: b, Column: &schema.ColumnDef{TypeID: 1}})
			returnsTooFew(&schema.Object{Function: &schema.FunctionDef{Body: a}}, nil)
			writesColumns(wordsOf(a), "t", []string{"a"})
			guardIn(wordsOf(b))
			selfFeedingUpdates(statements)
			lastUndone([]Migration{{Up: &sqltext.Script{Statements: statements}}})
		})
	})
}
