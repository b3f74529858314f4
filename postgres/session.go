package postgres

import (
	"strings"
	"time"
)

// setting is a run-time setting, and the value that pawl gives it.
type setting struct {
	name string

	// value is an expression, and so is when, which if given must hold.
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
	return setting{name: "search_path", value: "concat_ws(', ', " + quoteText(quoteName(schema)) + ", nullif(current_setting('search_path'), ''))"}
}

// waiting keeps the role's own timeouts from ending a wait that pawl bounds
// itself.
func waiting(wait time.Duration) []setting {
	return []setting{
		{name: "lock_timeout", value: "'" + millis(wait) + "'"},
		{name: "statement_timeout", value: "'0'"},
		{name: "transaction_timeout", value: "'0'", when: currentValue("transaction_timeout") + " IS NOT NULL"},
	}
}

// textAsWritten has the server read SQL as the lexer did.
var textAsWritten = []setting{
	{name: "client_encoding", value: "'UTF8'"},
	{name: "standard_conforming_strings", value: "'on'"},
}

// session is the settings of a connection that holds the lock.
type session struct {
	// imposed are pawl's, for the length of each transaction.
	imposed []setting

	// callers has the value that each of those had before.
	callers map[string]string

	idleTimeout   time.Duration
	bytePositions bool
}

func (c *conn) newSession(wait, idle time.Duration) session {
	// Other systems refuse these two, or log a complaint.
	const onLinux = "strpos(version(), 'linux') > 0"

	silence := "'0'"
	if idle > 0 {
		silence = "'" + millis(idle) + "'"
	}
	imposed := append(waiting(wait), textAsWritten...)
	imposed = append(imposed,
		// These free the locks of a client that was killed, or that froze while
		// reading or between messages.
		setting{name: "client_connection_check_interval", value: "'200'", when: onLinux},
		setting{name: "tcp_user_timeout", value: silence, when: onLinux},
		setting{name: "idle_in_transaction_session_timeout", value: silence},
	)
	if c.tables.pinned || c.tables.ledger.StayInSchema {
		imposed = append(imposed, pathTo(c.tables.schema))
	}
	return session{imposed: imposed, idleTimeout: idle}
}

// takeOver begins a transaction under pawl's settings, and returns one row that
// starts with the caller's. No message may leave it open with no idle timeout.
func (s *session) takeOver(oneMessage bool) []string {
	callers := "SELECT " + each(s.imposed, func(s setting) string { return currentValue(s.name) }) + ", " + currentValue("server_encoding")
	if oneMessage {
		return []string{begin, callers + ", " + setAll(s.imposed, local)}
	}
	return []string{callers, begin + "; SELECT " + setAll(s.imposed, local)}
}

func (s *session) remember(row []string) {
	s.bytePositions = row[len(s.imposed)] == "SQL_ASCII"
	s.callers = make(map[string]string, len(s.imposed))
	for i, imposed := range s.imposed {
		s.callers[imposed.name] = row[i]
	}
}

// callersTimeouts returns those of the named timeouts that the caller has set.
func (s *session) callersTimeouts(names ...string) []setting {
	var timeouts []setting
	for _, name := range names {
		if value := s.callers[name]; strings.Trim(value, "0") != "" {
			timeouts = append(timeouts, setting{name: name, value: quoteText(value)})
		}
	}
	return timeouts
}
