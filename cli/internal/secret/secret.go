// Package secret keeps passwords out of the command's output.
//
// It does not mask them, since a mask would also hit a table that shares the
// password's spelling, and miss a password that a parser has cut in pieces.
// Text that could be misread is refused before any client sees it, in words
// that repeat none of it.
package secret

import (
	"errors"
	"regexp"
	"strings"
)

// Encode is the next step when a password may have broken a URL.
const Encode = "percent-encode the password: " +
	"@ as %40, / as %2F, ? as %3F, # as %23, % as %25, & as %26, = as %3D and a space as %20"

var (
	keyword = regexp.MustCompile(`(?i)(ssl)?(pass(w|wd|word)?|pwd)\s*=`)
	login   = regexp.MustCompile(`(?s)://|(^|[^\\/\w])[^\s:@/\\]{2,}:.*@|^.?:[^\\/].*@`)
)

// Suspect reports whether text looks like a connection string, in any client's form.
func Suspect(text string) bool {
	return keyword.MatchString(text) || login.MatchString(text)
}

// CheckURL refuses a URL in which it is not certain where the password ends.
// Clients would take the rest of it for a host, a port, a database or a
// setting, and name that in their errors.
func CheckURL(url string) error {
	_, rest, isURL := strings.Cut(url, "://")
	at := strings.LastIndexByte(rest, '@')
	if !isURL || at < 0 {
		return nil
	}
	isPath := strings.HasPrefix(rest, "/") && !strings.ContainsAny(rest[:at], ":=")
	if !isPath && strings.ContainsAny(rest[:at], "@/?#") {
		return errors.New("the database URL has an @, /, ? or # before its last @: " + Encode)
	}
	return nil
}

// CutKeyword returns what precedes a password that is given as a setting.
// Where such a password ends is not certain, so nothing after it is kept.
func CutKeyword(text string) (before string, found bool) {
	if place := keyword.FindStringIndex(text); place != nil {
		return text[:place[0]], true
	}
	return text, false
}

// Strip returns a URL that passed [CheckURL], or a list of settings, without
// its password. A client's complaint about the result is safe to show.
func Strip(text string) string {
	scheme, rest, _ := strings.Cut(text, "://")
	if userinfo, address, found := strings.Cut(rest, "@"); found {
		user, _, _ := strings.Cut(userinfo, ":")
		text = scheme + "://" + user + "@" + address
	}
	text, _ = CutKeyword(text)
	return text
}
