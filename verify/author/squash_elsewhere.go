package author

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// A scratch server's clock, version and address cannot be changed. So one run of the history has each call
// that reads them wrapped in an expression that gives another answer. Whatever the way by which the answer
// reaches a row, through a default, a view or a trigger, the row then differs. The same run reads the
// system catalogs through views that give other answers, and has another day in place of 'today'.

const (
	later     = "%s + interval '111 years 4 months 1 day 1 hour 1 minute'"
	laterTime = "CAST(" + later + " AS timestamptz)"
	otherText = "concat(%s, 1)"
	otherName = "CAST(concat(%s, 1) AS name)"
	otherSize = "(%s * 2 + 1000000)"
	otherPort = "CAST(coalesce(%s, 0) + 1 AS int)"
	otherHost = "CAST(coalesce(%s, '0.0.0.0') + 1 AS inet)"
	opposite  = "(NOT %s)"
)

// otherAnswers has the wrapper for each function. A name with no brackets is a keyword that needs none.
var otherAnswers = map[string]string{
	"now()": laterTime, "clock_timestamp()": laterTime, "statement_timestamp()": laterTime,
	"transaction_timestamp()": laterTime, "pg_postmaster_start_time()": laterTime, "current_timestamp": laterTime,
	"localtimestamp": "CAST(" + laterTime + " AS timestamp)", "current_date": "CAST(" + laterTime + " AS date)",
	"current_time": "CAST(" + later + " AS timetz)", "localtime": "CAST(" + later + " AS time)",
	"pg_conf_load_time()": laterTime, "pg_xact_commit_timestamp()": laterTime, "uuid_extract_timestamp()": laterTime,
	"age()": "CAST(" + later + " AS interval)",

	"current_user": otherName, "session_user": otherName, "current_role": otherName, "user": otherName,
	"getpgusername()": otherName, "current_schema": otherName, "system_user": otherName,
	"pg_get_userbyid()": otherName, "getdatabaseencoding()": otherName, "pg_client_encoding()": otherName,
	"current_schemas()": "array_append(%s, 'other')",

	"current_setting()": otherText, "version()": otherText, "pg_read_file()": otherText,
	"timeofday()": otherText, "sqlerrm": otherText, "inet_client_port()": otherPort,
	"inet_server_port()": otherPort, "inet_server_addr()": otherHost, "inet_client_addr()": otherHost,

	"has_table_privilege()": opposite, "has_column_privilege()": opposite, "has_any_column_privilege()": opposite,
	"has_schema_privilege()": opposite, "has_database_privilege()": opposite, "has_function_privilege()": opposite,
	"has_sequence_privilege()": opposite, "has_type_privilege()": opposite, "has_tablespace_privilege()": opposite,

	"pg_database_size()": otherSize, "pg_tablespace_size()": otherSize, "pg_total_relation_size()": otherSize,
	"pg_relation_size()": otherSize, "pg_table_size()": otherSize, "pg_indexes_size()": otherSize,
}

// elsewhere returns the history with those changes, and the wrapper that has made them. It leaves alone
// the statements, the functions and the catalogs that Freeze names.
func (s *squashing) elsewhere() (files, *wrapper) {
	directory := maps.Clone(s.history)
	w := &wrapper{frozen: s.Freeze, standIns: s.standIns, wrapped: map[string]bool{}}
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
				if statement.Rows != nil {
					after = strings.Replace(after, statement.Rows.Text, w.otherDays(statement.Rows.Text), 1)
				}
				routine, _ := routineOf(statement)
				sql = w.wrapCalls(sql, routine != "" || statement.StartsWith(dialect, "do"))
			}
			text.WriteString(before + sql)
			rest = after
		}
		directory[m.Files[0]] = text.String() + rest
	}
	return directory, w
}

type wrapper struct {
	frozen   []string
	standIns map[string]string

	// wrapped has the names of what now gives other answers, and views the SQL that those answers need.
	wrapped map[string]bool
	views   string

	// days has each date that has replaced a word such as today, followed by that word.
	days []string
}

