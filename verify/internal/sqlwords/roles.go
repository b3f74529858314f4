package sqlwords

import (
	"regexp"

	"github.com/pawlmigrate/pawl/sqltext"
)

// aboutRoles takes a GRANT or REVOKE with a list of single names to be about membership: a privilege needs ON.
var aboutRoles = regexp.MustCompile(`(?i)\b(create|alter|drop)\s+(role|user|group)\b|` +
	`\b(grant|revoke(\s+\w+\s+option\s+for)?)\s+(("[^"]*"|[^\s,"]+)\s*,\s*)*("[^"]*"|[^\s,"]+)\s+(to|from)\b`)

// MayChangeRoles reports whether a statement, or code in it, may create, alter or drop a role, or change
// its members. Roles belong to the whole server, so two scratch databases that ran it at once would clash.
func MayChangeRoles(statement sqltext.Statement) bool {
	return !statement.HasPrefix(sqltext.Postgres, "insert") && aboutRoles.MatchString(statement.SQL)
}
