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
