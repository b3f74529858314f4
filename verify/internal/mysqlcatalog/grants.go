package mysqlcatalog

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/sqltext"
)

// needed lists, for each kind of object, the privileges on a whole database of which any one reveals it.
var needed = []struct {
	objects    string
	privileges []string
}{
	{"tables", []string{"SELECT"}},
	{"triggers", []string{"TRIGGER"}},
	{"events", []string{"EVENT"}},
	{"routines", []string{"EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE", "SHOW_ROUTINE"}},
}

// CheckPrivileges returns an error unless the account can see every object of the current database.
// The server leaves the others out of its catalog, and gives no sign of that.
func CheckPrivileges(ctx context.Context, conn driver.Querier) error {
	// Unlike information_schema, SHOW GRANTS includes what the account has through its roles.
	answers, err := conn.Query(ctx, "SHOW GRANTS", "SELECT DATABASE(), CURRENT_USER()")
	if err != nil {
		return err
	}
	database, account := answers[1][0][0], answers[1][0][1]
	// Of an account's or a role's grants whose patterns match the database, the server heeds only one.
	alternatives := map[holder][]grant{}
	var revoked []string
	for _, row := range answers[0] {
		if held, privileges := grantOn(database, row[0]); strings.HasPrefix(row[0], "REVOKE") {
			revoked = append(revoked, privileges...)
		} else if privileges != nil {
			alternatives[held] = append(alternatives[held], privileges)
		}
	}
	has := func(privilege string) bool {
		for _, grants := range alternatives {
			if !slices.ContainsFunc(grants, func(g grant) bool { return g.lacks(privilege) }) {
				return !slices.Contains(revoked, privilege)
			}
		}
		return false
	}
	var hidden, missing []string
	for _, need := range needed {
		if !slices.ContainsFunc(need.privileges, has) {
			hidden, missing = append(hidden, need.objects), append(missing, need.privileges[0])
		}
	}
	if len(hidden) == 0 {
		return nil
	}
	return fmt.Errorf("the server may hide some of the schema (%s) from %s: %w", strings.Join(hidden, ", "), account,
		advice.Of("grant it %s on %s.*, and on any pattern in its grants that matches that name",
			strings.Join(missing, ", "), dialect.QuoteName(database)))
}

// grant is the privileges in a line of SHOW GRANTS.
type grant []string

func (g grant) lacks(privilege string) bool {
	return !slices.Contains(g, privilege) && !slices.Contains(g, "ALL PRIVILEGES")
}

// holder tells apart the grants that add up: those of different accounts or roles, and each global one.
type holder struct{ name, globalGrant string }

// grantOn reads a line of SHOW GRANTS. The grant is nil unless the line is about the whole of database.
func grantOn(database, line string) (holder, grant) {
	c := tokensOf(inBackticks(line))
	if !c.SkipPast("on") {
		return holder{}, nil
	}
	scope := c.Next()
	if !c.Accept(".", "*") || !scope.Is("*") && !isLike(database, scope) {
		return holder{}, nil
	}
	_, list, _ := strings.Cut(line, " ")
	list, _, _ = strings.Cut(list, " ON ")
	c.Accept("to")
	held := holder{name: c.Next().Text}
	if scope.Is("*") {
		held.globalGrant = list
	}
	return held, strings.Split(strings.ReplaceAll(list, ", ", ","), ",")
}

// likeToGlob turns a pattern for LIKE into one for [path.Match]. Both have the backslash as their escape.
var likeToGlob = strings.NewReplacer(`\_`, `_`, `\%`, `%`, `_`, `?`, `%`, `*`, `?`, `\?`, `*`, `\*`, `[`, `\[`)

func isLike(database string, pattern sqltext.Token) bool {
	matches, _ := path.Match(likeToGlob.Replace(pattern.Value()), database) // A faulty pattern matches nothing.
	return matches
}
