package stepwise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// candidate is a table that may be another tool's.
type candidate struct {
	database, schema, name string

	// types has each column's type, in lower case, by its name.
	types map[string]string

	// own is set if it is in the version table's schema.
	own bool
}

// tool goes by the columns, since two tools have the same name for their table.
// Unless the table is known to be a version table it must have no other columns.
func (c *candidate) tool(known bool) tool {
	has := func(columns ...string) bool {
		return (known || len(c.types) == len(columns)) && !slices.ContainsFunc(columns, func(name string) bool { return c.types[name] == "" })
	}
	switch {
	case has("id", "version_id", "is_applied", "tstamp"):
		return goose
	case has("version", "dirty"):
		return golangMigrate
	case len(c.types) != 1 || !has("version"):
		return ""
	case strings.Contains(c.types["version"], "int"):
		return tern
	}
	return dbmate
}

// candidates looks in the version table's schema, in the one named, in public,
// and in any that has a single table, which may be a history kept apart from what
// it describes. The last two do not count for a new tenant's empty schema, where
// no other tool can have run these migrations.
func (p *planner) candidates(ctx context.Context, schema string) ([]*candidate, error) {
	quote := p.dialect.QuoteText
	var query string
	switch p.dialect {
	case sqltext.Postgres:
		query = fmt.Sprintf(`SELECT pg_catalog.current_database(), n.nspname, c.relname, a.attname, pg_catalog.format_type(a.atttypid, NULL), (n.nspname = %[1]s)::int
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
WHERE c.relkind = 'r' AND c.oid >= 16384 AND a.attnum > 0 AND NOT a.attisdropped
AND (n.nspname IN (%[1]s, %[2]s)
OR (n.nspname = 'public' OR c.relpersistence <> 't' AND n.oid IN (SELECT relnamespace FROM pg_catalog.pg_class WHERE relkind = 'r' GROUP BY 1 HAVING pg_catalog.count(*) = 1))
AND (%[1]s = 'public' OR EXISTS (SELECT FROM pg_catalog.pg_class WHERE relkind = 'r' AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = %[1]s))))
ORDER BY 2, 3`, quote(p.view.Schema), quote(schema))
	case sqltext.SQLite:
		query = `SELECT '', '', t.name, c.name, c.type, 1 FROM sqlite_master t JOIN pragma_table_info(t.name) c
WHERE t.type = 'table' AND t.rootpage > 0 AND t.sql LIKE '%version%' ORDER BY 3`
	case sqltext.MySQL:
		own := "DATABASE()"
		if p.view.Schema != "" {
			own = quote(p.view.Schema)
		}
		query = fmt.Sprintf(`SELECT '', table_schema, table_name, column_name, data_type, table_schema = %[1]s
FROM information_schema.columns WHERE table_schema = %[1]s`, own)
		if schema != "" {
			query += " OR table_schema = " + quote(schema)
		}
		query += " ORDER BY 2, 3"
	}
	answers, err := p.view.Querier.Query(ctx, query)
	if err != nil {
		return nil, fmt.Errorf("look for another tool's version table: %w", err)
	}

	var tables []*candidate
	for _, row := range answers[0] {
		if last := len(tables) - 1; last < 0 || tables[last].schema != row[1] || tables[last].name != row[2] {
			tables = append(tables, &candidate{database: row[0], schema: row[1], name: row[2], own: row[5] == "1", types: map[string]string{}})
		}
		tables[len(tables)-1].types[strings.ToLower(row[3])] = strings.ToLower(row[4])
	}
	return tables, nil
}

// is compares as the tools do, which leave a table's name unquoted.
func (c *candidate) is(schema, name string) bool {
	return strings.EqualFold(c.name, name) && (schema == "" && c.own || strings.EqualFold(c.schema, schema))
}

func (p *planner) readTable(ctx context.Context, c *candidate, tool tool) (*otherTable, error) {
	table := &otherTable{tool: tool, dialect: p.dialect, database: c.database, schema: c.schema, name: c.name}
	return table, table.read(ctx, p.view.Querier)
}

// discover returns the table whose history this database has, with where it is,
// or nil. It returns an error for a history that it cannot be sure is this one's.
func (p *planner) discover(ctx context.Context) (*otherTable, origin, error) {
	schema, name, qualified := strings.Cut(p.adoptedTable, ".")
	if !qualified {
		schema, name = "", schema
	}
	candidates, err := p.candidates(ctx, schema)
	if err != nil {
		return nil, origin{}, err
	}
	if i := slices.IndexFunc(candidates, func(c *candidate) bool { return c.is(schema, name) }); i >= 0 {
		c := candidates[i]
		if c.tool(true) == "" {
			return nil, origin{}, fmt.Errorf("%s does not have the columns of a version table of goose, golang-migrate, dbmate or tern: name another, or use pawl baseline", p.adoptedTable)
		}
		table, err := p.readTable(ctx, c, c.tool(true))
		return table, originOf(c, c.tool(true)), err
	}

	var used, usual []*otherTable
	var names []string
	origins := map[*otherTable]origin{}
	for _, c := range candidates {
		isDefault := c.tool(true) != "" && c.name == c.tool(true).defaultTable()
		tool := c.tool(isDefault)
		// One column is too little to tell a version table from an application's own.
		doubtful := !isDefault && len(c.types) == 1
		if tool == "" || doubtful && !p.suits(tool) {
			continue
		}
		table, err := p.readTable(ctx, c, tool)
		if doubtful && (errors.Is(err, ErrOtherHistory) || err == nil && !p.mayBeHistory(table)) {
			continue
		} else if err != nil {
			return nil, origin{}, err
		}
		origins[table] = originOf(c, tool)
		if table.highest != noVersion || table.dirty {
			used, names = append(used, table), append(names, fmt.Sprintf("%s (%s)", origins[table].qualifiedName(), tool))
		}
		if isDefault && c.own && p.adoptedTable == "" {
			usual = append(usual, table)
		}
	}
	switch {
	case len(used) == 1 && slices.Contains(usual, used[0]):
		return used[0], origins[used[0]], nil
	case len(used) > 0:
		return nil, origin{}, fmt.Errorf("%w: there is a history in %s: if one is this directory's, name it as the table to adopt and run pawl adopt; if none is, run pawl baseline 0",
			ErrOtherHistory, strings.Join(names, " and in "))
	case len(usual) == 1:
		return usual[0], origins[usual[0]], nil
	}
	return nil, origin{}, nil
}

// suits is whether dbmate or tern could have run the directory. A file of tern's
// that has no down is a plain one.
func (d *directory) suits(t tool) bool {
	if t == dbmate {
		return slices.ContainsFunc(d.numbered, func(m *migration) bool { return d.layoutOf(m) == dbmateLayout })
	}
	first := d.find(1)
	return d.isTern() || first != nil && first.role == wholeFile && d.layoutOf(first) == plainLayout
}

// mayBeHistory asks more of a table where only plain files speak for it.
func (d *directory) mayBeHistory(table *otherTable) bool {
	return table.tool == dbmate || d.isTern() || d.find(table.highest) != nil
}
