package sqltext

import (
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/internal/advice"
)

// Vars are the values of variables, by name. A statement refers to one as psql
// would: :'name' is a string, and :"name" is an identifier.
type Vars map[string]string

// binding is what a statement keeps of its variables, so that an error can show it as written.
type binding struct {
	// vars are the statement's own, and others are only to be concealed.
	vars, others Vars

	// written is the statement's text before binding, and places lists its variables in order. Both are
	// empty if it has no variables.
	written string
	places  []place

	// spelled is the statement as its file has it, or empty if that is not known. What it spells out is no
	// secret, even if a variable has the same value.
	spelled string
}

// place is where a variable is written, and the length of the text that replaces it.
type place struct{ from, to, length int }

// Value returns a variable's value. Its errors never contain the value.
func (v Vars) Value(name string) (string, error) {
	switch value, found := v[name]; {
	case !found:
		return "", fmt.Errorf("the variable %s has no value: %w", name,
			advice.Of("give it one with --var %s=VALUE, under [vars] in pawl.toml, or with engine.WithVars", name))
	case !utf8.ValidString(value) || strings.Contains(value, "\x00"):
		return "", fmt.Errorf("the value of the variable %s is not text: %w", name,
			advice.Of("it must be UTF-8, with no NUL"))
	default:
		return value, nil
	}
}

// Bind returns a statement with each variable replaced by its value, quoted. Nothing
// in a string, a dollar-quoted body or a comment is a variable. Nor is a colon that
// follows a value directly, as in a[1:"last"] or JSON_OBJECT('a':'b').
//
// Errors about the statement hide the values, except where its own text has the same words. If
// values have been pasted into that text, call [Statement.WithPastedValues] too.
//
// The error is an [*Error], for a variable that has no value.
func (d Dialect) Bind(s Statement, vars Vars) (Statement, error) {
	if s.binding == nil && len(vars) > 0 {
		s.binding = &binding{vars: vars, spelled: s.SQL}
	}
	if s = s.Concealing(vars); !strings.Contains(s.SQL, ":'") && !strings.Contains(s.SQL, `:"`) {
		return s, nil
	}
	b := &binding{vars: vars, written: s.SQL}
	var sql strings.Builder
	var previous Token
	done := 0
	for token := range s.Tokens(d) {
		colon := previous
		previous = token
		name, isVariable := variableAt(s.SQL, colon, token)
		if !isVariable {
			continue
		}
		value, err := vars.Value(name)
		if err != nil {
			line, column, text := s.Position(1 + utf8.RuneCountInString(s.SQL[:colon.Offset]))
			cause, fix := advice.Apart(err)
			return s, &Error{File: s.File, Line: line, Column: column, Text: text, Reason: cause, Advice: fix}
		}
		quoted, end := d.quoteValue(s, value, token.Text[0]), token.Offset+len(token.Text)
		sql.WriteString(s.SQL[done:colon.Offset] + quoted)
		b.places, done = append(b.places, place{colon.Offset, end, len(quoted)}), end
	}
	if done > 0 {
		s.SQL, s.binding, b.spelled = sql.String()+s.SQL[done:], b, s.binding.spelled
	}
	return s, nil
}

func variableAt(sql string, colon, quoted Token) (name string, found bool) {
	if !colon.Is(":") || quoted.Offset != colon.Offset+1 || len(quoted.Text) < len(`'a'`) {
		return "", false
	}
	before := at(sql, max(0, colon.Offset-1))
	followsValue := colon.Offset > 0 && (classes[before]&wordPart != 0 || strings.IndexByte("'\"`)]:", before) >= 0)
	isQuoted := quoted.Text[0] == '\'' || quoted.Text[0] == '"'
	name = quoted.Text[1 : len(quoted.Text)-1]
	return name, isQuoted && !followsValue && skip(name, 0, letter|digit) == len(name)
}

func (d Dialect) quoteValue(in Statement, value string, quote byte) string {
	switch {
	case quote == '"':
		return d.QuoteName(value)
	case d == SQLite && strings.Contains(value, "\r\n"):
		// The sqlite3 shell, which runs a plan, drops a carriage return that ends a line.
		return "(" + strings.ReplaceAll(d.QuoteText(value), "\r\n", "\r' || '\n") + ")"
	case d == MySQL && !strings.ContainsAny(value, "\\\r"):
		return enclose(value, "'")
	case d == MySQL && !takesExpressions(in) && !hasEscapeAfterWideCharacter(value):
		// COMMENT and IDENTIFIED BY take no hexadecimal. The driver checks that sql_mode allows escapes.
		return enclose(mysqlEscapes.Replace(value), "'")
	}
	return d.QuoteText(value)
}

