package postgres

import (
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

func (s *scripting) own(_ string, statements ...string) { s.Send(statements...) }

// call uses PERFORM, so that psql prints no table of results.
func (s *scripting) call(_, selection string) { s.Send(block("PERFORM " + selection + ";")) }

func (s *scripting) statement(statement sqltext.Statement) error {
	if s.code.has(catchesErrors) {
		s.stopTiming()
	}
	s.Send(forPsql(statement))
	if statement.Rows != nil {
		_, _ = s.WriteString(statement.Rows.Text)
		s.Line(`\.`)
	}
	if statement.StartsWith(dialect, "set client_encoding", "set session client_encoding", "set names") {
		s.Send("SET client_encoding = 'UTF8'") // The script is in UTF-8, whatever the file once was.
	}
	return nil
}

// bare leaves the transaction for the statement, and opens another for its record.
func (s *scripting) bare(statement sqltext.Statement) error {
	if isConcurrent(statement) || mayCommit(statement) {
		s.stopTiming()
	}
	s.Send("COMMIT")
	err := s.statement(statement)
	s.Send(begin)
	return err
}

func (s *scripting) stopTiming() {
	if !s.untimed {
		s.call("", values{"lock_timeout": noTimeout}.set(s.scope))
		s.untimed = true
	}
}

// expect assumes that stored routines can do anything, since a script cannot know them.
func (s *scripting) expect(_ string, brought *code, _ bool) (code, error) {
	if brought != nil {
		s.code.add(*brought)
	}
	var all code
	all.gain(keepsState, !s.PlainSQL)
	return all, nil
}

func (s *scripting) mayHaveInvalidIndex() bool { return !s.PlainSQL }

func (s *scripting) reimpose(_ string, reset bool) {
	if reset && s.pinsPath() {
		path := pathTo(s.tables.schema)
		path.when = "(SELECT source <> 'session' FROM pg_settings WHERE name = 'search_path')"
		s.call("", path.set(s.scope))
	}
}

func (s *scripting) flush() error { return nil }

func (s *scripting) pauseFile(string) {
	if !s.PlainSQL {
		s.Send("SET LOCAL SESSION AUTHORIZATION DEFAULT", "SET LOCAL ROLE :'pawl_role'")
	}
}

// endFile does less in plain SQL, whose session is its caller's to look after.
func (s *scripting) endFile(string, bool) {
	if s.PlainSQL {
		s.call("", "set_config('role', current_setting('pawl.role'), true), "+
			"set_config('search_path', current_setting('pawl.path'), true)")
		return
	}
	s.Line(":pawl_end_file;")
	s.untimed = false
}

// forPsql returns a statement in a form that psql will not misread. psql takes a name
// straight after a colon, as in a[1:port], for a variable. In a routine's body it
// counts BEGIN, CASE and END even where they are names, as in t.end.
func forPsql(statement sqltext.Statement) string {
	sql, isDefinition := statement.SQL, statement.StartsWith(dialect, "create")
	if !isDefinition && !strings.Contains(sql, ":") {
		return sql
	}
	var spaced strings.Builder
	var previous sqltext.Token
	done := 0
	for token := range statement.Tokens(dialect) {
		if isDefinition && previous.IsAny(".", "as") && token.IsAny("begin", "case", "end") {
			return block("EXECUTE " + sqltext.DollarQuote(sql) + ";")
		}
		followsColon := previous.Is(":") && token.Offset == previous.Offset+1
		if followsColon && token.Kind != sqltext.Symbol && token.Kind != sqltext.Number {
			spaced.WriteString(sql[done:token.Offset] + " ")
			done = token.Offset
		}
		previous = token
	}
	return spaced.String() + sql[done:]
}
