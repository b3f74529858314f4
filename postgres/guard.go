package postgres

import (
	"errors"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// whoSettings say who the session is. They go back first, and in this order, as
// they decide who may set the rest.
var whoSettings = []string{"session_authorization", "role"}

func isWho(name string) bool { return slices.Contains(whoSettings, name) }

// alwaysGuarded are the settings that would do the most harm if a function
// changed them unseen.
var alwaysGuarded = append(slices.Clip(whoSettings),
	"search_path", "lock_timeout", "statement_timeout", "transaction_timeout", "idle_in_transaction_session_timeout")

// guard ends a file's settings with the file. It keeps their values on the
// server, in settings of its own that end with the transaction, so that it
// needs no round trip and works in a script too.
type guard struct {
	// callers has the session's value of each setting that pawl has overridden.
	callers map[string]string

	// named are those that any file so far mentions, perhaps in a function that
	// a later one calls.
	named []string

	// saved are the current file's.
	saved []string
}

const savedValues = "current_setting('pawl.saved')::text[]"

// save returns what must be selected before a statement, or "".
func (g *guard) save(names []string, runsCode bool) string {
	g.name(names...)
	if len(names) == 0 && (!runsCode || len(g.saved) > 0) {
		return ""
	}
	already := len(g.saved)
	for _, name := range slices.Concat(alwaysGuarded, g.named) {
		if !slices.Contains(g.saved, name) {
			g.saved = append(g.saved, name)
		}
	}
	if len(g.saved) == already {
		return ""
	}
	values := "ARRAY(SELECT current_setting(name, true) FROM unnest(" + array(g.saved[already:]) + ") name)"
	if already > 0 {
		values = "(" + savedValues + " || " + values + ")"
	}
	return setting{name: "pawl.saved", value: values + "::text"}.set(local)
}

// restore returns what must be selected to undo the file's settings, or "". It
// can leave alone who the session is.
func (g *guard) restore(who bool) string {
	if len(g.saved) == 0 {
		return ""
	}
	changed, filter := "current_setting(name, true) IS DISTINCT FROM saved", ""
	if !who {
		filter = " AND name NOT IN (" + each(whoSettings, quoteText) + ")"
	}
	if g.callers == nil {
		return "set_config(name, saved, false) FROM unnest(" + array(g.saved) + ", " + savedValues + ") s (name, saved) WHERE " + changed + filter
	}

	// Where pawl's own value was saved, it must not outlive the transaction. A file
	// may have set that very value for the session, so there a name is enough.
	callers := make([]string, len(g.saved))
	for i, name := range g.saved {
		callers[i] = "NULL"
		if value, overridden := g.callers[name]; overridden && (value != "" || name == "search_path") {
			callers[i] = quoteText(value)
		}
	}
	return "set_config(name, coalesce(callers, saved), false), set_config(name, saved, true) FROM unnest(" +
		array(g.saved) + ", " + savedValues + ", ARRAY[" + strings.Join(callers, ", ") + "]::text[]) s (name, saved, callers) " +
		"WHERE (" + changed + " OR callers IS NOT NULL AND name = ANY (" + array(g.named) + "))" + filter
}

// name adds to the settings that the files are taken to mention. The server lets
// nobody put temp_buffers back but by ending the transaction.
func (g *guard) name(names ...string) {
	for _, name := range names {
		if name != "all" && name != "temp_buffers" && !slices.Contains(g.named, name) {
			g.named = append(g.named, name)
		}
	}
}

func array(names []string) string { return "ARRAY[" + each(names, quoteText) + "]::text[]" }

// checkSettings refuses what no guard can undo.
func checkSettings(statement sqltext.Statement, names []string) error {
	switch {
	case slices.Contains(names, "all") && statement.HasPrefix(dialect, "do"):
		return errors.New("RESET ALL inside a block would wipe the connection's own settings: make it a statement of its own, or reset each setting by name")
	case statement.Kind == sqltext.Setting && slices.Contains(names, "standard_conforming_strings"):
		for token := range statement.Tokens(dialect) {
			if slices.Contains([]string{"off", "false", "no", "0"}, strings.ToLower(token.Value())) {
				return errors.New("files are read with standard_conforming_strings on: remove this, and write E'…' where a backslash escapes")
			}
		}
	}
	return nil
}