// names lists what the last run changes. If nothing is wrapped, that is only the locale.
func (w *wrapper) names() string {
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(w.wrapped)), ", "), localeName)
}

var (
	looksLikeSQL = regexp.MustCompile(`(?i)\b(select|values|set|where|from)\b`)
	relativeDay  = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b( *\(\))?`)
	relativeTime = regexp.MustCompile(`(?i)^[^a-z]*\b(now|today|tomorrow|yesterday)\b[^a-z(]*[a-z/_]*[^a-z(]*$`)
)

func (w *wrapper) otherDays(text string) string {
	return relativeDay.ReplaceAllStringFunc(text, w.otherDay)
}

// otherDay returns a date in 2138 to stand for a word such as today. Only the server knows whether it reads
// the word as a date. So the date is a Julian one, which it never prints, and [wrapper.restoreText] can tell.
func (w *wrapper) otherDay(word string) string {
	if slices.Contains(w.frozen, strings.ToLower(word)) || strings.HasSuffix(word, ")") {
		return word
	}
	if !slices.Contains(w.days, word) {
		w.wrapped[strings.ToLower(word)] = true
		w.days = append(w.days, fmt.Sprint("j", 2502071+len(w.days)), word)
	}
	return w.days[slices.Index(w.days, word)-1]
}

// restoreText puts back each word such as today that has reached a row as mere text.
func (w *wrapper) restoreText(c contents) {
	words := strings.NewReplacer(w.days...)
	for _, table := range c.tables {
		for _, value := range slices.Concat(table.rows...) {
			if value != nil {
				*value = words.Replace(*value)
			}
		}
	}
}

// outline describes what is in a schema, as far as that does not show the wrappers.
func (w *wrapper) outline(s schema.Snapshot) map[string]bool {
	lines, words := map[string]bool{}, strings.NewReplacer(w.days...)
	for _, o := range s {
		// A view's column is named after its expression.
		if o.Schema == otherCatalogs || o.Name == otherCatalogs || o.Parent == otherCatalogs ||
			o.Column != nil && s.Relation(o.Parent).View != nil {
			continue
		}
		line := o.String()
		if o.Table != nil && o.Table.Bound != "" {
			line += " " + o.Table.Bound
		}
		if o.Comment != "" {
			line += " with the comment " + quoteValue(o.Comment)
		}
		lines[words.Replace(line)] = true
	}
	return lines
}

// standIn returns the name of the object that stands in for a built-in one. create is the format of the
// statement that makes it, from that name and the definition.
func (w *wrapper) standIn(name, create, definition string) string {
	qualified := otherCatalogs + "." + name
	if w.views == "" {
		w.views = fmt.Sprintf("CREATE SCHEMA %s; GRANT USAGE ON SCHEMA %[1]s TO PUBLIC;", otherCatalogs)
	}
	if !w.wrapped[name] {
		w.wrapped[name] = true
		w.views += fmt.Sprintf(create, qualified, definition)
	}
	return qualified
}

// wrapCalls wraps the calls in some SQL. If it has a body, it wraps those in its strings too, and so it does
// in the SQL that a body executes.
func (w *wrapper) wrapCalls(sql string, hasBody bool) string {
	tokens := slices.DeleteFunc(slices.Collect(dialect.Tokens(sql)),
		func(t sqltext.Token) bool { return t.Kind == sqltext.Comment })
	var text strings.Builder
	written := 0
	executes := slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Is("execute") })
	isCode := func(text string) bool {
		return !relativeTime.MatchString(text) && (hasBody || executes && looksLikeSQL.MatchString(text))
	}
	replace := func(first, last sqltext.Token, edit func(string) string) {
		end := last.Offset + len(last.Text)
		text.WriteString(sql[written:first.Offset] + edit(sql[first.Offset:end]))
		written = end
	}
	for i, token := range tokens {
		if token.Offset < written {
			continue
		} else if token.Kind == sqltext.String && !isCode(token.Value()) {
			replace(token, token, w.otherDays)
		} else if token.Kind == sqltext.String {
			if body := w.wrapCalls(token.Value(), false); body != token.Value() {
				replace(token, token, func(string) string { return sqltext.DollarQuote(body) })
			}
		} else if !token.IsName() || slices.Contains(w.frozen, token.Name()) {
			continue
		} else if first, name := relationAt(tokens, i); w.standIns[name] != "" {
			replace(tokens[first], token, func(string) string {
				const create = "CREATE VIEW %s AS %s; GRANT SELECT ON %[1]s TO PUBLIC;"
				return w.standIn(token.Name(), create, w.standIns[name])
			})
		} else if first, isCall := builtInCallAt(tokens, i); isCall && formatters[token.Name()] != "" {
			replace(tokens[first], token, func(string) string {
				return w.standIn(token.Name(), "CREATE FUNCTION %s%s;", formatters[token.Name()])
			})
		} else if first, isMoney := moneyAt(tokens, i); isMoney {
			replace(tokens[first], token, func(string) string {
				return w.standIn("money", "CREATE DOMAIN %s AS %s;", "money CHECK (VALUE IS NULL)")
			})
		} else if isMessageAt(tokens, i) {
			w.wrapped[token.Name()] = true
			replace(token, token, func(string) string { return "returned_sqlstate" })
		} else if first, last, format := callAt(tokens, i); format != "" {
			w.wrapped[token.Name()] = true
			replace(tokens[first], tokens[last], func(call string) string { return fmt.Sprintf(format, call) })
		}
	}
	return text.String() + sql[written:]
}

// builtInCallAt reports whether the token at i calls a function of pg_catalog, and returns the call's first token.
func builtInCallAt(tokens []sqltext.Token, i int) (first int, isCall bool) {
	if first = i; i > 1 && tokens[i-1].Is(".") && tokens[i-2].Is("pg_catalog") {
		first = i - 2
	}
	return first, first > 0 && i+1 < len(tokens) && tokens[i+1].Is("(") && !isNotAValue(tokens[:first], nil, false)
}

// moneyAt reports whether the token at i names the type money, and returns the name's first token. The type's
// text and its scale follow the locale, so the type that stands in for it takes no value.
func moneyAt(tokens []sqltext.Token, i int) (first int, isMoney bool) {
	if i == 0 || tokens[i].Name() != "money" {
		return 0, false
	}
	first, isCall := builtInCallAt(tokens, i)
	previous := tokens[i-1]
	return first, isCall || first < i || previous.Is("::") ||
		i+1 < len(tokens) && tokens[i+1].Kind == sqltext.String && !previous.Is(".") ||
		previous.IsName() && !previous.IsAny("add", "column", "drop", "alter", "rename", "to", "select", "set", "where",
			"and", "or", "not", "by", "table", "schema", "exists", "into", "update", "from", "join", "on", "references")
}

// isMessageAt reports whether the token at i fetches an error's text, which is in the server's language.
func isMessageAt(tokens []sqltext.Token, i int) bool {
	if !tokens[i].IsAny("message_text", "pg_exception_detail", "pg_exception_hint", "pg_exception_context") {
		return false
	}
	for i > 0 && !tokens[i].IsAny(";", "diagnostics") {
		i--
	}
	return tokens[i].Is("diagnostics")
}

// callAt returns the extent and the wrapper of the call whose name is the token at i, if that is one.
func callAt(tokens []sqltext.Token, i int) (first, last int, format string) {
	first, _ = builtInCallAt(tokens, i)
	last = i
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
			} else if depth == 1 && tokens[last].Is(",") && name == "age" {
				return 0, 0, "" // It counts from its other argument, and not from today.
			}
		}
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
	joins := func(t sqltext.Token) bool { return t.IsAny("join", "merge") }
	return previous.IsAny(".", "table", "exists", "into", "references", "view", "function", "only", "copy") ||
		previous.Is("on") && !slices.ContainsFunc(before, joins) ||
		previous.Is("as") && mayNameRole || len(after) > 0 && after[0].Kind == sqltext.String ||
		mayNameRole && previous.IsAny("to", "from", "for", "by", "authorization", "role", "user", "group",
			"create", "alter", "drop", "add", "trigger")
}
