package author

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// No run can show what a statement would do if a setting had one particular value, or a role existed.
// So a statement that chooses by such things is found by its words.
var (
	clock = []string{
		"now", "current_timestamp", "current_date", "localtimestamp", "clock_timestamp", "statement_timestamp",
		"transaction_timestamp",
	}
	surroundings = []string{
		"current_user", "session_user", "current_role", "current_setting", "current_schema",
		"inet_server_addr", "inet_server_port", "inet_client_addr", "pg_read_file", "system_user",
	}
)

func wordsOf(sql string) sqlwords.Words { return sqlwords.Of(sqltext.Statement{SQL: sql}) }

var factsOfTheServer = []string{
	"current_database", "current_catalog", "pg_roles", "pg_user", "pg_authid", "to_regrole", "pg_has_role",
	"pg_database", "pg_settings", "pg_available_extensions", "pg_tablespace", "pg_shadow", "pg_auth_members",
	"pg_config", "pg_file_settings", "pg_hba_file_rules", "pg_control_system", "pg_control_init", "pg_ls_dir",
	"pg_stat_file", "pg_read_binary_file",
}

// refuseConditions finds a statement that would do something else on another server, or in another month.
// A second run agrees with the first about it, and it may leave no row to suspect.
func (s *squashing) refuseConditions(original built) error {
	var known definitions
	for _, m := range s.replaced {
		if len(m.Files) == 0 {
			continue
		}
		for _, statement := range m.Up.Statements {
			if name, body := routineOf(statement); name != "" {
				known.add(name, body)
				continue
			} else if statement.StartsWith(dialect, "create") {
				if words := sqlwords.Of(statement); len(words) > 5 && words[:5].Has("view") && words.Has("select") {
					known.add(words.After("view")[0], words)
				}
			}
			place := fmt.Sprintf("%s:%d", m.Files[0], statement.Line)
			if s.dependsOnConditions(statement, original.contents, known) && !slices.Contains(s.Freeze, place) &&
				!strings.Contains(s.Prologue, statement.Unbound().SQL) {
				return fmt.Errorf("%w: what the statement at %s does depends on the server or the date: "+
					"copy it into a --prologue, or pass --freeze %[2]s to keep what it does here, "+
					"and repeat it in a later migration", ErrNotProved, place)
			}
		}
	}
	return nil
}

func (s *squashing) dependsOnConditions(statement sqltext.Statement, seeded contents, known definitions) bool {
	words := sqlwords.Of(statement)
	isNamed := func(table *tableRows) bool { return words.Has(localName(table.name)) }
	isFrozen := func(table *tableRows) bool { return isNamed(table) && matches(s.Freeze, table.name, "") }
	switch {
	case statement.StartsWith(dialect, "do", "select", "call"):
		return known.isConditional(words)
	case words.HasPhrase("for", "values"):
		return words.Has(clock...)
	case slices.ContainsFunc(seeded.tables, isFrozen):
		return false
	case statement.StartsWith(dialect, "insert", "merge", "with"):
		return known.isConditional(words)
	case statement.StartsWith(dialect, "update", "delete"):
		return known.isConditional(words) && slices.ContainsFunc(seeded.tables, isNamed)
	}
	isFilledByQuery := statement.HasPrefix(dialect, "create", "table") && words.HasPhrase("as", "select")
	return isFilledByQuery && known.isConditional(words)
}

// definitions holds the names of the routines and views that read their surroundings, and of the
// routines that choose by them.
type definitions struct{ asking, choosing []string }

func (d *definitions) add(name string, body sqlwords.Words) {
	if d.asks(body) {
		d.asking = append(d.asking, name)
	}
	if d.isConditional(body) {
		d.choosing = append(d.choosing, name)
	}
}

func (d *definitions) asks(words sqlwords.Words) bool {
	return words.Has(surroundings...) || words.Has(factsOfTheServer...) || words.HasPhrase("version", "(") ||
		words.Has(d.asking...)
}

// isConditional reports whether code chooses by its surroundings, copies them from the catalog, builds SQL
// from them or the clock, or calls one of the routines that do.
func (d *definitions) isConditional(words sqlwords.Words) bool {
	copiesFacts := words.Has(factsOfTheServer...) && words.Has("insert", "create") && words.Has("from")
	compares := words.Has("if", "case", "where", "=", "<>", "!=", "<", ">", "<=", ">=", "~", "like", "ilike", "in")
	buildsSQL := words.Has("execute") && !words.HasPhrase("execute", "function") &&
		!words.HasPhrase("execute", "procedure")
	shows := words.HasPhrase("begin", "show") || words.HasPhrase(";", "show")
	return copiesFacts || shows || d.asks(words) && (buildsSQL || compares) ||
		buildsSQL && words.Has(clock...) ||
		slices.ContainsFunc(d.choosing, func(name string) bool { return words.HasPhrase(name, "(") })
}

// routineOf returns the name and the words of the function or procedure that a statement creates, if it does.
func routineOf(statement sqltext.Statement) (name string, body sqlwords.Words) {
	if !statement.StartsWith(dialect, "create") {
		return "", nil
	}
	tokens := sqlparse.Cursor(slices.Collect(dialect.Tokens(statement.SQL)))
	opening := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Text == "(" })
	isRoutine := func(t sqltext.Token) bool { return t.IsAny("function", "procedure") }
	if opening < 1 || !slices.ContainsFunc(tokens[:min(opening, 4)], isRoutine) {
		return "", nil
	}
	body = wordsOf(statement.SQL[tokens[opening].Offset:])
	for _, token := range tokens {
		if token.Kind == sqltext.String {
			body = append(body, wordsOf(token.Value())...)
		}
	}
	if body.HasPhrase("returns", "trigger") || body.HasPhrase("returns", "event_trigger") {
		body = nil // No statement calls it by name.
	}
	return tokens[opening-1].Name(), body
}
