package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// home is the schema of the version tables. When the caller names none it is
// the connection's current schema, unless that has changed since the install.
type home struct {
	schema string

	// pinned is set if migrations get the schema at the front of their path.
	pinned bool

	// comment goes on new tables if a schema that would come before theirs does
	// not exist yet, so that they are still found once it does.
	comment string

	// awaited is set if the schema is left for a migration to create.
	awaited bool
}

// installedWith starts that comment, and the search_path setting follows.
const installedWith = "pawl: installed with search_path "

// glance is what a read learns about the search path on the way. It uses few
// functions and no catalog table, operator or cast: a new connection is slow to
// look each one up.
type glance struct {
	current, user string
	userHasSchema bool
	setting       string
	path          []string
	usable        int

	// found and elsewhere say whether a table's bare name led to the current
	// schema, or to another.
	found, elsewhere bool
}

const userSchema = "$user"

func glanceColumns(tables []driver.Table) string {
	return "current_schema, current_user, to_regnamespace(format('%I', current_user)) IS NULL, " +
		"current_setting('search_path'), cardinality(current_schemas(false)), " +
		each(tables, func(table driver.Table) string {
			return "to_regclass(" + quoteText(quoteName(table.Name)) + "), " +
				"to_regclass(format('%I.%I', coalesce(current_schema, 'pg_catalog'), " + quoteText(table.Name) + "))"
		})
}

func parseGlance(row []string) glance {
	g := glance{current: row[0], user: row[1], userHasSchema: row[2] == "f", setting: row[3], path: parsePath(row[3])}
	g.usable, _ = strconv.Atoi(row[4])
	for pair := range slices.Chunk(row[5:], 2) {
		g.found = g.found || pair[1] != ""
		g.elsewhere = g.elsewhere || pair[0] != pair[1]
	}
	return g
}

// parsePath splits a search_path as the server does, which is not as SQL: an
// entry is quoted, or runs to the next comma and is folded to lower case.
func parsePath(setting string) []string {
	var path []string
	quoted := false
	for entry := range strings.FieldsFuncSeq(setting, func(r rune) bool {
		quoted = quoted != (r == '"')
		return r == ',' && !quoted
	}) {
		name := strings.TrimSpace(entry)
		if inner, ok := strings.CutPrefix(name, `"`); ok {
			name = strings.ReplaceAll(strings.TrimSuffix(inner, `"`), `""`, `"`)
		} else {
			name = sqltext.Token{Kind: sqltext.Word, Text: name}.Name()
		}
		if name != "" && name != "pg_temp" && !slices.Contains(path, name) {
			path = append(path, name)
		}
	}
	return path
}

// settled reports whether the current schema is surely the home. The server
// passes over a schema that the role may not use, so any entry that dropped out
// of the path needs a closer look.
func (g glance) settled() bool {
	path := slices.DeleteFunc(slices.Clone(g.path), func(name string) bool { return name == userSchema && !g.userHasSchema })
	return g.current != "" && !g.elsewhere && (g.usable == len(path) || g.found && path[0] == g.current)
}

// findHome takes the closer look.
func (c *conn) findHome(ctx context.Context, ledger driver.Ledger, g glance) (home, error) {
	path := slices.Clone(g.path)
	if i := slices.Index(path, userSchema); i >= 0 {
		path[i] = g.user
	}
	if len(path) == 0 {
		return home{}, errors.New("search_path is empty, so the version table has no schema: name one with engine.WithSchema or --schema")
	}
	answers, err := c.rows(ctx, `SELECT n.nspname::text, has_schema_privilege(n.oid, 'USAGE'), c.relname::text,
	pg_get_userbyid(c.relowner)::text, obj_description(c.oid, 'pg_class')
FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid
	AND c.relname IN (`+each(ledger.Tables, func(t driver.Table) string { return quoteText(t.Name) })+`)
WHERE n.nspname IN (`+each(path, quoteText)+`)`)
	if err != nil {
		return home{}, err
	}

	fresh := home{}
	passed := 0
	for i, schema := range path {
		at := slices.IndexFunc(answers[0], func(row []string) bool { return row[0] == schema })
		if at < 0 {
			if fresh.schema == "" && g.path[i] != userSchema {
				fresh.comment = installedWith + g.setting
			}
			continue
		}
		row := answers[0][at]
		usable, table, owner := row[1] == "t", row[2], row[3]
		recorded, hasRecord := strings.CutPrefix(row[4], installedWith)
		behindUserSchema := passed == 1 && fresh.schema == g.user && slices.Contains(g.path, userSchema)
		switch {
		case !usable:
			return home{}, fmt.Errorf("permission denied for schema %[1]s, which is on the search path and may hold the version table: GRANT USAGE ON SCHEMA %[1]s TO %s",
				quoteName(schema), quoteName(g.user))
		case table != "" && (passed == 0 || hasRecord && slices.Equal(parsePath(recorded), g.path)):
			return home{schema: schema}, nil
		case table != "" && behindUserSchema && owner == g.user:
			return home{schema: schema, pinned: true}, nil
		case table != "" && behindUserSchema:
			return home{}, fmt.Errorf("role %s has a schema of its own with no version table, and %s belongs to role %s: say which schema is meant with engine.WithSchema or --schema",
				quoteName(g.user), qualified(schema, table), quoteName(owner))
		case passed == 0:
			fresh.schema = schema
		}
		passed++
	}
	if fresh.schema == "" {
		// No schema on the path exists. The first migration may create one.
		named := slices.IndexFunc(g.path, func(name string) bool { return !strings.HasPrefix(name, "$") })
		return home{schema: path[max(named, 0)], awaited: true}, nil
	}
	return fresh, nil
}
