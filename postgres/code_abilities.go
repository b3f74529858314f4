package postgres

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// code describes what the SQL in the files and in the database's stored routines is able
// to do. pawl finds that out from words that such SQL must contain. If a word is there for
// another reason, pawl takes a needless precaution, but the result is the same.
type code struct {
	abilities

	// PostgreSQL does not list custom settings, such as app.tenant, so they are
	// known only by the names that are written or read.
	written, read []string
}

type abilities uint16

const (
	catchesErrors  abilities = 1 << iota // It has a handler, which could swallow lock_timeout's error.
	catchesCancel                        // It has one that could swallow a cancellation too.
	keepsState                           // It can leave something in the session.
	computesNames                        // It can write a custom setting whose name is not spelled out.
	resets                               // It has RESET, or sets something to DEFAULT.
	executesUnseen                       // It executes a statement whose first word is not in its text.
	actsOutside                          // It uses dblink or runs a program, which no rollback undoes.
	unlocks                              // It can release an advisory lock, which no rollback gives back.
	defers                               // It has constraints or triggers that wait for the commit.
	altersDefaults                       // It has ALTER DATABASE or ALTER ROLE.
	defines                              // It has CREATE or ALTER, and so can put an object in any schema.
	copiesTypes                          // It has a %TYPE or %ROWTYPE, which PL/pgSQL looks up once in a session.
	sharesTypes                          // It may serve several schemas, and declares a type that depends on the path.
)

func (a abilities) has(ability abilities) bool { return a&ability != 0 }

func (a *abilities) gain(ability abilities, condition bool) {
	if condition {
		*a |= ability
	}
}

// goCode stands for a migration in Go, which pawl cannot read.
var goCode = code{abilities: catchesErrors | keepsState | defers}

func (c *code) add(more code) {
	c.abilities |= more.abilities
	c.written, c.read = union(c.written, more.written...), union(c.read, more.read...)
}

func (c *code) writesSettings() bool { return len(c.written) > 0 || c.has(computesNames) }

