package verify

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// loosens reports whether a simple CHECK now allows more than it did. It recognizes two
// cases: a longer list of values, and a wider bound.
func loosens(old, now string) bool {
	if !strings.HasPrefix(old, "CHECK (") || !strings.HasPrefix(now, "CHECK (") || wordsOf(old).Has("not", "case", "all") {
		return false
	}
	a, b := checkTokens(old), checkTokens(now)
	return widensBounds(a, b) || lengthensList(a, b) || lengthensIn(a, b)
}

// lengthensIn reports whether an IN list has only gained values. It is for SQLite and
// MySQL, which store an IN as it was written.
func lengthensIn(old, now []string) bool {
	at := slices.IndexFunc(old, func(word string) bool { return strings.EqualFold(word, "in") }) + 2
	if at < 2 || len(old) < at || len(now) < at || !slices.Equal(old[:at], now[:at]) {
		return false
	}
	oldEnd, newEnd := at+slices.Index(old[at:], ")"), at+slices.Index(now[at:], ")")
	return oldEnd >= at && newEnd >= at && slices.Equal(old[oldEnd:], now[newEnd:]) &&
		!slices.ContainsFunc(old[at:oldEnd], func(value string) bool { return !slices.Contains(now[at:newEnd], value) })
}

// The server writes a number with a sign in quotes, and casts it to its column's type.
var (
	quotedNumber = regexp.MustCompile(`'(-?[0-9.]+)'::(smallint|integer|bigint|numeric|real|double precision)`)
	castNumber   = regexp.MustCompile(`\(("?-?[0-9.]+"?)\)::(smallint|integer|bigint|numeric|real|double precision)`)
)

// checkTokens splits a check into tokens. Each number becomes one token, which is in
// double quotes if the number was quoted in any way.
func checkTokens(check string) []string {
	return tokenTexts(castNumber.ReplaceAllString(quotedNumber.ReplaceAllString(check, `"$1"`), "$1"))
}

func tokenTexts(sql string) []string { return tokenTextsOf(sqltext.Postgres, sql) }

func tokenTextsOf(dialect sqltext.Dialect, sql string) (texts []string) {
	for token := range (sqltext.Statement{SQL: sql}).Tokens(dialect) {
		texts = append(texts, token.Text)
	}
	return texts
}

func widensBounds(old, now []string) bool {
	if len(old) != len(now) {
		return false
	}
	for i := range old {
		if old[i] == now[i] || (old[i] == "<" || old[i] == ">") && now[i] == old[i]+"=" {
			continue
		}
		was, oldErr := strconv.ParseFloat(strings.Trim(old[i], `"`), 64)
		is, newErr := strconv.ParseFloat(strings.Trim(now[i], `"`), 64)
		upper, lower := old[i-1] == "<" || old[i-1] == "<=", old[i-1] == ">" || old[i-1] == ">="
		if oldErr != nil || newErr != nil || (!upper || is < was) && (!lower || is > was) {
			return false
		}
	}
	return true
}

// lengthensList reports whether an IN list has only gained values. PostgreSQL prints such
// a list as = ANY (ARRAY[…]), or as a plain = if it has one value.
func lengthensList(old, now []string) bool {
	at, array := slices.Index(now, "ANY"), slices.Index(now, "ARRAY")
	if at < 0 || array < at || len(now) <= array+2 || len(old) <= at+1 || !slices.Equal(old[:at], now[:at]) {
		return false
	}
	values := sqlwords.Words(now[array+2:]).Split(",")
	isListed := func(value sqlwords.Words) bool {
		return slices.ContainsFunc(values, func(listed sqlwords.Words) bool {
			return slices.Equal(listed.Split("::")[0], value.Split("::")[0])
		})
	}
	if old[at] != "ANY" {
		return isListed(old[at:]) && !sqlwords.Words(now[at:]).Has("AND", "OR")
	}
	tail := func(words []string) []string { return words[at+slices.Index(words[at:], "]")+1:] }
	return len(old) > array+2 && old[array] == "ARRAY" && slices.Equal(tail(old), tail(now)) &&
		!slices.ContainsFunc(sqlwords.Words(old[array+2:]).Split(","), func(value sqlwords.Words) bool {
			return !isListed(value)
		})
}
