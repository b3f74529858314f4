package sqltext

import (
	"slices"
	"strings"
)

// Settings returns the PostgreSQL run-time settings that running s may change,
// by their lower-case names, sorted. "all" stands for RESET ALL and DISCARD ALL.
//
// It finds SET and RESET in all their forms, and set_config with a literal
// name, also inside a DO block or the body of a routine that s creates, and in
// the literals that those EXECUTE. It cannot see a name that is computed, or
// into a routine that s only calls.
func (s Statement) Settings() []string {
	l := Postgres.lex(s.SQL)
	first := l.nextCode()
	holdsCode := first.Is("do") || first.Is("create") && createsRoutine(l)
	if !holdsCode && !first.IsAny("set", "reset", "discard") && !mentionsSetConfig(s.SQL) {
		return nil
	}
	names := appendSettings(nil, s.SQL, 0)
	slices.Sort(names)
	return slices.Compact(names)
}

func createsRoutine(l lexer) bool { return createdObject(&l).IsAny("function", "procedure") }

// mentionsSetConfig is a quick search for set_config, so that a large INSERT need not be lexed.
func mentionsSetConfig(text string) bool {
	for i := len("set"); i < len(text); i++ {
		n := strings.IndexByte(text[i:], '_')
		if n < 0 {
			break
		}
		if i += n; hasPrefixFold(text[i-len("set"):], "set_config") {
			return true
		}
	}
	return false
}

// maxNesting bounds how many times text in quotes within quotes is read again.
const maxNesting = 16

// appendSettings appends the settings that code may change. The code is SQL or PL/pgSQL, and
// nesting is the number of quotes that it was found inside.
func appendSettings(names []string, code string, nesting int) []string {
	if nesting > maxNesting {
		return names
	}
	var (
		l                        = Postgres.lex(code)
		previous                 Token
		atStart                  = true
		inDo, inRoutine, dynamic bool
		executed                 strings.Builder // the literals after EXECUTE, with ? for what lies between
	)
	for {
		t := l.nextCode()
		switch {
		case t.Kind == endOfText || t.Is(";"):
			if executed.Len() > 0 {
				names = appendSettings(names, executed.String(), nesting+1)
				executed.Reset()
			}
			if t.Kind == endOfText {
				return names
			}
			inDo, inRoutine, dynamic = false, false, false
		case atStart && t.IsAny("set", "reset"):
			names = append(names, settingsSetBy(l)...)
		case atStart && t.Is("discard") && l.accept("all"):
			names = append(names, "all")
		case atStart && t.Is("do"):
			inDo = true
		case atStart && t.Is("create"):
			inRoutine = createsRoutine(l)
		case nesting > 0 && t.Is("execute"):
			dynamic = true
		case t.IsName() && equalFold(t.Value(), "set_config") && l.accept("("):
			ahead := l
			if name := ahead.nextCode(); name.Kind == String && ahead.acceptAny(",", "::") {
				names = append(names, lowerASCII(name.Value()))
			}
		case t.Kind == String && (inDo || inRoutine && previous.Is("as")):
			names = appendSettings(names, t.Value(), nesting+1)
		case t.Kind == String && dynamic:
			executed.WriteString(t.Value())
		case dynamic && executed.Len() > 0 && !t.Is("||"):
			executed.WriteString(" ? ")
		}
		atStart = t.Is(";") || t.Is("atomic") && previous.Is("begin") ||
			nesting > 0 && t.IsAny("begin", "then", "else", "loop") && !previous.IsAny("update", ".")
		previous = t
	}
}

// phrases are the forms of SET and RESET that do not spell a setting's name.
var phrases = []struct{ words, settings []string }{
	{[]string{"session", "authorization"}, []string{"session_authorization"}},
	{[]string{"session", "characteristics"}, []string{
		"default_transaction_deferrable", "default_transaction_isolation", "default_transaction_read_only",
	}},
	{[]string{"time", "zone"}, []string{"timezone"}},
	{[]string{"xml", "option"}, []string{"xmloption"}},
	{[]string{"schema"}, []string{"search_path"}},
	{[]string{"names"}, []string{"client_encoding"}},
	{[]string{"constraints"}, nil},
	{[]string{"transaction"}, nil},
}

// settingsSetBy returns the settings that a SET or RESET changes, given a lexer just past that word.
func settingsSetBy(l lexer) []string {
	for scoped := false; ; scoped = true {
		for _, phrase := range phrases {
			if ahead := l; ahead.accept(phrase.words...) && !ahead.accept(".") {
				return phrase.settings
			}
		}
		ahead := l
		if scoped || !ahead.acceptAny("session", "local") || ahead.accept(".") {
			break
		}
		l = ahead
	}
	var parts []string
	for more := true; more; more = l.accept(".") {
		t := l.nextCode()
		if !t.IsName() {
			return nil
		}
		parts = append(parts, lowerASCII(t.Value()))
	}
	return []string{strings.Join(parts, ".")}
}
