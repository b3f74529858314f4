// Package pgddl writes SQL for PostgreSQL from schema models: the statements that build a
// schema, and those that turn one schema into another. Its functions never contact a
// database. They need snapshots from package pgcatalog, since those hold the objects'
// dependencies.
package pgddl

import (
	"errors"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// Options adjust the SQL. The zero value is usable.
type Options struct {
	// Schema names a schema whose objects are written unqualified, so that the SQL works in
	// whichever schema comes first on the search path. If it is empty, all names are
	// qualified.
	Schema string

	// Owners makes the functions compare and write the owners of objects. Set it when both
	// snapshots were built by the same role.
	Owners bool

	// Values maps the name of a column, as in public.jobs.state, to an expression:
	// the value that existing rows get in a column that becomes required, or the
	// USING of a change of type.
	Values map[string]string

	// Readings holds what the server says about each value, by the name of its column. To get them,
	// make a plan without any, and ask about each [Use] in it.
	Readings map[string]Reading

	// RebuildEnums replaces an enum that gains a value. That rewrites the tables that
	// use it, but lets the same transaction use the value.
	RebuildEnums bool

	// UncheckedBodies turns off the server's check of all function bodies. Without it, the
	// check is turned off only where a function must be created before an object that it
	// names.
	UncheckedBodies bool
}

// Action is what a statement does to its object.
type Action string

// Fills is for a statement that writes rows or moves a sequence, and Sets for one
// that changes a setting of the session.
const (
	Creates Action = "create"
	Alters  Action = "alter"
	Renames Action = "rename"
	Drops   Action = "drop"
	Fills   Action = "fill"
	Sets    Action = "set"
)

// Change is one statement, with what a caller needs to know about it.
type Change struct {
	// SQL has no semicolon at its end.
	SQL    string
	Action Action

	// Before and After are the object that the statement is about, in the old and the new
	// schema. Before is nil if the object is new or recreated, and After is nil if it is
	// dropped.
	Before, After *schema.Object

	// Background is set if the statement may be marked -- pawl:background.
	Background bool

	// NewTransaction is set if the earlier statements must finish and commit before this one
	// runs. That is so if it follows background work, or if a statement from here on uses a
	// new enum value.
	NewTransaction bool

	// Loses says what data the statement destroys, if any.
	Loses string

	// Blocks is set if the statement goes through every row of an existing table while it
	// holds a lock that stops the application. It says what the statement does to the rows.
	Blocks string

	// Outdates lists the tables that are partitioned by a function which the statement changes.
	// The server does not move their rows.
	Outdates []*schema.Object

	// ComputesWith lists the code that has to be in place before the statement runs, if some of that
	// changes. Recomputes is set if the statement helps to replace what the old code computed.
	ComputesWith []schema.Key
	Recomputes   bool

	// NeedsValue is set for a new required column that has no default and no entry
	// in [Options].Values. The statement fails if the table has rows.
	NeedsValue bool

	// Retype is set if the statement changes the type of a column.
	Retype *Retype

	// Uses lists the values from [Options].Values that the statement computes.
	Uses []Use

	round int
}

// Retype describes the change of a column's type.
type Retype struct {
	// Using is the expression that converts the old value. It is empty if an assignment is enough.
	Using string

	// Rewrites is set if the server rewrites the whole table.
	Rewrites bool
}

// Plan returns the statements that turn one schema into another, in an order in which
// they can run. It ignores the order of a table's columns.
//
// A table or column whose name has changed is dropped and recreated: see [Rename]. An
// index, a constraint or a column's sequence that differs only in name is renamed.
func Plan(from, to schema.Snapshot, options Options) ([]Change, error) {
	p := newPlanner(from, to, options)
	changes, err := p.plan()
	if err != nil {
		return nil, err
	}
	return p.finish(changes), nil
}

// Unmet lists how a schema differs from the wanted one, apart from the order of a
// table's columns. After the statements of a [Plan] have run, it should be empty.
func Unmet(got, wanted schema.Snapshot, options Options) []schema.Difference {
	differences := slices.DeleteFunc(schema.Diff(got, wanted), func(d schema.Difference) bool {
		return d.LeftOrder != nil && d.Left.Kind == schema.Table
	})
	// ties describes what a definition does not show.
	ties := func(o *schema.Object) string {
		switch {
		case o.Index != nil && !o.Index.OfConstraint:
			return with("PARTITION OF", o.Index.PartitionOf)
		case hasIndex(o):
			var copies []string
			for _, c := range o.Constraint.Copies {
				copies = append(copies, c.Name)
			}
			return bracketed("PARTITIONS", copies...)
		}
		return when(options.Owners && o.Owner != "", "OWNER "+o.Owner)
	}
	var more []schema.Difference
	for key, object := range wanted {
		if other := got[key]; other != nil && ties(other) != ties(object) {
			left, right := *other, *object
			left.Extra, right.Extra = ties(other), ties(object)
			more = append(more, schema.Difference{Left: &left, Right: &right})
		}
	}
	slices.SortFunc(more, func(a, b schema.Difference) int { return strings.Compare(a.Left.String(), b.Left.String()) })
	return append(differences, more...)
}

// Create returns the statement that makes one index, constraint, trigger, rewrite
// rule, row policy, statistics object, view or function. For others it returns "".
func Create(object *schema.Object, options Options) string {
	names := localNames{schema: options.Schema, known: map[string]bool{}}
	names.addQualified(object.Name)
	names.addQualified(object.Parent)
	for _, key := range object.Needs {
		names.addQualified(key.Name)
	}
	return names.shorten(createSQL(object))
}

// planner turns the difference between two schemas into steps, and orders them.
type planner struct {
	Options
	graph
	from, to *side
	names    localNames

	// fates has the objects of the old schema that have to make way.
	fates map[schema.Key]fate

	// retyped has the columns whose type changes, or is replaced by one of the same
	// name. undefaulted has the columns and domains whose default has to go first.
	retyped, undefaulted map[schema.Key]bool

	// outdated maps each object that keeps the results of a changed function to all the code that it uses.
	outdated map[*schema.Object][]*schema.Object

	// spareNames are those given to objects that are set aside, by their keys.
	spareNames map[schema.Key]string
	spareTaken map[[2]string]bool

	// detached has the names of the tables that the opening takes from their parents.
	detached map[string]bool

	// standalone remembers what [planner.joins] has found.
	standalone map[*schema.Object]bool

	// leavesRoomForRows is set for [Build]. seeded has the names of the tables that then get rows.
	leavesRoomForRows bool
	seeded            []string

	errs []error
}

func newPlanner(from, to schema.Snapshot, options Options) *planner {
	return &planner{
		Options: options, from: newSide(from), to: newSide(to), names: newLocalNames(options.Schema, from, to),
		graph: graph{steps: map[stepID]*step{}}, fates: map[schema.Key]fate{},
		detached: map[string]bool{}, outdated: map[*schema.Object][]*schema.Object{},
		retyped: map[schema.Key]bool{}, undefaulted: map[schema.Key]bool{},
		spareNames: map[schema.Key]string{}, spareTaken: map[[2]string]bool{}, standalone: map[*schema.Object]bool{},
	}
}

// plan schedules steps in the order in which a person would write them. Each step also
// names the steps that it must follow, and those are then moved ahead of it.
func (p *planner) plan() ([]*Change, error) {
	opening := p.open()
	p.decideFates()
	p.inheritValues()
	p.refuseUnsteadyValues()

	for _, old := range slices.Backward(p.from.objects) {
		p.makeWay(old)
	}
	for _, object := range p.to.objects {
		p.make(object)
	}
	for _, old := range slices.Backward(p.from.objects) {
		if p.goes(old) && !p.goesFirst(old) {
			p.drop(old)
		}
	}
	p.recompute()
	p.orderDrops()
	p.changeDefaultPrivileges()

	ordered, err := p.order(!p.leavesRoomForRows)
	if err := errors.Join(append(p.errs, err)...); err != nil {
		return nil, err
	}
	p.reattachAtOnce(ordered)
	values, changes := p.addEnumValues(), slices.Concat(opening, ordered)
	for _, value := range values {
		if slices.ContainsFunc(changes, func(c *Change) bool { return mayUse(c, value.After) }) {
			changes[0].NewTransaction = true
		}
	}
	return append(values, changes...), nil
}

// mayUse reports whether a statement names an enum value, converts rows that may hold it, or computes a
// value, which can arrive at one without naming it.
func mayUse(c *Change, value *schema.Object) bool {
	return slices.ContainsFunc(c.Uses, Use.IsComputed) || strings.Contains(c.SQL, literal(value.Local)) ||
		strings.Contains(c.SQL, "'{") && strings.Contains(c.SQL, value.Local) ||
		(c.Retype != nil || c.Action == Fills) && strings.Contains(c.SQL, value.Parent)
}

const uncheckedBodies = "SET check_function_bodies = off"

// finish shortens names, marks where each new transaction starts, and adds to each
// transaction the setting that its functions need.
func (p *planner) finish(changes []*Change) []Change {
	var finished []Change
	unchecked := false
	for i, c := range changes {
		c.SQL = p.names.shorten(c.SQL)
		c.NewTransaction = c.NewTransaction || i > 0 && changes[i-1].Background && !c.Background
		unchecked = unchecked && !c.NewTransaction
		if !unchecked && p.needsUncheckedBody(c) {
			finished = append(finished, Change{SQL: uncheckedBodies, Action: Sets, NewTransaction: c.NewTransaction})
			unchecked, c.NewTransaction = true, false
		}
		finished = append(finished, *c)
	}
	return finished
}

func (p *planner) needsUncheckedBody(c *Change) bool {
	if c.After == nil || c.After.Function == nil || !hasTextBody(c.After) {
		return false
	}
	s := p.step(made, c.After)
	return slices.Contains(s.changes, c) && (p.UncheckedBodies || s.isPremature() && isCheckedDeeply(c.After))
}
