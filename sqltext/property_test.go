package sqltext_test

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pawlmigrate/pawl/sqltext"
)

// check runs a property on a fixed seed, unless -rapid.seed gives another.
func check(t *testing.T, property func(*rapid.T, sqltext.Dialect)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	for _, d := range dialects {
		t.Run(d.String(), rapid.MakeCheck(func(t *rapid.T) { property(t, d) }))
	}
}

func joined(least int, pieces ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), least, 30),
		func(s []string) string { return strings.Join(s, "") })
}

var (
	layout = joined(1, " ", "\t", "\n", "\r\n", "/* é';\r */", "-- \";$$\n")
	soup   = joined(0,
		"'", `"`, "`", `\`, "$", "$$", "e", "u&", "x", "é", "1", ".", "-", "+", "=", "/", "*", "!", "#", "[", "]",
		"(", ")", ";", " ", "\n", "\r", "begin ", "atomic ", "end ",
		"create procedure ", "create trigger ", "delimiter ", "do ", "set ")
)

func TestStatementsSurviveAnyLayout(t *testing.T) {
	check(t, func(t *rapid.T, d sqltext.Dialect) {
		want := rapid.SliceOfN(rapid.SampledFrom(wholeStatements[d]), 1, 6).Draw(t, "statements")
		var text strings.Builder
		for _, sql := range want {
			text.WriteString(layout.Draw(t, "before") + sql + layout.Draw(t, "after") + ";")
		}
		require.Equal(t, want, sqlOf(parse(t, d, text.String()).Statements))
		require.Equal(t, d.Checksum(strings.Join(want, ";")), d.Checksum(text.String()))
		checkInvariants(t, d, text.String())
	})
}

func TestChecksumSurvivesAnyLayout(t *testing.T) {
	check(t, func(t *rapid.T, d sqltext.Dialect) {
		sql := rapid.SampledFrom(wholeStatements[d]).Draw(t, "statement")
		var text strings.Builder
		for token := range (sqltext.Statement{SQL: sql}).Tokens(d) {
			text.WriteString(token.Text + " /**/" + layout.Draw(t, "gap"))
		}
		require.Equal(t, d.Checksum(sql), d.Checksum(text.String()))
	})
}

func TestQuotingRoundTrips(t *testing.T) {
	check(t, func(t *rapid.T, d sqltext.Dialect) {
		text := rapid.OneOf(soup, rapid.String()).Draw(t, "text")
		require.Equal(t, text, onlyToken(t, d, d.QuoteName(text)).Name())
		require.Equal(t, text, onlyToken(t, d, strings.TrimPrefix(d.QuoteText(text), "_utf8mb4 ")).Value())
	})
}

func TestAnyTextKeepsTheInvariants(t *testing.T) {
	check(t, func(t *rapid.T, d sqltext.Dialect) { checkInvariants(t, d, soup.Draw(t, "text")) })
}

func FuzzParse(f *testing.F) {
	for _, d := range dialects {
		for _, sql := range wholeStatements[d] {
			f.Add(sql)
		}
		for literal := range values[d] {
			f.Add("DO " + literal)
		}
	}
	f.Add("DELIMITER //\nDO 1//\n-- pawl:min-build 1")
	f.Fuzz(func(t *testing.T, text string) {
		for _, d := range dialects {
			checkInvariants(t, d, text)
		}
	})
}

// checkInvariants holds for any text: tokens lose nothing but white space, and
// statements lose no code and are where they say they are.
func checkInvariants(t require.TestingT, d sqltext.Dialect, text string) {
	body := strings.TrimPrefix(text, "\uFEFF")
	end := len(text) - len(body)
	for token := range d.Tokens(text) {
		require.Empty(t, strings.Trim(text[end:token.Offset], " \t\n\r\f\v"))
		end = token.Offset + len(token.Text)
		require.Equal(t, text[token.Offset:end], token.Text)
		require.LessOrEqual(t, len(token.Name()), 2*len(token.Text))
	}
	require.Empty(t, strings.Trim(text[end:], " \t\n\r\f\v"))

	oneLineEnd := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	lines := strings.Split(oneLineEnd.Replace(body), "\n")
	script, err := d.Parse("f.sql", text)
	if err != nil {
		var fault *sqltext.Error
		require.ErrorAs(t, err, &fault)
		require.True(t, strings.HasPrefix(lines[fault.Line-1], fault.Text))
		return
	}
	for _, s := range script.Statements {
		require.True(t, slices.IsSorted(s.Settings()))
		if firstLine, _, _ := strings.Cut(oneLineEnd.Replace(s.SQL), "\n"); utf8.ValidString(text) {
			require.True(t, strings.HasPrefix(string([]rune(lines[s.Line-1])[s.Column-1:]), firstLine))
		}
	}
	// MySQL reads two minus signs as a comment once nothing follows them.
	endsInSigns := slices.ContainsFunc(script.Statements,
		func(s sqltext.Statement) bool { return strings.HasSuffix(s.SQL, "--") })
	if !endsInSigns && !strings.Contains(strings.ToLower(text), "delimiter") {
		require.Equal(t, d.Checksum(text), d.Checksum("\n"+strings.Join(sqlOf(script.Statements), ";")))
	}
}