var mysqlEscapes = strings.NewReplacer(`\`, `\\`, "\r", `\r`)

// takesExpressions reports whether a MySQL statement accepts any expression where it accepts a string.
func takesExpressions(s Statement) bool {
	return s.StartsWith(MySQL, "insert", "replace", "update", "delete", "select", "with", "call", "do", "set") &&
		!s.StartsWith(MySQL, "set password")
}

// hasEscapeAfterWideCharacter reports whether a character set such as GBK, which a file may
// choose, could take an escape's backslash for the end of the character before it.
func hasEscapeAfterWideCharacter(value string) bool {
	for i := 1; i < len(value); i++ {
		if value[i-1] >= utf8.RuneSelf && (value[i] == '\\' || value[i] == '\r') {
			return true
		}
	}
	return false
}

// Unbound returns the statement with its variables as they are written.
func (s Statement) Unbound() Statement {
	if s.binding != nil && len(s.binding.places) > 0 {
		s.SQL, s.binding = s.binding.written, &binding{vars: s.binding.vars, spelled: s.binding.spelled}
	}
	return s
}

// Vars returns those of the variables whose values are in the statement's SQL.
func (s Statement) Vars() Vars {
	if s.binding == nil {
		return nil
	}
	used := Vars{}
	for name, value := range s.binding.vars {
		isHere := func(p place) bool { return s.binding.written[p.from+len(":'"):p.to-1] == name }
		if slices.ContainsFunc(s.binding.places, isHere) || value != "" && strings.Contains(s.SQL, value) {
			used[name] = value
		}
	}
	return used
}

// Concealing returns a statement whose errors leave out the variables' values, as well as any that it already
// has. Even a statement that does not use the variables can make the server repeat their values.
func (s Statement) Concealing(vars Vars) Statement {
	switch {
	case len(vars) == 0:
	case s.binding == nil:
		s.binding = &binding{vars: vars}
	case !maps.Equal(s.binding.vars, vars):
		s.binding = &binding{s.binding.vars, vars, s.binding.written, s.binding.places, s.binding.spelled}
	}
	return s
}

// WithPastedValues returns a bound statement whose errors hide the values in its own text too. It is for
// text that a template has filled in.
func (s Statement) WithPastedValues() Statement {
	if s.binding != nil {
		pasted := *s.binding
		s.binding, pasted.spelled = &pasted, ""
	}
	return s
}

// writtenOffset turns an offset into the bound text into one into the written text.
func (b *binding) writtenOffset(offset int) int {
	for _, p := range b.places {
		if offset < p.from+p.length {
			return min(offset, p.from)
		}
		offset += p.to - p.from - p.length
	}
	return offset
}

func (b *binding) hide(text string) string {
	if b == nil {
		return text
	}
	return b.others.hide(b.vars.hide(text, b.spelled), b.spelled)
}

// Hide returns text with *** for each value. A server may quote a value, fold its
// case or cut it short, so any long piece of one counts too. So do whole words of
// one, if the text has them alone in quotes or parentheses.
func (v Vars) Hide(text string) string { return v.hide(text, "") }

// hide is like Hide, but leaves alone the words that are in spelled too. Beside a line that shows
// those words, *** would only give the value away.
func (v Vars) hide(text, spelled string) string {
	const longPiece = 8

	if len(v) == 0 {
		return text
	}
	lowered, covered := lowerASCII(text), make([]bool, len(text))
	cover := func(from, length int) {
		for i := range length {
			covered[from+i] = true
		}
	}
	for _, value := range v {
		for _, quoted := range quotedWords().FindAllStringSubmatchIndex(lowered, -1) {
			if from, to := quoted[2], quoted[3]; hasWords(lowerASCII(value), lowered[from:to]) {
				cover(from, to-from)
			}
		}
		forms := []string{value, strings.ReplaceAll(value, "'", "''"), strings.ReplaceAll(value, `"`, `""`)}
		if strings.ContainsAny(value, "\\\r") {
			forms = append(forms, hex.EncodeToString([]byte(value)), postgresEscapes.Replace(forms[1]),
				mysqlEscapes.Replace(forms[1]))
		}
		for _, form := range forms {
			form, length := lowerASCII(form), min(len(form), longPiece)
			for i := 0; i+length <= len(text) && strings.ContainsFunc(value, isLetterOrDigit); i++ {
				if strings.Contains(form, lowered[i:i+length]) &&
					(length == longPiece || !isWithinWord(text, i, i+length)) {
					cover(i, length)
				}
			}
		}
	}
	if !slices.Contains(covered, true) {
		return text
	}
	spelled = lowerASCII(spelled)
	var shown strings.Builder
	for from, to := 0, 0; from < len(text); from = to {
		for to < len(text) && (covered[to] == covered[from] || !utf8.RuneStart(text[to])) {
			to++
		}
		if covered[from] && !hasWords(spelled, wholeWords(lowered, from, to)) {
			shown.WriteString(hidden)
		} else {
			shown.WriteString(text[from:to])
		}
	}
	return shown.String()
}

// wholeWords returns text[from:to], with the rest of any word that it cuts.
func wholeWords(text string, from, to int) string {
	from = len(strings.TrimRightFunc(text[:from], isLetterOrDigit))
	return text[from : len(text)-len(strings.TrimLeftFunc(text[to:], isLetterOrDigit))]
}

var quotedWords = lazyPattern(`["'(]([\pL\pN_][^"'()]*)["')]`)

func hasWords(value, words string) bool {
	for from := range len(value) - len(words) + 1 {
		if strings.HasPrefix(value[from:], words) && !isWithinWord(value, from, from+len(words)) {
			return true
		}
	}
	return false
}

func isWithinWord(text string, from, to int) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:from])
	after, _ := utf8.DecodeRuneInString(text[to:])
	return isLetterOrDigit(before) || isLetterOrDigit(after)
}
