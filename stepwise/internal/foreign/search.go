package foreign

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Search looks for the table that holds a directory's history.
type Search struct {
	// View must have a Querier and a TableLister.
	View      engine.View
	Dialect   sqltext.Dialect
	Directory *layout.Directory
}

// toolOf returns the tool that a table belongs to. It goes by the columns, since two tools give
// their tables the same name. Extra columns are allowed only if the table is known to be a version
// table, and its tool's table has more than one column.
func toolOf(table driver.ListedTable, known bool) *Tool {
	lacks := func(name string) bool { return table.Columns[name] == "" }
	for _, tool := range tools {
		fits := len(table.Columns) == len(tool.columns) || known && len(tool.columns) > 1
		if fits && !slices.ContainsFunc(tool.columns, lacks) &&
			(tool != Tern || strings.Contains(table.Columns["version"], "int")) {
			return tool
		}
	}
	return nil
}

func (t *Table) hasDefaultName() bool { return t.Tool != nil && t.Name == t.Tool.DefaultTable }

// list returns the tables that have a column named as in some tool's table. It does not read their rows.
func (s Search) list(ctx context.Context, search driver.TableSearch) (tables []*Table, err error) {
	search.Columns = []string{"version", "version_id", "applied_at", "migration_name"}
	listed, err := s.View.TableLister.ListTables(ctx, search)
	if err != nil {
		return nil, fmt.Errorf("look for another tool's version table: %w", err)
	}
	for _, table := range listed {
		tables = append(tables, &Table{ListedTable: table, Tool: toolOf(table, true), dialect: s.Dialect,
			directory: s.Directory})
	}
	return tables, nil
}

// find looks for a table by name. It ignores case, since the tools leave the name unquoted.
func (s Search) find(ctx context.Context, schema, name string) (*Table, error) {
	tables, err := s.list(ctx, driver.TableSearch{Schema: schema})
	if i := slices.IndexFunc(tables, func(t *Table) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
		return tables[i], nil
	}
	return nil, err
}

// Adopted returns a table that has been adopted, or nil if it is gone.
func (s Search) Adopted(ctx context.Context, tool, schema, name string) (*Table, error) {
	table, err := s.find(ctx, schema, name)
	if table == nil || table.Tool == nil || table.Tool.Name != tool {
		return nil, err
	}
	return table, table.read(ctx, s.View.Querier)
}

// IsFollowed is [Tool.IsFollowed] for a tool's name.
func IsFollowed(name string) bool {
	return slices.ContainsFunc(tools, func(tool *Tool) bool { return tool.Name == name && tool.IsFollowed() })
}

// Discover returns the table to adopt, or nil. That is the one that the user has
// named, or else the only history, if it is where its tool puts it by default.
// Any other history is an error.
func (s Search) Discover(ctx context.Context, named string) (*Table, error) {
	if named != "" {
		schema, name, qualified := strings.Cut(named, ".")
		if !qualified {
			schema, name = "", schema
		}
		switch table, err := s.find(ctx, schema, name); {
		case err != nil:
			return nil, err
		case table != nil && table.Tool == nil:
			return nil, fmt.Errorf("%s does not have the columns of a version table of %s: "+
				"name another, or use pawl baseline", named, Names())
		case table != nil:
			return table, table.read(ctx, s.View.Querier)
		}
	}

	tables, err := s.list(ctx, driver.TableSearch{Neighbours: true})
	if err != nil {
		return nil, err
	}
	// Atlas keeps its table in a schema of the same name, unless its URL names one.
	isNeighbour := func(t *Table) bool {
		return t.Schema != s.View.Schema && (t.Tool != atlas || t.Schema != t.Name || s.View.Schema != "public")
	}
	own := slices.DeleteFunc(slices.Clone(tables), isNeighbour)
	histories, err := s.withHistory(ctx, own)
	if err == nil && len(histories) == 0 {
		histories, err = s.withHistory(ctx, tables)
	}
	// With no history anywhere, the usual table is adopted while it is empty.
	isUnusual := func(t *Table) bool { return named != "" || isNeighbour(t) || !t.hasDefaultName() }
	switch usual := slices.DeleteFunc(own, isUnusual); {
	case err != nil:
		return nil, err
	case len(histories) == 1 && !isUnusual(histories[0]):
		return histories[0], histories[0].read(ctx, s.View.Querier)
	case len(histories) > 0:
		return nil, s.askWhich(histories)
	case len(usual) == 1:
		return usual[0], usual[0].read(ctx, s.View.Querier)
	}
	return nil, nil
}

// withHistory returns the first few tables that have a tool's columns and are not empty.
func (s Search) withHistory(ctx context.Context, tables []*Table) (histories []*Table, err error) {
	const few = 5
	for _, table := range tables {
		if len(histories) == few || toolOf(table.ListedTable, table.hasDefaultName()) == nil {
			continue
		}
		if err := table.read(ctx, s.View.Querier); err != nil && !errors.Is(err, ErrHistory) {
			return nil, err
		} else if err != nil || !table.IsEmpty() {
			histories = append(histories, table)
		}
	}
	return histories, nil
}

func (s Search) askWhich(histories []*Table) error {
	names := make([]string, len(histories))
	for i, table := range histories {
		if names[i] = fmt.Sprintf("%s (%s)", table.Name, table.Tool.Name); table.Schema != s.View.Schema {
			names[i] = table.Schema + "." + names[i]
		}
	}
	return fmt.Errorf("%w: there is a history in %s: if one is this directory's, name it as the table to adopt "+
		"(--adopted-table) and run pawl adopt; if none is, run pawl baseline 0",
		ErrHistory, strings.Join(names, " and in "))
}
