package stepwise

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// carry returns the settings that are in force after some more statements, to be
// repeated where the connection no longer has them. It leaves its arguments as
// they are, and keeps no reference to the file's text.
func carry(settings, statements []sqltext.Statement, dialect sqltext.Dialect) []sqltext.Statement {
	for _, s := range statements {
		if !lastsForFile(s, dialect) {
			continue
		}
		if dialect == sqltext.Postgres {
			// A dump sets the same few again before every table.
			names := s.Settings()
			settings = slices.DeleteFunc(slices.Clone(settings), func(earlier sqltext.Statement) bool {
				return len(names) > 0 && slices.Equal(earlier.Settings(), names)
			})
		}
		s.SQL = strings.Clone(s.SQL)
		settings = append(settings, s)
	}
	return slices.Clip(settings)
}

// movesSearchPath is whether PostgreSQL may find other tables under the settings
// than it does for pawl's own queries.
func movesSearchPath(settings []sqltext.Statement) bool {
	return slices.ContainsFunc(settings, func(s sqltext.Statement) bool {
		return slices.ContainsFunc(s.Settings(), func(name string) bool {
			return name == "search_path" || name == "role" || name == "session_authorization"
		})
	})
}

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
