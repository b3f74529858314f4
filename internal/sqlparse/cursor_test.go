package sqlparse_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

func cursorOn(sql string) sqlparse.Cursor { return slices.Collect(sqltext.Postgres.Tokens(sql)) }

func spelling(tokens []sqltext.Token) (text string) {
	for _, token := range tokens {
		text += token.Text + " "
	}
	return text
}

func TestCursorMovesOnlyOverWhatMatches(t *testing.T) {
	c := cursorOn(`ALTER TABLE App."Order Lines" RENAME Qty TO "to"`)
	assert.False(t, c.Accept("alter", "view"))
	assert.True(t, c.AcceptAny("create", "alter"))
	assert.True(t, c.Accept("table"))
	assert.Equal(t, `App "Order Lines" `, spelling(c.QualifiedName()))

	ahead := c
	assert.True(t, ahead.SkipPast("qty", "to"))
	assert.False(t, ahead.Has("to"), "a quoted name is no keyword")
	assert.Equal(t, "to", ahead.Identifier())
	assert.True(t, c.At("rename", "qty"), "a copy moves alone")

	assert.False(t, c.SkipPast("cascade"))
	assert.Zero(t, c.Next())
	assert.Empty(t, c.Identifier())
	assert.Empty(t, c.QualifiedName())
}

func TestCursorListEndsAtItsOwnBracket(t *testing.T) {
	var items []string
	for _, item := range cursorOn(`a numeric(9, 2), b int[] = ARRAY[1, 2], ',') RETURNS x, y`).List() {
		items = append(items, spelling(item))
	}
	assert.Equal(t, []string{"a numeric ( 9 , 2 ) ", "b int [ ] = ARRAY [ 1 , 2 ] ", "',' "}, items)
	assert.Len(t, cursorOn("").List(), 1)
}

func TestUntilPassesOverBrackets(t *testing.T) {
	c := cursorOn("(a DEFAULT 1) b DEFAULT 2")
	assert.Equal(t, "( a DEFAULT 1 ) b ", spelling(c.Until("as", "default")))
	assert.Equal(t, c, c.Until("as"))
}