func union(names []string, more ...string) []string {
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// isPlain reports whether a statement is DDL, an INSERT of values or about a savepoint, and
// brings no code of its own. In a database with no stored code, it cannot touch the
// session or catch an error.
func isPlain(s sqltext.Statement) bool {
	first := true
	for token := range s.Tokens(dialect) {
		if first && !token.IsAny("create", "alter", "drop", "comment", "grant", "revoke", "insert",
			"savepoint", "rollback") {
			return false
		}
		first = false
		if token.IsName() && unquoted(token).IsAny("select", "as", "returning", "function", "procedure", "extension",
			"database", "role", "user", "temp", "temporary", "pg_temp", "deferred", "set_config", "currval", "lastval") {
			return false
		}
		if token.IsName() && (hasPrefixFold(token.Value(), "pg_") || hasPrefixFold(token.Value(), "dblink")) {
			return false
		}
	}
	return true
}

func unquoted(token sqltext.Token) sqltext.Token {
	if token.Kind == sqltext.QuotedName {
		token.Kind, token.Text = sqltext.Word, token.Value()
	}
	return token
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

// walk calls visit for each token of some SQL, with the token before it and the text after
// it. It also reads the strings as SQL, since they may be a routine's body, or be
// executed. For a string's first token, the previous token is the one before the string.
func walk(sql string, visit func(previous, token sqltext.Token, rest string)) {
	const deepest = 4

	var read func(sql string, previous sqltext.Token, depth int)
	read = func(sql string, previous sqltext.Token, depth int) {
		for token := range tokensOf(sql) {
			visit(previous, token, sql[token.Offset+len(token.Text):])
			if token.Kind == sqltext.String && depth < deepest {
				read(token.Value(), previous, depth+1)
			}
			previous = token
		}
	}
	read(sql, sqltext.Token{}, 0)
}

var (
	// These match what follows SET, and what follows set_config or current_setting.
	settingName = regexp.MustCompile(`(?i)^\s*(?:(?:session|local)\s+)?([\w$."\pL]*)(\s*\S?)`)
	quotedName  = regexp.MustCompile(`^\s*\(\s*'([^']*)'\s*(?:::\s*\w+\s*)?[,)]`)

	// seenStatement matches what follows EXECUTE in a trigger, in a grant, and where a string starts the statement.
	seenStatement = regexp.MustCompile(
		`(?i)^\s*(?:(?:function|procedure|on)\b|(?:format\s*\(\s*)?(?:e?'|\$\w*\$)\s*[a-z])`)
)

func codeIn(sql string) (c code) {
	walk(sql, func(previous, token sqltext.Token, rest string) {
		switch token = unquoted(token); {
		case token.Kind == sqltext.String:
			c.gain(catchesErrors, previous.Is("sqlstate") && strings.HasPrefix(token.Text, "'55"))
			c.gain(catchesCancel, previous.Is("sqlstate") && strings.HasPrefix(token.Text, "'570"))
		case token.Kind != sqltext.Word:
		case token.IsAny("others", "lock_not_available", "object_not_in_prerequisite_state"):
			c.gain(catchesErrors, previous.IsAny("when", "or"))
		case token.IsAny("query_canceled", "operator_intervention"):
			c.abilities |= catchesCancel
		case hasPrefixFold(token.Text, "dblink"), token.Is("program"):
			c.gain(actsOutside, strings.HasPrefix(strings.TrimSpace(rest), "(") || previous.IsAny("to", "from"))
		case token.Is("execute"):
			c.gain(executesUnseen, !seenStatement.MatchString(rest))
		case token.IsAny("set", "reset"):
			c.noteSet(previous, token, rest)
		case token.IsAny("set_config", "current_setting"):
			c.noteCall(token.Is("set_config"), rest)
		case token.Is("default"):
			c.gain(resets, previous.Is("to") || previous.Is("="))
		case token.IsAny("temp", "temporary", "pg_temp", "pg_settings", "listen", "cursor", "refcursor", "prepare",
			"currval", "lastval", // They need what an earlier statement has left.
			"pg_advisory_lock", "pg_advisory_lock_shared", "pg_try_advisory_lock", "pg_try_advisory_lock_shared"):
			c.abilities |= keepsState
		case hasPrefixFold(token.Text, "pg_advisory_unlock"):
			c.abilities |= unlocks
		case token.IsAny("create", "alter"):
			c.abilities |= defines
		case token.IsAny("type", "rowtype"):
			c.gain(copiesTypes, previous.Is("%"))
		case token.Is("declare"):
			c.gain(sharesTypes, declaresByPath(rest))
		case token.Is("deferred"):
			c.abilities |= defers
		case token.IsAny("database", "role", "user"):
			c.gain(altersDefaults, previous.Is("alter"))
		}
	})
	return c
}

// noteSet tells a SET statement from the SET of an UPDATE or an ALTER by the token before it.
func (c *code) noteSet(previous, verb sqltext.Token, rest string) {
	isStatement := previous.Text == "" || previous.IsAny(";", "begin", "then", "else", "loop", "as") ||
		previous.IsAny("execute", "(", ",", "=", ":=", "select", "return") // It may start a string that is executed.
	match := settingName.FindStringSubmatch(rest)
	name, next := strings.ToLower(strings.ReplaceAll(match[1], `"`, "")), strings.TrimSpace(match[2])
	goesOn := next == "%" || next == "." || strings.HasSuffix(name, ".") || next == "" && verb.Is("set")
	spelledOut := name != "" && !goesOn
	if spelledOut && strings.Contains(name, ".") {
		c.written = union(c.written, name)
	}
	c.gain(resets, verb.Is("reset"))
	if isStatement {
		c.abilities |= keepsState
		c.gain(computesNames, !spelledOut)
	}
}

func (c *code) noteCall(writes bool, rest string) {
	c.gain(keepsState, writes)
	switch match := quotedName.FindStringSubmatch(rest); {
	case match == nil:
		c.gain(computesNames, writes)
	case !strings.Contains(match[1], "."):
	case writes:
		c.written = union(c.written, strings.ToLower(match[1]))
	default:
		c.read = union(c.read, strings.ToLower(match[1]))
	}
}
