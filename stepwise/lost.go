package stepwise

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// refuseLostVariables stops a MySQL file from going on with a user variable that
// an earlier run filled, and that repeating its SET would not bring back.
func refuseLostVariables(done, rest []sqltext.Statement) error {
	lostAt := map[string]int32{}
	for _, s := range done {
		assigned, used := variables(s)
		lost := s.Kind != sqltext.Setting || slices.ContainsFunc(used, func(name string) bool { return lostAt[name] != 0 })
		for token := range s.Tokens(sqltext.MySQL) {
			lost = lost || slices.ContainsFunc([]string{"last_insert_id", "row_count", "found_rows", "uuid", "uuid_short", "rand"}, token.Is)
			// A query of the catalog is the usual guard of a PREPARE, and is meant to be asked afresh.
			lost = lost || token.Is("from") && !strings.Contains(strings.ToLower(s.SQL), "information_schema")
		}
		for _, name := range assigned {
			if delete(lostAt, name); lost {
				lostAt[name] = s.Line
			}
		}
	}
	for _, s := range rest {
		assigned, used := variables(s)
		for _, name := range used {
			if line := lostAt[name]; line != 0 {
				return refuse(s, "@%s was set on line %d by an earlier run, and ended with its connection: set it again just before this statement", name, line)
			}
		}
		for _, name := range assigned {
			delete(lostAt, name)
		}
	}
	return nil
}

// variables returns the user variables that a MySQL statement writes and reads.
func variables(s sqltext.Statement) (assigned, used []string) {
	if !strings.Contains(s.SQL, "@") {
		return nil, nil
	}
	tokens := slices.Collect(s.Tokens(sqltext.MySQL))
	into := false
	for i := 1; i+1 < len(tokens); i++ {
		if tokens[i].Text != "@" || tokens[i-1].Text == "@" || tokens[i+1].Text == "@" {
			continue
		}
		name, before := strings.ToLower(tokens[i+1].Value()), tokens[i-1]
		after := strings.TrimSpace(s.SQL[tokens[i+1].Offset+len(tokens[i+1].Text):])
		into = before.Is("into") || into && before.Is(",")
		if into || strings.HasPrefix(after, ":=") || s.Kind == sqltext.Setting && (before.Is("set") || before.Is(",")) && strings.HasPrefix(after, "=") {
			assigned = append(assigned, name)
		} else {
			used = append(used, name)
		}
	}
	return assigned, used
}

// refuseLostInsertID does the same for the id of a row that an earlier run inserted.
func refuseLostInsertID(done, rest []sqltext.Statement) error {
	inserts := func(s sqltext.Statement) bool { return startsWith(s, sqltext.MySQL, "insert", "replace") }
	if !slices.ContainsFunc(done, inserts) {
		return nil
	}
	for _, s := range rest {
		if hasWord(s, sqltext.MySQL, "last_insert_id") {
			return refuse(s, "the row that LAST_INSERT_ID() means was inserted by an earlier run, on another connection: look its id up with a query")
		}
		if inserts(s) {
			break
		}
	}
	return nil
}

// refuseLostTables does the same for a temporary table.
func refuseLostTables(done, rest []sqltext.Statement) error {
	lostAt := map[string]int32{}
	for _, s := range done {
		if name := temporaryTable(s); name != "" {
			lostAt[name] = s.Line
		} else if startsWith(s, sqltext.MySQL, "drop table", "drop temporary") {
			for token := range s.Tokens(sqltext.MySQL) {
				delete(lostAt, token.Name())
			}
		}
	}
	for _, s := range rest {
		delete(lostAt, temporaryTable(s))
		if len(lostAt) == 0 || startsWith(s, sqltext.MySQL, "drop temporary table if exists") {
			continue
		}
		for token := range s.Tokens(sqltext.MySQL) {
			if line := lostAt[token.Name()]; line != 0 && token.Kind != sqltext.String {
				return refuse(s, "the temporary table %s was made on line %d by an earlier run, and ended with its connection: make it again just before this statement", token.Name(), line)
			}
		}
	}
	return nil
}

// temporaryTable returns the name of the one that a statement creates, if any.
func temporaryTable(s sqltext.Statement) (name string) {
	if !startsWith(s, sqltext.MySQL, "create temporary table", "create or replace temporary table") {
		return ""
	}
	keywords := []string{"create", "or", "replace", "temporary", "table", "if", "not", "exists"}
	for token := range s.Tokens(sqltext.MySQL) {
		switch {
		case token.Is("."):
			name = ""
		case name != "":
			return name
		case !slices.ContainsFunc(keywords, token.Is):
			name = token.Name()
		}
	}
	return name
}
