package fleet

import (
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestNamesHoldNoPassword(t *testing.T) {
	var addresses, want []string
	for _, pair := range [][2]string{
		{"postgres://app:secret@one:5432/shop?sslmode=require", "postgres://one:5432/shop"},
		{"postgres://two/shop?password=se@cret", "#2"},
		{"host=three password=se@cret", "#3"},
		{"app:s/e@cret@tcp(four)/shop", "tcp(four)/shop"},
		{"postgres://app:se?cret@five/shop", "#5"},
		{"sqlite:/data/ann@example.com.db?_pragma=key(secret)", "sqlite:/data/ann@example.com.db"},
		{"postgres://six/shop?search_path=a", "postgres://six/shop #7"},
		{"postgres://six/shop?search_path=b", "postgres://six/shop #8"},
		{"postgres://seven/shop&password=secret", "#9"},
		{"postgres://eight/shop&password=se@cret", "#10"},
	} {
		addresses, want = append(addresses, pair[0]), append(want, pair[1])
	}
	assert.Equal(t, want, namesOf(addresses))
}

func FuzzWithoutLogin(f *testing.F) {
	f.Add("p@ss/w?rd=#")
	f.Fuzz(func(t *testing.T, password string) {
		for _, written := range []string{password, url.QueryEscape(password)} {
			assert.Contains(t, []string{"", "postgres://host/db"}, withoutLogin("postgres://user:"+written+"@host/db"))
			assert.Contains(t, []string{"", "postgres://host/db"}, withoutLogin("postgres://host/db?password="+written))
			assert.Empty(t, withoutLogin("host=h password="+written))
		}
	})
}

func FuzzMatches(f *testing.F) {
	for _, seed := range [][2]string{{"t*", "t"}, {"a*a", "a"}, {"*_1*x", "t_11x"}, {"t_?", "t_1"}, {"**", ""}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if !utf8.ValidString(pattern) || !utf8.ValidString(name) {
			t.Skip()
		}
		same := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		assert.Equal(t, same.MatchString(name), matches(pattern, name))
	})
}
