package author

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// A scratch server's clock, version and address cannot be changed. So one run of the history has each call
// that reads them wrapped in an expression that gives another answer. Whatever the way by which the answer
// reaches a row, through a default, a view or a trigger, the row then differs.

const (
	laterTime = "CAST(%s + interval '11 years 4 months 1 day 1 hour 1 minute' AS timestamptz)"
	otherText = "concat(%s, 1)"
	otherName = "CAST(concat(%s, 1) AS name)"
	otherPort = "CAST(coalesce(%s, 0) + 1 AS int)"
	otherHost = "CAST(coalesce(%s, '0.0.0.0') + 1 AS inet)"
)

// otherAnswers has the wrapper for each function. A name with no brackets is a keyword that needs none.
var otherAnswers = map[string]string{
	"now()": laterTime, "clock_timestamp()": laterTime, "statement_timestamp()": laterTime,
	"transaction_timestamp()": laterTime, "pg_postmaster_start_time()": laterTime, "current_timestamp": laterTime,
	"localtimestamp": "CAST(" + laterTime + " AS timestamp)", "current_date": "CAST(" + laterTime + " AS date)",

	"current_user": otherName, "session_user": otherName, "current_role": otherName, "user": otherName,
	"getpgusername()": otherName, "current_schema": otherName,

	"current_setting()": otherText, "version()": otherText, "pg_read_file()": otherText,
	"timeofday()":        otherText,
	"inet_server_port()": otherPort, "inet_server_addr()": otherHost, "inet_client_addr()": otherHost,
}

// elsewhere returns the history with those calls wrapped, and the names of the functions. It leaves alone
// the statements and the functions that Freeze names.
func (s *squashing) elsewhere() (files, []string) {
	directory, w := maps.Clone(s.history), wrapper{frozen: s.Freeze, wrapped: map[string]bool{}}
	for _, m := range s.replaced {
		if len(m.Files) == 0 {
			continue
		}
		var text strings.Builder
		rest := directory[m.Files[0]]
		for _, statement := range m.Up.Statements {
			sql := statement.Unbound().SQL
			before, after, found := strings.Cut(rest, sql)
			if !found {
				continue // A template has made it.
			}
			if !slices.Contains(s.Freeze, fmt.Sprintf("%s:%d", m.Files[0], statement.Line)) {
				routine, _ := routineOf(statement)
				sql = w.wrapCalls(sql, routine != "" || statement.StartsWith(dialect, "do"))
			}
			text.WriteString(before + sql)
			rest = after
		}
		directory[m.Files[0]] = text.String() + rest
	}
	return directory, slices.Sorted(maps.Keys(w.wrapped))
}

type wrapper struct {
	frozen  []string
	wrapped map[string]bool
}

// wrapCalls wraps the calls in some SQL. If it has a body, it wraps those in its strings too.
func (w wrapper) wrapCalls(sql string, hasBody bool) string {
	tokens := slices.DeleteFunc(slices.Collect(dialect.Tokens(sql)),
		func(t sqltext.Token) bool { return t.Kind == sqltext.Comment })
	var text strings.Builder
	written := 0
	replace := func(first, last sqltext.Token, edit func(string) string) {
		end := last.Offset + len(last.Text)
		text.WriteString(sql[written:first.Offset] + edit(sql[first.Offset:end]))
		written = end
	}
	for i, token := range tokens {
		if token.Offset < written {
			continue
		} else if token.Kind == sqltext.String && hasBody {
			if body := w.wrapCalls(token.Value(), false); body != token.Value() {
				replace(token, token, func(string) string { return sqltext.DollarQuote(body) })
			}
		} else if first, last, format := callAt(tokens, i); format != "" && !slices.Contains(w.frozen, token.Name()) {
			w.wrapped[token.Name()] = true
			replace(tokens[first], tokens[last], func(call string) string { return fmt.Sprintf(format, call) })
		}
	}
	return text.String() + sql[written:]
}

// callAt returns the extent and the wrapper of the call whose name is the token at i, if that is one.
func callAt(tokens []sqltext.Token, i int) (first, last int, format string) {
	first, last = i, i
	if !tokens[i].IsName() {
		return 0, 0, ""
	}
	name := tokens[i].Name()
	if tokens[i].Is(name) {
		format = otherAnswers[name]
	}
	if i+1 < len(tokens) && tokens[i+1].Is("(") {
		format = cmp.Or(format, otherAnswers[name+"()"])
		for depth := 0; format != "" && last+1 < len(tokens) && (depth > 0 || last == i); {
			if last++; tokens[last].Is("(") {
				depth++
			} else if tokens[last].Is(")") {
				depth--
			}
		}
	}
	if i > 1 && tokens[i-1].Is(".") && tokens[i-2].Is("pg_catalog") {
		first = i - 2
	}
	if format == "" || first == 0 || isNotAValue(tokens[:first], tokens[last+1:], format == otherName) {
		return 0, 0, ""
	}
	return first, last, format
}

// isNotAValue reports whether the word between some tokens names something, as in OWNER TO CURRENT_USER,
// CREATE USER, OPTIONS (user 'ada') or CREATE TABLE version (n int).
func isNotAValue(before, after []sqltext.Token, mayNameRole bool) bool {
	for mayNameRole && len(before) > 2 && before[len(before)-1].Is(",") && before[len(before)-2].IsName() {
		before = before[:len(before)-2]
	}
	previous := before[len(before)-1]
	return previous.IsAny(".", "table", "exists", "into", "references", "view", "function", "on", "only", "copy") ||
		previous.Is("as") && mayNameRole || len(after) > 0 && after[0].Kind == sqltext.String ||
		mayNameRole && previous.IsAny("to", "from", "for", "by", "authorization", "role", "user", "group",
			"create", "alter", "drop", "add", "trigger")
}
