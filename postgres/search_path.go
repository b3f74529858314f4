package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// When the caller names no schema, the version tables are in the current one. If
// they are missing there and exist elsewhere, the path may have moved. pawl then
// uses them only if they were installed under this same path, and otherwise asks.

const (
	userSchema  = "$user"
	defaultPath = `"$user", public`

	// installedWith starts a version table's comment, and the search path follows.
	// A table with no such comment counts as installed under the default path.
	installedWith = "pawl: installed with search_path "
)

// searchPath is what a read finds out about the connection's search path.
type searchPath struct {
	setting       string
	entries       []string
	current, user string
	userHasSchema bool

	// tables has each version table in the current schema as the server prints it,
	// which is with that schema if a temporary table hides it. found is set if there is any.
	tables []string
	found  bool

	// hasWork is set if the current schema has the work table.
	hasWork bool
}

// pathQuery is for [parseSearchPath]. It uses few functions and no catalog table
// or cast, since a new connection is slow to look each one up.
func pathQuery(ledger driver.Ledger) string {
	lookUp := func(t driver.Table) string { return inCurrentSchema(t.Name) }
	return "SELECT current_schema, current_user, to_regnamespace(format('%I', current_user)), " +
		inCurrentSchema(ledger.WorkTable()) + ", " + each(ledger.Tables, lookUp)
}

// inCurrentSchema gives the table of that name in the current schema, or NULL.
func inCurrentSchema(table string) string {
	return "to_regclass(format('%I.%I', coalesce(current_schema, 'pg_catalog'), " + quoteText(table) + "))"
}

func parseSearchPath(setting string, row []string) searchPath {
	p := searchPath{
		setting:       setting,
		entries:       splitPath(setting),
		current:       row[0],
		user:          row[1],
		userHasSchema: row[2] != "",
		hasWork:       row[3] != "",
		tables:        row[4:],
	}
	p.found = slices.ContainsFunc(p.tables, func(table string) bool { return table != "" })
	return p
}

// mayHaveReadOthers reports whether a read by unqualified names, which ended in err,
// can have come from other tables than the current schema's.
func (p searchPath) mayHaveReadOthers(err error) bool {
	if len(p.tables) == 1 && !p.found {
		return !hasCode(err, undefinedTable)
	}
	return slices.ContainsFunc(p.tables, func(table string) bool { return table == "" || strings.Contains(table, ".") })
}

// splitPath splits a search_path as the server does, which is not as SQL: an
// entry is quoted, or runs to the next comma and is folded to lower case.
func splitPath(setting string) []string {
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
		if name != "" && name != "pg_temp" {
			path = union(path, name)
		}
	}
	return path
}

// schemas returns the entries with the role's name filled in.
func (p searchPath) schemas() (schemas []string) {
	for _, entry := range p.entries {
		if entry != userSchema {
			schemas = append(schemas, entry)
		} else if p.userHasSchema {
			schemas = append(schemas, p.user)
		}
	}
	return schemas
}

// startsAtCurrent reports whether the current schema is the first that the path names. The server skips
// a schema that does not exist, and also one that the role may not use.
func (p searchPath) startsAtCurrent() bool {
	schemas := p.schemas()
	return len(schemas) > 0 && schemas[0] == p.current
}

// findSchema decides where the version tables are, or will be.
func (c *conn) findSchema(ctx context.Context, path searchPath) error {
	t, schemas := &c.tables, path.schemas()
	if len(schemas) == 0 {
		return errors.New("search_path names no schema for the version table: name one with engine.WithSchema or --schema")
	}
	names := each(t.ledger.Tables, func(t driver.Table) string { return quoteText(t.Name) })
	answers, err := c.rows(ctx,
		"SELECT nspname::text FROM pg_namespace WHERE nspname = ANY ("+array(schemas)+") "+
			"AND NOT has_schema_privilege(oid, 'USAGE')",
		`SELECT nspname::text, relname::text, pg_get_userbyid(relowner)::text, obj_description(c.oid, 'pg_class'),
	has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
	AND (SELECT source NOT IN ('client', 'session') FROM pg_settings WHERE name = 'search_path')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relpersistence <> 't' AND relname IN (`+names+`) ORDER BY 1`)
	if err != nil {
		return err
	}
	unusable, installs := answers[0], answers[1]

	for _, schema := range schemas {
		isSchema := func(row []string) bool { return row[0] == schema }
		if slices.ContainsFunc(unusable, isSchema) {
			return fmt.Errorf("permission denied for schema %[1]s, "+
				"which is on the search path and may hold the version table: GRANT USAGE ON SCHEMA %[1]s TO %s",
				quoteName(schema), quoteName(path.user))
		}
		if i := slices.IndexFunc(installs, isSchema); i >= 0 {
			if t.schema = schema; schema == path.current || path.installed(installs[i][2], installs[i][3]) {
				return nil
			}
			return path.askForSchema(installs[i])
		}
	}
	// A table off the path is somebody else's if this role cannot read it, or if the connection itself names the path.
	if i := slices.IndexFunc(installs, func(row []string) bool { return row[4] == "t" }); i >= 0 {
		return path.askForSchema(installs[i])
	}

	t.schema = path.current
	if path.current == "" {
		t.schema, t.awaited = schemas[0], true
	} else if !path.startsAtCurrent() {
		t.comment = installedWith + path.setting
	}
	return nil
}

// installed reports whether a table was made under this search path. For the default
// path the owner must match too, since "$user" is another schema for another role.
func (p searchPath) installed(owner, comment string) bool {
	if recorded, found := strings.CutPrefix(comment, installedWith); found {
		return slices.Equal(splitPath(recorded), p.entries)
	}
	return owner == p.user && slices.Equal(splitPath(defaultPath), p.entries)
}

func (p searchPath) askForSchema(install []string) error {
	return fmt.Errorf("the search path (%s) does not start at %s, which may be this history: "+
		"say which schema is meant with engine.WithSchema or --schema",
		p.setting, qualified(install[0], install[1]))
}
