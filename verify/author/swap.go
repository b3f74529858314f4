package author

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// swap changes the types of columns without rewriting their tables under a lock. One
// migration adds a new column beside each old one, keeps it in step by a trigger, and
// leaves the filling and indexing to background work. The next migration drops the old
// column and renames the new one.
//
// The details come from the server: a trial rename gives the definitions of the new
// indexes and constraints, and a trial DROP COLUMN ... CASCADE shows what depends on the
// old column.
type swap struct {
	*diffing
	bench        *bench
	base         []step
	from, wanted schema.Snapshot

	// columns are the plain changes of type that the swap replaces.
	columns []step

	// carried are the indexes and constraints on those columns, with the new columns in
	// their definitions.
	carried []*schema.Object

	// suffix ends the name of a new column, index or constraint until it takes the old one's place.
	suffix string
}

// swapColumns sets the plan's expansion, and returns the steps that follow it. Where a
// swap is not possible, it keeps the plain change of type, with a comment that says why.
func (d *diffing) swapColumns(
	ctx context.Context, b *bench, p *plan, plain []step, wanted schema.Snapshot,
) ([]step, error) {
	s := &swap{diffing: d, bench: b, base: slices.Concat(p.renames, p.labels), from: p.renamed, wanted: wanted}
	obstacles := map[string]string{}
	for _, change := range plain {
		if change.Retype == nil || !change.Retype.Rewrites {
			continue
		} else if obstacle := s.obstacleTo(change); obstacle != "" {
			obstacles[change.After.Name] = obstacle
		} else {
			s.columns = append(s.columns, change)
		}
	}
	steps := plain
	if len(s.columns) > 0 {
		expansion, rest, err := s.write(ctx, plain)
		if lost := b.Lost(ctx); lost != nil {
			return nil, lost
		} else if err == nil {
			p.expansion, steps = expansion, rest
			p.expansion[0].NewTransaction = len(p.labels) > 0 // The conversion may yield one of them.
			d.notes = append(d.notes, s.note())
		} else {
			for _, column := range s.columns {
				obstacles[column.After.Name] = err.Error()
			}
		}
	}
	for i, change := range steps {
		if change.Retype != nil && obstacles[change.After.Name] != "" {
			steps[i].Blocks = change.Blocks + ". No new column can take its place, as " + obstacles[change.After.Name]
		}
	}
	return steps, nil
}

func (s *swap) obstacleTo(change step) string {
	table := s.from.Relation(change.Before.Parent)
	switch {
	case s.Policy.broker != nil:
		return "a run of mapbroker is one transaction"
	case table == nil || table.Table == nil || table.Table.Server != "":
		return "this is not an ordinary table"
	case change.Before.Column.IsGenerated() || change.After.Column.IsGenerated():
		return "the column is generated"
	case table.Table.ForceRowSecurity:
		return "forced row security could hide rows from the backfill"
	case change.NeedsValue:
		return "every write would fail meanwhile"
	case s.wanted[schema.Key{Kind: schema.Domain, Name: change.After.Type}] != nil:
		return "adding a column of a domain rewrites the table too"
	case change.Before.Type == change.After.Type:
		return "the type itself is replaced"
	case change.Before.Derived || len(table.Inherits()) > 0:
		return "the table inherits from another"
	}
	for _, o := range s.from {
		if o.Table != nil && o.Table.Bound == "" && slices.Contains(o.Inherits(), table.Name) {
			return "other tables inherit from this one"
		}
	}
	if !slices.ContainsFunc(s.from.Parts()[table.Name], isPrimaryKey) {
		return "the table has no primary key by which to fill one in batches"
	}
	return ""
}

func isPrimaryKey(o *schema.Object) bool { return o.Constraint.Is(schema.PrimaryKey) }

func (s *swap) short(name string) string { return shorten(name, s.sql.Schema) }

func oldName(column step) string { return quotedLike(column.Before) }

func (s *swap) newName(column step) string { return derived(column.Before.Local, s.suffix) }

// chooseSuffix picks a suffix that gives no name which is already in use.
func (s *swap) chooseSuffix() {
	taken := func(snapshot schema.Snapshot) bool {
		names := map[[2]string]bool{}
		for _, o := range snapshot {
			names[[2]string{o.Parent, o.Local}] = true
		}
		for name := range names {
			isSwapped := func(column step) bool { return column.Before.Parent == name[0] }
			if names[[2]string{name[0], name[1] + s.suffix}] && slices.ContainsFunc(s.columns, isSwapped) {
				return true
			}
		}
		return false
	}
	s.suffix = "_new"
	for n := 2; taken(s.from) || taken(s.wanted); n++ {
		s.suffix = fmt.Sprint("_new", n)
	}
}

