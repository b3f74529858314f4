package postgres

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// setting is a run-time setting, and the value that pawl gives it.
type setting struct {
	name string

	// value is an SQL expression. when is an optional SQL condition, without which the setting is left alone.
	value, when string
}

// scope is the last argument of set_config.
type scope string

const (
	local       scope = "true"
	sessionWide scope = "false"
)

func (s setting) set(scope scope) string {
	call := "set_config(" + quoteText(s.name) + ", " + s.value + ", " + string(scope) + ")"
	if s.when != "" {
		return "CASE WHEN " + s.when + " THEN " + call + " END"
	}
	return call
}

func setAll(settings []setting, scope scope) string {
	return each(settings, func(s setting) string { return s.set(scope) })
}

func currentValue(name string) string { return "current_setting(" + quoteText(name) + ", true)" }

func pathTo(schema string) setting {
	return setting{
		name:  "search_path",
		value: "concat_ws(', ', " + quoteText(quoteName(schema)) + ", nullif(current_setting('search_path'), ''))",
	}
}

// asLexed has the server read SQL as the lexer did.
var asLexed = []setting{
	{name: "client_encoding", value: "'UTF8'"},
	{name: "standard_conforming_strings", value: "'on'"},
}

// patient keeps the role's own timeouts from ending a wait that pawl bounds itself.
var patient = []setting{
	{name: "statement_timeout", value: "'0'"},
	{name: "transaction_timeout", value: "'0'", when: currentValue("transaction_timeout") + " IS NOT NULL"},
}

// citusInSequence has Citus use one connection to each worker. Parallel connections cannot see what each other's
// transactions have created. With one, statements that work apart in psql also work in one transaction.
var citusInSequence = setting{
	name: "citus.multi_shard_modify_mode", value: "'sequential'", when: currentValue("citus.version") + " IS NOT NULL",
}

// imposed returns the settings that pawl keeps for as long as it holds the lock.
func (t *versionTables) imposed(idle time.Duration) []setting {
	// On other systems the server refuses two of the settings that have this condition, or logs a complaint.
	const onLinux = "strpos(version(), 'linux') > 0"

	silence := "'0'"
	if idle > 0 {
		silence = "'" + millis(idle) + "'"
	}
	settings := slices.Concat(asLexed, []setting{
		// These free the locks of a client that was killed, or that froze while
		// reading or between messages.
		{name: "client_connection_check_interval", value: "'200'", when: onLinux},
		{name: "tcp_user_timeout", value: silence, when: onLinux},
		{name: "tcp_keepalives_idle", value: "'5'", when: onLinux},
		{name: "idle_in_transaction_session_timeout", value: silence},
		{name: "idle_session_timeout", value: silence},

		citusInSequence,
	})
	if t.ledger.Schema != "" || t.ledger.StayInSchema {
		settings = append(settings, pathTo(t.schema))
	}
	return settings
}

// values maps settings to what they are set to.
type values map[string]string

func (v values) set(scope scope) string {
	return each(slices.Sorted(maps.Keys(v)), func(name string) string {
		return setting{name: name, value: quoteText(v[name])}.set(scope)
	})
}

// restore resets each setting first, and sets it only if that is not enough. One
// that was never set then goes on following the server's configuration.
func (v values) restore() string {
	return each(slices.Sorted(maps.Keys(v)), func(name string) string {
		return fmt.Sprintf("set_config(%s, nullif(%s, set_config(%[1]s, NULL, false)), false)",
			quoteText(name), quoteText(v[name]))
	})
}
