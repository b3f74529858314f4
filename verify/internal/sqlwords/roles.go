package sqlwords

import (
	"regexp"

	"github.com/pawlmigrate/pawl/sqltext"
)

// aboutRoles takes a GRANT or REVOKE with a list of single names to be about membership: a privilege needs ON.
var aboutRoles = regexp.MustCompile(`(?im)` + statementStart + `((create|alter|drop)\s+(role|user|group)\b|` +
	`(grant|revoke(\s+\w+\s+option\s+for)?)\s+(("[^"]*"|[^\s,"]+)\s*,\s*)*("[^"]*"|[^\s,"]+)\s+(to|from)\b)`)

// statementStart matches where a statement can begin, in a block or a string too. It does not match
// in the middle of a sentence, such as the message 'cannot create user'.
const statementStart = `(^|[^\w\s]|\\[nt]|\b(begin|atomic|then|else|loop)\s)[ \t]*`

// MayChangeRoles reports whether a statement, or code in it, may create, alter or drop a role, or change
// its members. Roles belong to the whole server, so two scratch databases that ran it at once would clash.
func MayChangeRoles(statement sqltext.Statement) bool {
	// Looking for the phrases is many times quicker than the pattern.
	return Mentions(statement, "grant ", "revoke ", "create role", "create user", "create group",
		"alter role", "alter user", "alter group", "drop role", "drop user", "drop group") &&
		aboutRoles.MatchString(statement.SQL)
}
