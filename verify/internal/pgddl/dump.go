package pgddl

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// Dump writes the SQL that builds a schema in a new database. Equal snapshots give equal
// bytes. Like pg_dump, it leaves out an index whose build has failed.
func Dump(w io.Writer, snapshot schema.Snapshot, options Options) error {
	changes, err := build(snapshot, options, false)
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, Script(changes))
	return err
}

// Build returns the statements of [Dump] in two parts, between which rows can be loaded into the
// seeded tables. The second has their foreign keys and indexes, and the triggers and materialized views.
func Build(snapshot schema.Snapshot, options Options, seeded ...string) (beforeRows, afterwards []Change, _ error) {
	changes, err := build(snapshot, options, true, seeded...)
	split := slices.IndexFunc(changes, func(c Change) bool { return c.round >= afterRows })
	if split < 0 {
		split = len(changes)
	}
	return changes[:split:split], changes[split:], err
}

// afterRows is the first round that runs after the rows are loaded.
const afterRows = 2

func (p *planner) comesAfterRows(o *schema.Object) bool {
	if o.Constraint != nil && o.Constraint.NotValid {
		return true
	} else if o.Index != nil || o.Constraint.Is(schema.ForeignKey) {
		// A foreign key costs less within CREATE TABLE, where the server has no rows to check.
		table := p.to.parents[o]
		return slices.Contains(p.seeded, table.Name) || isPartition(table) || isPartitioned(table)
	}
	return o.Trigger != nil || o.EventTrigger != nil || o.Kind == schema.MaterializedView
}

func build(snapshot schema.Snapshot, options Options, leavesRoomForRows bool, seeded ...string) ([]Change, error) {
	wanted := maps.Clone(snapshot)
	maps.DeleteFunc(wanted, func(_ schema.Key, o *schema.Object) bool {
		return o.Index != nil && o.Index.Invalid && !isPartitioned(snapshot.Relation(o.Parent))
	})
	// A function's body may name an object that does not exist, or rely on another search path.
	options.UncheckedBodies = true
	p := newPlanner(newDatabase(snapshot), wanted, options)
	p.leavesRoomForRows, p.seeded = leavesRoomForRows, seeded
	changes, err := p.plan()
	if errors.Is(err, errNeedsTwo) {
		// There is no change to split.
		return nil, errors.New(strings.ReplaceAll(err.Error(), errNeedsTwo.Error(),
			"change the schema so that one of them does not depend on the others"))
	} else if err != nil {
		return nil, err
	}
	finished := p.finish(changes)
	if i := slices.IndexFunc(finished, func(c Change) bool { return c.Action == Sets }); i > 0 {
		setting := finished[i]
		finished = slices.Insert(slices.Delete(finished, i, i+1), 0, setting)
	}
	return finished, nil
}

// newDatabase returns the part of a schema that is there before any statement has run.
func newDatabase(snapshot schema.Snapshot) schema.Snapshot {
	initial := schema.Snapshot{}
	for key, o := range snapshot {
		if o.Namespace == nil || len(o.Namespace.Initial) == 0 {
			continue
		}
		initial[key] = &schema.Object{
			Kind: o.Kind, Name: o.Name, Schema: o.Schema, Local: o.Local,
			Namespace: &schema.NamespaceDef{Initial: o.Namespace.Initial},
		}
		grant := &schema.Object{
			Kind: schema.Grant, Name: o.Name + " to PUBLIC", Parent: o.Name, Schema: o.Schema, Local: "PUBLIC",
			Grant: &schema.GrantDef{Privileges: o.Namespace.Initial},
		}
		initial[grant.Key()] = grant
	}
	return initial
}

// Script joins statements into the text of a file. It puts an empty line round each
// statement of several lines, and between statements about different tables or functions.
func Script(changes []Change) string {
	var text strings.Builder
	for i, c := range changes {
		if i > 0 && (strings.Contains(c.SQL+changes[i-1].SQL, "\n") || subject(c) != subject(changes[i-1])) {
			text.WriteString("\n")
		}
		text.WriteString(c.SQL + ";\n")
	}
	return text.String()
}

func subject(c Change) string {
	o := cmp.Or(c.After, c.Before)
	switch {
	case o == nil:
		return ""
	case o.Parent != "":
		return o.Parent
	case o.Table != nil, o.View != nil, o.Function != nil:
		return o.Name
	}
	return string(o.Kind)
}
