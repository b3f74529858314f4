package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileOfURLsAsPeopleSaveIt(t *testing.T) {
	lines, err := parseURLs("urls", "\uFEFFsqlite:a.db\r\n\r\n# old\r\n\t sqlite:b.db \r\nsqlite:a.db")
	require.NoError(t, err)
	assert.Equal(t, []urlLine{{"sqlite:a.db", 1}, {"sqlite:b.db", 4}}, lines)

	_, err = parseURLs("urls", "\xff\xfes\x00q\x00")
	require.ErrorContains(t, err, "not UTF-8")
	_, err = parseURLs("urls", "\n# none\n")
	require.ErrorContains(t, err, "has no URL")
}

func TestALineHasNothingButItsURL(t *testing.T) {
	for _, line := range []string{
		"sqlite:a.db # acme", "sqlite:a.db\t#acme", "sqlite:a.db,", "sqlite:a.db sqlite:b.db",
		"postgres://h/a,postgres://u:secret@h/b",
	} {
		_, err := parseURLs("urls", "\n"+line)
		require.ErrorContains(t, err, "urls:2: this line has more than a URL")
		assert.NotContains(t, err.Error(), "secret")
	}
	for _, line := range []string{"sqlite:My Files/a#1.db", "postgres://h1:1,h2:2/a", "host=h password='a #b'"} {
		lines, err := parseURLs("urls", line)
		require.NoError(t, err)
		assert.Equal(t, []urlLine{{line, 1}}, lines)
	}
}

func FuzzParseURLs(f *testing.F) {
	f.Add("sqlite:a.db\n\n#x\n postgres://h/db ")
	f.Fuzz(func(t *testing.T, text string) {
		clean, err := parseURLs("urls", text)
		if err != nil || strings.ContainsAny(text, "\r\uFEFF") {
			return
		}
		saved, err := parseURLs("urls", "\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n"))
		require.NoError(t, err)
		assert.Equal(t, clean, saved)
	})
}
