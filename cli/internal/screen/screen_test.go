package screen

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPrintable(t *testing.T) {
	assert.Equal(t, `a\n\x1b[2J\u202e\u009b é "'\ 用`, Printable("a\n\x1b[2J\u202e\u009b é \"'\\ 用"))
}

func TestCaretStandsUnderItsCharacter(t *testing.T) {
	for _, c := range []struct {
		column     int
		text, want string
	}{
		{1, "x", "  7 | x\n    | ^\n"},
		{4, "\ta\tx", "  7 |     a    x\n    |          ^\n"},
		{4, "用户 x", "  7 | 用户 x\n    |      ^\n"},
		{4, "e\u0301 x", "  7 | e\u0301 x\n    |   ^\n"},
		{2, "\x1bx", "  7 | \\x1bx\n    |     ^\n"},
		{3, "ab", "  7 | ab\n    |   ^\n"},
	} {
		assert.Equal(t, c.want, Screen{}.Excerpt(7, c.column, c.text))
	}
}

func TestLongLineIsCutAroundTheCaret(t *testing.T) {
	const far = 100_000
	lines := strings.Split(Screen{}.Excerpt(1, far+1, strings.Repeat("用", far)+"X"+strings.Repeat("b", far)), "\n")
	before, _, found := strings.Cut(lines[0], "X")
	assert.True(t, found)
	assert.Equal(t, cells(before), strings.Index(lines[1], "^"))
	assert.Less(t, cells(lines[0]), logWidth)
}

func TestColourDoesNotShiftATable(t *testing.T) {
	rows := [][]Cell{{{Text: "用"}, {Text: "a"}}, {{Text: "one", Colour: Red}, {Text: "b"}}}
	assert.Equal(t, "用   a\none  b\n", Screen{}.Table(rows))
	assert.Equal(t, "用   a\n\x1b[31mone\x1b[0m  b\n", Screen{coloured: true}.Table(rows))
}

func TestWrapKeepsWordsWhole(t *testing.T) {
	assert.Equal(t, "one two \n  a/very/long/path \n  end", wrap("one two a/very/long/path end", indent, 10))
}
