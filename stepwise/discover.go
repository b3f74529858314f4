package stepwise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// toolOf goes by a table's columns, since two tools have the same name for theirs.
// Only a table that is known to be a version table may have further columns.
func toolOf(table driver.ListedTable, known bool) tool {
	has := func(columns ...string) bool {
		lacks := func(name string) bool { return table.Columns[name] == "" }
		return (known || len(table.Columns) == len(columns)) && !slices.ContainsFunc(columns, lacks)
	}
	switch {
	case has("id", "version_id", "is_applied", "tstamp"):
		return goose
	case has("version", "dirty"):
		return golangMigrate
	case len(table.Columns) != 1 || !has("version"):
		return ""
	case strings.Contains(table.Columns["version"], "int"):
		return tern
	}
	return dbmate
}

// listTables returns the tables that have a column for a version, unread.
func (p *planner) listTables(ctx context.Context, search driver.TableSearch) (tables []*otherTable, err error) {
	search.Columns = []string{"version", "version_id"}
	listed, err := p.view.TableLister.ListTables(ctx, search)
	if err != nil {
		return nil, fmt.Errorf("look for another tool's version table: %w", err)
	}
	for _, table := range listed {
		tables = append(tables, &otherTable{ListedTable: table, tool: toolOf(table, true), dialect: p.backend.Dialect})
	}
	return tables, nil
}

// findTable returns a table by its name, or nil. It ignores case, as the tools
// leave the name unquoted.
func (p *planner) findTable(ctx context.Context, schema, name string) (*otherTable, error) {
	tables, err := p.listTables(ctx, driver.TableSearch{Schema: schema})
	if i := slices.IndexFunc(tables, func(t *otherTable) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
		return tables[i], nil
	}
	return nil, err
}

// discover returns the other tool's table that holds this directory's history, or nil.
// That is the table that the user has named, or else the only history in pawl's own
// schema, if it has its tool's default name. Any other history is an error.
func (p *planner) discover(ctx context.Context) (*otherTable, error) {
	if p.adoptedTable != "" {
		schema, name, qualified := strings.Cut(p.adoptedTable, ".")
		if !qualified {
			schema, name = "", schema
		}
		switch table, err := p.findTable(ctx, schema, name); {
		case err != nil:
			return nil, err
		case table != nil && table.tool == "":
			return nil, fmt.Errorf("%s does not have the columns of a version table of goose, golang-migrate, "+
				"dbmate or tern: name another, or use pawl baseline", p.adoptedTable)
		case table != nil:
			return table, table.read(ctx, p.view.Querier)
		}
	}

	tables, err := p.listTables(ctx, driver.TableSearch{Neighbours: true})
	if err != nil {
		return nil, err
	}
	isNeighbour := func(table *otherTable) bool { return table.Schema != p.view.Schema }
	own := slices.DeleteFunc(slices.Clone(tables), isNeighbour)
	histories, err := p.withHistory(ctx, own)
	if err == nil && len(histories) == 0 {
		histories, err = p.withHistory(ctx, tables)
	}
	// With no history anywhere, the usual table is adopted while it is empty.
	isUnusual := func(t *otherTable) bool { return p.adoptedTable != "" || isNeighbour(t) || !t.hasDefaultName() }
	switch usual := slices.DeleteFunc(own, isUnusual); {
	case err != nil:
		return nil, err
	case len(histories) == 1 && !isUnusual(histories[0]):
		return histories[0], histories[0].read(ctx, p.view.Querier)
	case len(histories) > 0:
		return nil, p.askWhich(histories)
	case len(usual) == 1:
		return usual[0], nil
	}
	return nil, nil
}

// withHistory returns the first few tables that have a tool's columns and are not empty.
func (p *planner) withHistory(ctx context.Context, tables []*otherTable) (histories []*otherTable, err error) {
	const few = 5
	for _, table := range tables {
		if len(histories) == few || toolOf(table.ListedTable, table.hasDefaultName()) == "" {
			continue
		}
		if err := table.read(ctx, p.view.Querier); err != nil && !errors.Is(err, ErrOtherHistory) {
			return nil, err
		} else if err != nil || !table.isEmpty() {
			histories = append(histories, table)
		}
	}
	return histories, nil
}

func (p *planner) askWhich(histories []*otherTable) error {
	names := make([]string, len(histories))
	for i, table := range histories {
		names[i] = strings.TrimPrefix(fmt.Sprintf("%s.%s (%s)", p.originOf(table).Schema, table.Name, table.tool), ".")
	}
	return fmt.Errorf("%w: there is a history in %s: if one is this directory's, name it as the table to adopt "+
		"(--adopted-table) and run pawl adopt; if none is, run pawl baseline 0",
		ErrOtherHistory, strings.Join(names, " and in "))
}
