// Package sqlitecatalog reads a schema from a SQLite database, version 3.37 or later.
//
// SQLite keeps each object's CREATE statement as it was typed. What is read here does not
// depend on its spacing, its comments, its quotes or the case of its keywords, so a table
// that has been rebuilt equals one that has been altered.
package sqlitecatalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Stored lists the pragmas whose values an application keeps in the database file.
var Stored = []string{"application_id", "user_version"}

// Read returns the schema of the main database, and each of the [Stored] pragmas that is not 0.
func Read(ctx context.Context, conn driver.Querier) (schema.Snapshot, error) {
	roots, err := new(Reader).Roots(ctx, conn)
	if err != nil {
		return nil, err
	}
	snapshot := reading.Snapshot(roots)
	for _, name := range Stored {
		answers, err := conn.Query(ctx, "PRAGMA main."+name)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", name, err)
		}
		if value := answers[0][0][0]; value != "0" {
			stored := reading.Root(schema.Other, name)
			stored.Name, stored.Other = "pragma "+name, &schema.OtherDef{Create: []string{value}}
			snapshot[stored.Key()] = stored
		}
	}
	return snapshot, nil
}

// Reader reads one database repeatedly, and rereads only what has changed. The zero value
// is ready to use.
type Reader struct {
	// texts has the statements from which each table was last read.
	texts map[schema.Key]string
	roots map[schema.Key][]*schema.Object
}

// entry is a table or a view, with the statements that make its indexes and triggers.
type entry struct {
	root              *schema.Object
	sql               string
	indexes, triggers [][2]string

	// text changes whenever any of those statements does.
	text string
}

// Roots returns each table and view, followed by its parts. For a table that is as it was at
// the last call, it returns the same slice.
func (r *Reader) Roots(ctx context.Context, conn driver.Querier) (map[schema.Key][]*schema.Object, error) {
	entries, err := list(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	texts, roots := map[schema.Key]string{}, map[schema.Key][]*schema.Object{}
	for _, e := range entries {
		key := e.root.Key()
		switch texts[key] = e.text; {
		case key.Kind == schema.View:
			roots[key] = readView(ctx, conn, e)
		case r.texts[key] == e.text:
			roots[key] = r.roots[key]
		default:
			if roots[key], err = readTable(ctx, conn, e); err != nil {
				return nil, fmt.Errorf("read the catalog: %v: %w", key, err)
			}
		}
	}
	r.texts, r.roots = texts, roots
	return roots, ctx.Err()
}

func list(ctx context.Context, conn driver.Querier) (map[string]*entry, error) {
	answers, err := conn.Query(ctx, `SELECT type, name, tbl_name, sql FROM main.sqlite_master
		WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY type IN ('index', 'trigger')`)
	if err != nil {
		return nil, err
	}
	entries, virtual := map[string]*entry{}, ""
	for _, row := range answers[0] {
		kind, name, table, sql := row[0], row[1], lower(row[2]), row[3]
		e := entries[table]
		switch {
		case kind == "table" || kind == "view":
			e = &entry{root: reading.Root(schema.Kind(kind), name), sql: sql}
			if entries[table] = e; isVirtual(sql) {
				virtual += sql + ";"
			}
		case e == nil:
			continue
		case kind == "index":
			e.indexes = append(e.indexes, [2]string{name, sql})
		default:
			e.triggers = append(e.triggers, [2]string{name, sql})
		}
		e.text += sql + ";"
	}
	if virtual == "" {
		return entries, nil
	}
	// The tables in which a virtual table keeps its data are part of it. SQLite tells those by name alone,
	// so it also lists a user's own table that is given as the content, or has an index or a trigger.
	answers, err = conn.Query(ctx, "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'shadow'")
	if err != nil {
		return nil, err
	}
	mentioned := tokensOf(virtual)
	for _, row := range answers[0] {
		name := lower(row[0])
		isIt := func(token sqltext.Token) bool { return lower(token.Value()) == name }
		if e := entries[name]; e != nil && len(e.indexes)+len(e.triggers) == 0 && !slices.ContainsFunc(mentioned, isIt) {
			delete(entries, name)
		}
	}
	return entries, nil
}

// isVirtual reports whether a statement creates a virtual table. A prefix is enough,
// since SQLite normalizes a statement's first words.
func isVirtual(sql string) bool { return strings.HasPrefix(sql, "CREATE VIRTUAL TABLE ") }

// readView is called each time, since a view's columns can change with those of its tables.
func readView(ctx context.Context, conn driver.Querier, e *entry) []*schema.Object {
	c := tokensOf(e.sql)
	c.SkipPast("view")
	c.Next()
	reading.Bracket(&c)
	c.Accept("as")

	objects := []*schema.Object{e.root}
	// SQLite lets a view remain after its tables are dropped. The view then has no columns.
	answers, err := conn.Query(ctx, "SELECT name FROM "+pragma("table_info", e.root.Local))
	if err == nil {
		for i, row := range answers[0] {
			column := reading.Part(e.root, schema.Column, row[0])
			column.Position, column.Column = float64(i+1), &schema.ColumnDef{}
			objects = append(objects, column)
		}
	}
	e.root.View = &schema.ViewDef{Query: textOf(c, namesOf(objects)...)}
	return append(objects, triggersOf(e, objects)...)
}

func triggersOf(e *entry, objects []*schema.Object) (triggers []*schema.Object) {
	for _, stored := range e.triggers {
		trigger := reading.Part(e.root, schema.Trigger, stored[0])
		trigger.Trigger = &schema.TriggerDef{SQL: textOf(tokensOf(stored[1]), namesOf(objects)...)}
		triggers = append(triggers, trigger)
	}
	return triggers
}

func pragma(name, of string) string {
	return "pragma_" + name + "(" + sqltext.SQLite.QuoteText(of) + ", 'main')"
}
