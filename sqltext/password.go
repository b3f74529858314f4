package sqltext

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// hidden stands for text that may be a password.
const hidden = "***"

const (
	passwordWord = `(?:passw(?:or)?d|pwd|secret)`

	// passwordValue matches text that introduces a password, as in PASSWORD 'x', password=x, IDENTIFIED
	// BY, or a URL with a login. No server's own messages look like that.
	passwordValue = passwordWord + `(?:\s+(?:to\s+)?(?:e|u&)?['"$%]|\w*=|\w*\s*=\s*['"]|\s*\(\s*['"]|\\?"\s*:)` +
		`|\bidentified\s+(?:by|with|via)\b|://[^\s/:@]*:\S*@`

	// passwordNearby matches SQL in which the password stands further from its keyword, or is wrongly quoted.
	passwordNearby = `\b(?:create|alter|set)\s+(?:role|user|group)\b[^;]*password|\bset\s+password\b|\bcrypt\s*\(` +
		`|\binto\b[^;]*` + passwordWord + `|` + passwordWord + `\w*(?:\s+\w+\s*:|\s*:?)=` +
		`|` + passwordWord + "['\"`]\\s*[,=]"
)

// The patterns are compiled for the first error, and not at every program's start.
var (
	valuePattern     = lazyPattern(passwordValue)
	statementPattern = lazyPattern(passwordValue + "|" + passwordNearby)

	// quotedSyntax is how each server starts to quote the text at a syntax error.
	quotedSyntax = lazyPattern(`(?:\bnear|\btoken:|\bafter) (['"])`)
)

func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?i)" + pattern) })
}

// mayHoldPassword reports whether sql may contain a password. In doubt it says yes, which only
// costs an error its excerpt.
func mayHoldPassword(sql string) bool {
	// The pattern is too slow for a statement of many megabytes, and few statements have these words.
	lowered := strings.ToLower(sql)
	stems := []string{"passw", "pwd", "secret", "identified", "crypt", "://"}
	return slices.ContainsFunc(stems, func(stem string) bool { return strings.Contains(lowered, stem) }) &&
		statementPattern().MatchString(sql)
}

// Redact returns words, a server's message about s, with *** in place of each variable's value and
// of anything that may be a password.
//
// It always hides a value that the message itself calls a password, since that may come from a
// function in another file. If s may hold a password, it also hides each string in s, and whatever
// a syntax error quotes.
func (s Statement) Redact(words string) string {
	if words == "" {
		return ""
	}
	words = s.binding.hide(words)
	if value := valuePattern().FindStringIndex(words); value != nil {
		words = hideFrom(words, value[0])
	}
	if !mayHoldPassword(s.SQL) {
		return words
	}
	if quote := quotedSyntax().FindStringSubmatchIndex(words); quote != nil {
		words = hideFrom(words, quote[2])
	}
	// Splitting at every quote needs no dialect, and finds the strings within strings.
	for text := range strings.SplitSeq(s.SQL, "'") {
		words = hideWord(words, strings.Trim(text, `\ `))
	}
	return words
}

// hideFrom hides the text from start to the end of the last line that has a
// quote. That leaves the lines of a context that only name a function.
func hideFrom(text string, start int) string {
	lastQuote := max(start, strings.LastIndexAny(text, `'"`))
	return text[:start] + hidden + text[lineEnd(text, lastQuote):]
}

// hideWord hides word wherever it is not part of a longer one.
func hideWord(text, word string) string {
	if !strings.Contains(text, word) || !strings.ContainsFunc(word, isLetterOrDigit) {
		return text
	}
	pieces := strings.Split(text, word)
	var shown strings.Builder
	for i, before := range pieces[:len(pieces)-1] {
		previous, _ := utf8.DecodeLastRuneInString(before)
		next, _ := utf8.DecodeRuneInString(pieces[i+1])
		if isLetterOrDigit(previous) || isLetterOrDigit(next) {
			shown.WriteString(before + word)
		} else {
			shown.WriteString(before + hidden)
		}
	}
	return shown.String() + pieces[len(pieces)-1]
}

func isLetterOrDigit(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
