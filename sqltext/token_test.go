package sqltext_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	pg     = sqltext.Postgres
	sqlite = sqltext.SQLite
	mysql  = sqltext.MySQL
)

var dialects = []sqltext.Dialect{pg, sqlite, mysql}

// ticks lets a raw string hold backticks, written as ´.
func ticks(text string) string { return strings.ReplaceAll(text, "´", "`") }

func onlyToken(t require.TestingT, d sqltext.Dialect, text string) sqltext.Token {
	tokens := slices.Collect(d.Tokens(text))
	require.Len(t, tokens, 1, text)
	return tokens[0]
}

func TestTokenBoundaries(t *testing.T) {
	for _, c := range []struct {
		dialect    sqltext.Dialect
		text, want string
	}{
		{pg, "a$b$ $1 $b$;$b$", "a$b$·$1·$b$;$b$"},
		{pg, "x=-1 y<=+-2 z@-3 a!=-4", "x·=·-·1·y·<=·+·-·2·z·@-·3·a·!=-·4"},
		{pg, "a+--c\nb*/*c*/d", "a·+·--c·b·*·/*c*/·d"},
		{pg, "a::b:=c[1:2]=>d", "a·::·b·:=·c·[·1·:·2·]·=>·d"},
		{pg, "1.5e-3 .5 1..2 0x1e-1 1_000 t.c", "1.5e-3·.5·1·..·2·0x1e·-·1·1_000·t·.·c"},
		{pg, "-- a\rb -- c\r\nd", "-- a·b·-- c·d"},
		{pg, `date'\' e'\'' u&"a" u &'b'`, `date·'\'·e'\''·u&"a"·u·&·'b'`},
		{pg, "'a' 'b'\n'c' /**/\n'd'", "'a'·'b'\n'c'·/**/·'d'"},
		{pg, "\uFEFFé日本", "é日本"},
		{sqlite, "[a;b] x'00' a->>-1 /* /* */ e'\\'", `[a;b]·x'00'·a·->>·-·1·/* /* */·e·'\'`},
		{mysql, "1--1 -- c\r\n#d\n@a:=b<=>c --", "1·-·-·1·-- c·#d·@·a·:=·b·<=>·c·--"},
		{mysql, "/*!5 '*/' /* c */ */ /*+ h */", "/*!5 '*/' /* c */ */·/*+ h */"},
		{mysql, "DELIMITER $$\nEND$$a$b 1$$", "DELIMITER $$·END·$$·a$b·1·$$"},
	} {
		var got []string
		for token := range c.dialect.Tokens(c.text) {
			got = append(got, token.Text)
		}
		assert.Equal(t, c.want, strings.Join(got, "·"), c.dialect)
	}
}

func TestTokenKinds(t *testing.T) {
	for dialect, kinds := range map[sqltext.Dialect]map[sqltext.TokenKind][]string{
		pg: {
			sqltext.Word: {"a", "é$"}, sqltext.QuotedName: {`"a"`, `U&"a"`}, sqltext.Number: {"1e5"},
			sqltext.String: {"$$a$$", "B'1'"}, sqltext.Parameter: {"$12"}, sqltext.Symbol: {"?|", ";", "$"},
			sqltext.Comment: {"--", "/*! a */"}, sqltext.Command: {`\i 'a`},
			sqltext.Unclosed: {"'a; b", `"a`, "$a$ $A$", "/* /* */", "/*/", `E'\'`},
		},
		sqlite: {sqltext.QuotedName: {`"a"`, "`a`", "[a]"}, sqltext.Unclosed: {"[a", "/*/"}},
		mysql: {
			sqltext.String: {`"a"`}, sqltext.QuotedName: {"`a\\`"}, sqltext.Command: {"delimiter //"},
			sqltext.CodeComment: {"/*!*/", "/*M!1 a */", "/*+ a */"}, sqltext.Unclosed: {`'\a`, "/*! '*/"},
		},
	} {
		for kind, texts := range kinds {
			for _, text := range texts {
				assert.Equal(t, kind, onlyToken(t, dialect, text).Kind, "%s: %s", dialect, text)
			}
		}
	}
}

var values = map[sqltext.Dialect]map[string]string{
	pg: {
		`'it''s \n'`:                         `it's \n`,
		`E'\'\\\n\t\101\x41\xz\q\u00e9''\é'`: "'\\\n\tAAxzqé'é",
		`e'\ud83d\ude00\U0001F600'`:          "😀😀",
		"E'\\1' -- it's\n '1\\''":            "\x011'",
		`U&'\0061\+000062\\'`:                `ab\`,
		"$a$ $$'$$ $a$":                      " $$'$$ ",
		"$$$$":                               "",
	},
	sqlite: {`'a\''b'`: `a\'b`, "x'4142'": "AB"},
	mysql:  {`'a\'b''c\n\%\q'`: "a'b'c\n\\%q", `"a""\"'"`: `a""'`},
}

func TestValue(t *testing.T) {
	for dialect, cases := range values {
		for text, want := range cases {
			assert.Equal(t, want, onlyToken(t, dialect, text).Value(), "%s: %s", dialect, text)
		}
	}
}

func TestName(t *testing.T) {
	assert.Equal(t, "École", onlyToken(t, pg, "ÉCOLE").Name())
	assert.Equal(t, `A"b`, onlyToken(t, pg, `"A""b"`).Name())
	assert.Equal(t, "Data", onlyToken(t, pg, `U&"D\0061t\+000061"`).Name())
	assert.Equal(t, "A b", onlyToken(t, sqlite, "[A b]").Name())
	assert.Equal(t, "a`\\n", onlyToken(t, mysql, "`a``\\n`").Name())
}

func TestIs(t *testing.T) {
	assert.True(t, onlyToken(t, pg, "SeLeCt").Is("sElEcT"))
	assert.True(t, onlyToken(t, pg, "::").Is("::"))
	assert.False(t, onlyToken(t, pg, `"end"`).Is("end"))
	assert.False(t, onlyToken(t, pg, "wor\u212A").Is("work"))
	assert.False(t, sqltext.Token{}.Is(""))
}

func TestQuoteText(t *testing.T) {
	assert.Equal(t, `'it''s'`, pg.QuoteText("it's"))
	assert.Equal(t, `E'\\''\r\n\000'`, pg.QuoteText("\\'\r\n\x00"))
	assert.Equal(t, `'\'''`, sqlite.QuoteText(`\'`))
	assert.Equal(t, `'it''s'`, mysql.QuoteText("it's"))
	assert.Equal(t, `_utf8mb4 X'5C270A'`, mysql.QuoteText("\\'\n"))
}
