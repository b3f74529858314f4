package sqltext_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

func TestBind(t *testing.T) {
	vars := sqltext.Vars{"a": "it's", "b_2": `x"y`}
	for written, want := range map[string]string{
		`GRANT :"b_2" TO :"a".:"a"`:                                     `GRANT "x""y" TO "it's"."it's"`,
		`SELECT ARRAY[:'a'], 1=:'a'::"char"`:                            `SELECT ARRAY['it''s'], 1='it''s'::"char"`,
		`SELECT v[1:"a"], JSON_OBJECT('a':'a')`:                         "",
		`SELECT ':''a''', $$ :'a' $$, : 'a', :a, :'a b' /* :'a' */ , 1`: "",
	} {
		bound, err := sqltext.Postgres.Bind(sqltext.Statement{SQL: written}, vars)
		require.NoError(t, err)
		assert.Equal(t, cmp.Or(want, written), bound.SQL)
		assert.Equal(t, written, bound.Unbound().SQL)
	}
	_, err := sqltext.Postgres.Bind(sqltext.Statement{SQL: "SELECT :'a'"}, sqltext.Vars{"a": "\x00"})
	require.ErrorContains(t, err, "is not text")
}

func TestAPositionIsInTheWrittenText(t *testing.T) {
	s := sqltext.Statement{SQL: "SELECT :'a',\n:'a', oops", Line: 1, Column: 1}
	s, err := sqltext.SQLite.Bind(s, sqltext.Vars{"a": "one\ntwo\nthree"})
	require.NoError(t, err)
	for word, want := range map[string]string{"two": "1:8 SELECT :'a',", "oops": "2:7 :'a', oops"} {
		line, column, text := s.Position(1 + strings.Index(s.SQL, word))
		assert.Equal(t, want, fmt.Sprintf("%d:%d %s", line, column, text))
	}
}

func TestHide(t *testing.T) {
	vars := sqltext.Vars{"short": "Ann", "long": "correct horse battery", "empty": ""}
	assert.Equal(t, `role "***" in planning, near "***..."`, vars.Hide(`role "ann" in planning, near "correct hor..."`))
	assert.Equal(t, "***.", sqltext.Vars{"v": "xпароль"}.Hide("паров."), "a character is not cut in two")
	assert.Equal(t, `invalid input: "***"`, sqltext.Vars{"regions": "{a,eu-west}"}.Hide(`invalid input: "eu-west"`))
	assert.Equal(t, `Token "***" is invalid. Key (id)=(***) of "hor", a horse`,
		vars.Hide(`Token "horse" is invalid. Key (id)=(battery) of "hor", a horse`))
}

func FuzzBind(f *testing.F) {
	f.Add("it's \\' $$ \n--", uint8(0))
	f.Add("`\"\r\n", uint8(2))
	f.Fuzz(func(t *testing.T, value string, backend uint8) {
		dialect := sqltext.Dialect(backend%3 + 1)
		s, err := dialect.Bind(sqltext.Statement{SQL: `SELECT :'v', :"v", 1`}, sqltext.Vars{"v": value})
		if err != nil {
			return
		}
		script, err := dialect.Parse("a.sql", s.SQL)
		require.NoError(t, err)
		require.Len(t, script.Statements, 1)
		tokens := slices.Collect(s.Tokens(dialect))
		require.Equal(t, value, tokens[len(tokens)-3].Name())
		if len(tokens) == 6 { // MySQL's hexadecimal form has one more.
			require.Equal(t, value, tokens[1].Value())
		}
	})
}

func TestNoLineOfASQLiteValueEndsInACarriageReturn(t *testing.T) {
	bound, err := sqltext.SQLite.Bind(sqltext.Statement{SQL: "SELECT :'v'"}, sqltext.Vars{"v": "a\r\nb"})
	require.NoError(t, err)
	assert.Equal(t, "SELECT ('a\r' || '\nb')", bound.SQL)
}
