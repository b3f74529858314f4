package author

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// nameParts returns the unquoted parts of a qualified name.
func nameParts(name string) (parts []string) {
	for token := range dialect.Tokens(name) {
		if token.IsName() {
			parts = append(parts, token.Name())
		}
	}
	return parts
}

func localName(name string) string {
	parts := nameParts(name)
	return parts[len(parts)-1]
}

// shorten removes the schema from a qualified name, if that schema is home.
func shorten(name, home string) string {
	for _, prefix := range []string{home + ".", dialect.QuoteName(home) + "."} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			return rest
		}
	}
	return name
}

var needsNoQuotes = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// derived returns a quoted name made of a name and a suffix, cut to fit PostgreSQL's 63
// bytes. With the suffix, it cannot be a keyword.
func derived(name, suffix string) string {
	const maxLength = 63
	for len(name)+len(suffix) > maxLength {
		_, size := utf8.DecodeLastRuneInString(name)
		name = name[:len(name)-size]
	}
	if name += suffix; needsNoQuotes.MatchString(name) {
		return name
	}
	return dialect.QuoteName(name)
}

// quotedLike returns an object's own name, quoted as it is in the qualified name.
func quotedLike(o *schema.Object) string {
	if quoted := dialect.QuoteName(o.Local); strings.HasSuffix(o.Name, quoted) {
		return quoted
	}
	return o.Local
}