func (s *swap) table(column step) string { return s.short(column.Before.Parent) }

func (s *swap) note() string {
	names := make([]string, len(s.columns))
	for i, column := range s.columns {
		names[i] = s.short(column.After.Name)
	}
	return fmt.Sprintf("For the new type of %s, one migration fills a new column, and the next swaps it in.\n"+
		"It is then its table's last column, so an INSERT must name its columns.\n"+
		"A prepared statement that returns it fails once on each connection, as after any change of type.\n"+
		"To avoid that, first release queries that cast the column to its new type.",
		strings.Join(names, " and "))
}

func (s *swap) write(ctx context.Context, plain []step) (expansion, rest []step, err error) {
	s.chooseSuffix()
	if err := s.findCarried(ctx, plain); err != nil {
		return nil, nil, err
	}
	if expansion, err = s.expand(ctx, plain); err != nil {
		return nil, nil, err
	}
	release := s.release()
	released, err := s.after(ctx, s.bench, s.base, expansion, release)
	if err != nil {
		return nil, nil, err
	}
	drops, left, err := s.drops(ctx, slices.Concat(s.base, expansion, release), released)
	if err != nil {
		return nil, nil, err
	}
	rest = slices.Concat(release, drops, s.renames(left))
	swapped, err := s.after(ctx, s.bench, s.base, expansion, rest)
	if err != nil {
		return nil, nil, err
	}
	// A value that has converted a column must not be applied to the result.
	options := s.sql
	options.Values = maps.Clone(options.Values)
	for _, column := range s.columns {
		if column.Retype.Using == options.Values[column.After.Name] {
			delete(options.Values, column.After.Name)
		}
	}
	changes, err := pgddl.Plan(swapped, s.wanted, options)
	if err != nil {
		return nil, nil, err
	}
	for _, change := range s.withCasts(ctx, s.bench, changes) {
		if change.Action == pgddl.Creates && change.After != nil && change.After.Kind == schema.MaterializedView {
			change.Blocks = "fills " + s.short(change.After.Name) + " again"
		}
		rest = append(rest, change)
	}
	rest[0].swaps = true
	return expansion, rest, nil
}

// findCarried finds the indexes and constraints on the columns. It renames the columns in
// a trial of the wanted schema, and sees which definitions change.
func (s *swap) findCarried(ctx context.Context, plain []step) error {
	var renames []step
	for _, column := range s.columns {
		renames = append(renames,
			statement("ALTER TABLE %s RENAME %s TO %s", s.table(column), oldName(column), s.newName(column)))
	}
	renamed, err := s.after(ctx, s.bench, s.base, plain, renames)
	if err != nil {
		return err
	}
	for _, o := range slices.SortedFunc(maps.Values(renamed), inOrderOfBuilding) {
		table, wanted := s.from[schema.Key{Kind: schema.Table, Name: o.Parent}], s.wanted[o.Key()]
		isOwn := o.Index != nil && !o.Index.OfConstraint && o.Index.PartitionOf == "" ||
			o.Constraint != nil && !o.Constraint.NotValid
		if !isOwn || o.Derived || table == nil || wanted == nil || o.SameDefinition(wanted) {
			continue
		}
		if o.Constraint.Is(schema.Exclusion) || o.IsUnique() && o.Constraint != nil && o.Constraint.Deferrable {
			return fmt.Errorf("%v cannot be built in the background", wanted)
		}
		s.carried = append(s.carried, o)
	}
	return nil
}

// inOrderOfBuilding puts a foreign key after the key that it refers to.
func inOrderOfBuilding(a, b *schema.Object) int {
	rank := func(o *schema.Object) int {
		switch {
		case isPrimaryKey(o):
			return 0
		case o.Constraint.Is(schema.ForeignKey):
			return 2
		}
		return 1
	}
	return cmp.Or(rank(a)-rank(b), strings.Compare(a.Name, b.Name))
}

// tables groups the columns by their table.
func (s *swap) tables() (groups [][]step) {
	for _, column := range s.columns {
		i := slices.IndexFunc(groups, func(group []step) bool { return group[0].Before.Parent == column.Before.Parent })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], column)
	}
	return groups
}
