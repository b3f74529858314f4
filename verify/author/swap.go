package author

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
	"github.com/pawlmigrate/pawl/verify/schema/pgddl"
)

// newSuffix ends the name of a column, index or constraint until it takes the old one's place.
const newSuffix = "_new"

// swap changes the types of columns without rewriting their tables under a lock. One
// migration adds a new column beside each, keeps it in step by a trigger, and leaves it
// to background work to fill and index. The next drops the old column and renames the new.
//
// The server says what that involves: a trial rename gives the definitions of the new
// indexes and constraints, and a trial DROP COLUMN ... CASCADE shows what is in the way.
type swap struct {
	*diffing
	bench        *bench
	base         []step
	from, wanted schema.Snapshot

	// columns are the plain changes of type that it stands for.
	columns []step

	// carried are the indexes and constraints on those, with the new columns in their definitions.
	carried []*schema.Object
}

// swapColumns sets the plan's expansion, and returns the steps that follow it. Where a swap
// is not possible, the plain change of type stays, and says why.
func (d *diffing) swapColumns(
	ctx context.Context, b *bench, p *plan, plain []step, wanted schema.Snapshot,
) ([]step, error) {
	s := &swap{diffing: d, bench: b, base: p.renames, from: p.renamed, wanted: wanted}
	var swapped []int
	obstacles := map[string]string{}
	for i, change := range plain {
		if change.Retype == nil || !change.Retype.Rewrites {
			continue
		} else if obstacle := s.obstacleTo(change); obstacle != "" {
			obstacles[change.After.Name] = obstacle
		} else {
			s.columns, swapped = append(s.columns, change), append(swapped, i)
		}
	}
	steps := plain
	if len(s.columns) > 0 {
		expansion, rest, err := s.write(ctx, plain)
		if lost := b.Lost(ctx); lost != nil {
			return nil, lost
		} else if err == nil {
			p.expansion, steps = expansion, rest
			d.notes = append(d.notes, s.note())
		}
		for _, i := range swapped {
			if err != nil {
				obstacles[plain[i].After.Name] = err.Error()
			}
		}
	}
	for i, change := range steps {
		if change.Retype != nil && obstacles[change.After.Name] != "" {
			steps[i].Blocks = change.Blocks + ". A new column cannot take the old one's place, as " + obstacles[change.After.Name]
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
	isKey := func(o *schema.Object) bool { return o.Constraint.Is(schema.PrimaryKey) }
	if !slices.ContainsFunc(s.from.Parts()[table.Name], isKey) {
		return "the table has no primary key by which to fill one in batches"
	}
	return ""
}

func (s *swap) short(name string) string { return shorten(name, s.sql.Schema) }

// oldName and newName are quoted, and have no table.
func oldName(column step) string { return column.Before.Name[len(column.Before.Parent)+1:] }
func newName(column step) string { return derived(column.Before.Local, newSuffix) }

func (s *swap) table(column step) string { return s.short(column.Before.Parent) }

func (s *swap) note() string {
	names := make([]string, len(s.columns))
	for i, column := range s.columns {
		names[i] = s.short(column.After.Name)
	}
	return fmt.Sprintf("For the new type of %s, one migration fills a new column, and the next swaps it in.\n"+
		"It is then its table's last column, so an INSERT must name its columns.\n"+
		"A prepared statement that returns it fails once on each connection, as after any change of type.", strings.Join(names, " and "))
}

func (s *swap) write(ctx context.Context, plain []step) (expansion, rest []step, err error) {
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
	drops, err := s.drops(ctx, slices.Concat(s.base, expansion, release), released)
	if err != nil {
		return nil, nil, err
	}
	rest = slices.Concat(release, drops, s.renames())
	swapped, err := s.after(ctx, s.bench, s.base, expansion, rest)
	if err != nil {
		return nil, nil, err
	}
	changes, err := pgddl.Plan(swapped, s.wanted, s.sql)
	if err != nil {
		return nil, nil, err
	}
	if len(changes) > 0 {
		rest = append(rest, stepsOf(changes)...)
	}
	rest[0].swaps = true
	return expansion, rest, nil
}

// findCarried renames the columns in a trial of the wanted schema, and sees whose definitions change.
func (s *swap) findCarried(ctx context.Context, plain []step) error {
	var renames []step
	for _, column := range s.columns {
		renames = append(renames, statement("ALTER TABLE %s RENAME %s TO %s", s.table(column), oldName(column), newName(column)))
	}
	renamed, err := s.after(ctx, s.bench, s.base, plain, renames)
	if err != nil {
		return err
	}
	for _, o := range slices.SortedFunc(maps.Values(renamed), inOrderOfBuilding) {
		now, wanted := s.from[o.Key()], s.wanted[o.Key()]
		isOwn := o.Index != nil && !o.Index.OfConstraint && o.Index.PartitionOf == "" || o.Constraint != nil && !o.Constraint.NotValid
		if !isOwn || o.Derived || now == nil || wanted == nil || o.SameDefinition(wanted) || s.from.Relation(o.Parent).Table == nil {
			continue
		}
		if o.Constraint.Is(schema.Exclusion) || o.IsUnique() && o.Constraint != nil && o.Constraint.Deferrable {
			return fmt.Errorf("%v cannot be built in the background", now)
		}
		s.carried = append(s.carried, o)
	}
	return nil
}

// inOrderOfBuilding puts a foreign key after the key that it refers to.
func inOrderOfBuilding(a, b *schema.Object) int {
	rank := func(o *schema.Object) int {
		switch {
		case o.Constraint.Is(schema.PrimaryKey):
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

// syncNames returns the names of a table's trigger and its function. Triggers fire in order
// of name, and this one has to see what the others make of the row.
func (s *swap) syncNames(column step) (trigger, function string) {
	table := s.from.Relation(column.Before.Parent)
	inSchema, _ := strings.CutSuffix(s.table(column), table.Name[strings.LastIndex(table.Name, "."+quotedLike(table))+1:])
	return derived("zz_"+table.Local, "_sync"), inSchema + derived(table.Local, "_sync_new_columns")
}

// quotedLike returns an object's own name as its qualified name has it.
func quotedLike(o *schema.Object) string {
	if quoted := dialect.QuoteName(o.Local); strings.HasSuffix(o.Name, quoted) {
		return quoted
	}
	return o.Local
}

func (s *swap) expand(ctx context.Context, plain []step) ([]step, error) {
	steps, background := s.newTypes(plain), []step(nil)
	for _, columns := range s.tables() {
		table := s.table(columns[0])
		var assignments, fills []string
		for _, column := range columns {
			definition := s.short(column.After.Type)
			if collation := column.After.Column.Collation; collation != "" {
				definition += " COLLATE " + collation
			}
			steps = append(steps, statement("ALTER TABLE %s ADD COLUMN %s %s", table, newName(column), definition).
				explained("This will take the place of %s, in the next migration.", oldName(column)))
			inTrigger, inUpdate := s.conversion(column)
			assignments, fills = append(assignments, inTrigger), append(fills, newName(column)+" = "+inUpdate)
		}
		trigger, function := s.syncNames(columns[0])
		body := "\nBEGIN\n    " + strings.Join(assignments, ";\n    ") + ";\n    RETURN NEW;\nEND\n"
		steps = append(steps,
			statement("CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %s", function, dollarQuoted(body)),
			statement("CREATE TRIGGER %s BEFORE INSERT OR UPDATE ON %s\n    FOR EACH ROW EXECUTE FUNCTION %s()", trigger, table, function).
				explained("Triggers fire in order of name, and this one has to be the last."))
		quiet, err := s.quietTriggers(columns[0].Before.Parent)
		if err != nil {
			return nil, err
		}
		steps = append(steps, quiet...)
		background = append(background, statement("UPDATE %s SET %s", table, strings.Join(fills, ", ")).inBackground())
	}
	for _, column := range s.columns {
		if column.Before.Column.NotNull && column.After.Column.NotNull {
			background = append(background,
				statement("ALTER TABLE %s ALTER COLUMN %s SET NOT NULL", s.table(column), newName(column)).inBackground())
		}
	}
	steps = append(steps, background...)

	// One that also needs a column or a function of the next migration's is built there.
	fits := s.carried[:0:0]
	err := s.bench.trying(ctx, slices.Concat(s.base, steps), func() error {
		for _, o := range s.carried {
			build := s.build(o)
			if s.bench.exec(ctx, "SAVEPOINT build; "+build.SQL) == nil {
				fits, steps = append(fits, o), append(steps, build)
			} else if err := s.bench.exec(ctx, "ROLLBACK TO build"); err != nil {
				return err
			}
		}
		return nil
	})
	s.carried = fits
	return steps, err
}

// newTypes returns the plain steps that create what the new columns' types need.
func (s *swap) newTypes(plain []step) (steps []step) {
	needed := map[string]bool{}
	var need func(keys []schema.Key)
	need = func(keys []schema.Key) {
		for _, key := range keys {
			if o := s.wanted[key]; o != nil && s.from[key] == nil && !needed[key.Name] {
				needed[key.Name] = true
				need(o.Needs)
			}
		}
	}
	for _, column := range s.columns {
		// What only its default needs can wait for the swap.
		need(slices.DeleteFunc(slices.Clone(column.After.Needs), func(key schema.Key) bool {
			return key.Kind == schema.Function || key.Kind == schema.Sequence
		}))
	}
	for _, change := range plain {
		if o := change.After; change.Action == pgddl.Creates && o != nil && (needed[o.Name] || needed[o.Parent]) {
			steps = append(steps, change)
		}
	}
	return steps
}

// conversion returns the trigger's statement for a column, and the expression that the backfill assigns.
func (s *swap) conversion(column step) (inTrigger, inUpdate string) {
	using := column.Retype.Using
	if using == "" {
		return fmt.Sprintf("NEW.%s := NEW.%s", newName(column), oldName(column)), oldName(column)
	} else if strings.HasPrefix(using, oldName(column)+"::") && s.sql.Values[column.After.Name] == "" {
		return fmt.Sprintf("NEW.%s := NEW.%s", newName(column), using), using
	}
	return fmt.Sprintf("NEW.%s := (SELECT %s FROM (SELECT NEW.*) AS new_row)", newName(column), using), using
}

func dollarQuoted(body string) string {
	tag := "$$"
	for i := 1; strings.Contains(body, tag); i++ {
		tag = fmt.Sprintf("$body%d$", i)
	}
	return tag + body + tag
}

// quietTriggers keeps the table's own triggers from taking the backfill for a change to the row, which would
// stamp every row as updated. A trigger for some columns fires only if the UPDATE assigns to one of them.
func (s *swap) quietTriggers(table string) (steps []step, err error) {
	parts := s.from.Parts()
	var columns []string
	for _, o := range parts[table] {
		if o.Column != nil {
			columns = append(columns, quotedLike(o))
		}
	}
	for _, o := range slices.SortedFunc(maps.Values(s.from), inOrderOfBuilding) {
		if o.Trigger == nil || !o.Trigger.Fires() || o.Derived || !s.isWithin(o.Parent, table) {
			continue
		}
		sql := pgddl.Create(o, s.sql)
		tokens := slices.Collect(dialect.Tokens(sql))
		event := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("update") })
		on := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("on") })
		switch {
		case o.Kind == schema.RewriteRule && event == on+1:
			return nil, fmt.Errorf("%v would apply to the backfill", o)
		case o.Kind == schema.RewriteRule || event < 0 || event > on || tokens[event+1].Is("of"):
			continue
		case slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Is("referencing") }) || o.Trigger.Firing != "":
			return nil, fmt.Errorf("%v would fire for the backfill", o)
		}
		end := tokens[event].Offset + len("update")
		steps = append(steps,
			statement("DROP TRIGGER %s ON %s", quotedLike(o), s.short(o.Parent)).
				explained("Until the swap this trigger names the old columns, so that the backfill does not fire it."),
			statement("%s OF %s%s", sql[:end], strings.Join(columns, ", "), sql[end:]))
	}
	return steps, nil
}

// isWithin reports whether a relation is the table, or a partition of it at any depth.
func (s *swap) isWithin(relation, table string) bool {
	o := s.from.Relation(relation)
	return relation == table || o != nil && len(o.Inherits()) > 0 && s.isWithin(o.Inherits()[0], table)
}

// build returns the statement that makes an index or a constraint's twin on the new columns.
func (s *swap) build(o *schema.Object) step {
	table, name := s.short(o.Parent), derived(o.Local, newSuffix)
	switch {
	case o.Constraint.Is(schema.PrimaryKey):
		// A table has one primary key, so this waits as an index.
		return statement("CREATE UNIQUE INDEX %s ON %s %s", name, table,
			strings.TrimPrefix(o.Constraint.Clause, "PRIMARY KEY ")).inBackground()
	case o.Constraint != nil:
		return statement("%s", strings.Replace(pgddl.Create(o, s.sql),
			" CONSTRAINT "+quotedLike(o)+" ", " CONSTRAINT "+name+" ", 1)).inBackground()
	}
	return statement("%s", strings.Replace(pgddl.Create(o, s.sql), " INDEX "+quotedLike(o)+" ", " INDEX "+name+" ", 1)).inBackground()
}

// release drops the triggers, and hands each old column's sequence to the new one.
func (s *swap) release() (steps []step) {
	for _, columns := range s.tables() {
		trigger, function := s.syncNames(columns[0])
		steps = append(steps, statement("DROP TRIGGER %s ON %s", trigger, s.table(columns[0])), statement("DROP FUNCTION %s()", function))
	}
	for _, column := range s.columns {
		for _, o := range slices.SortedFunc(maps.Values(s.from), inOrderOfBuilding) {
			if o.Sequence != nil && o.Sequence.OwnedBy == column.Before.Name {
				steps = append(steps, s.handOver(o, column)...)
			}
		}
	}
	return steps
}

func (s *swap) handOver(sequence *schema.Object, column step) []step {
	name := s.short(sequence.Name)
	if !sequence.Sequence.Identity {
		return []step{statement("ALTER SEQUENCE %s OWNED BY %s.%s", name, s.table(column), newName(column))}
	}
	// An identity's sequence cannot change hands, so the new column gets one that goes on from the same number.
	old := derived(sequence.Local, "_old")
	options := fmt.Sprintf("SEQUENCE NAME %s", name)
	if def := sequence.Sequence; def.Start != 1 || def.Increment != 1 || def.Min != 1 {
		options += fmt.Sprintf(" START %d INCREMENT %d MINVALUE %d", def.Start, def.Increment, def.Min)
	}
	return []step{
		statement("ALTER SEQUENCE %s RENAME TO %s", name, old),
		statement("ALTER TABLE %s ALTER COLUMN %s ADD GENERATED %s AS IDENTITY (%s)",
			s.table(column), newName(column), column.Before.Column.Generation, options),
		statement("SELECT setval(%s, last_value, is_called) FROM %s", quoteValue(name), strings.TrimSuffix(name, quotedLike(sequence))+old),
	}
}

// drops returns the statements that drop the old columns and, by name, what depends on them.
func (s *swap) drops(ctx context.Context, earlier []step, before schema.Snapshot) ([]step, error) {
	var cascades []step
	for _, column := range s.columns {
		cascades = append(cascades, statement("ALTER TABLE %s DROP COLUMN %s CASCADE", s.table(column), oldName(column)))
	}
	after, err := s.after(ctx, s.bench, earlier, cascades)
	if err != nil {
		return nil, err
	}
	changes, err := pgddl.Plan(before, after, s.sql)
	if err != nil {
		return nil, err
	}
	steps := stepsOf(changes)
	for i, change := range steps {
		steps[i].Background, steps[i].NewTransaction, steps[i].Loses = false, false, ""
		j := slices.IndexFunc(s.columns, func(column step) bool { return change.Before != nil && column.Before.Name == change.Before.Name })
		if j >= 0 {
			steps[i].Loses = s.columns[j].Loses
		} else if change.Loses != "" {
			return nil, errors.New("that would lose " + change.Loses)
		}
	}
	return steps, nil
}

// renames gives the new columns, indexes and constraints the old ones' names.
func (s *swap) renames() (steps []step) {
	for _, column := range s.columns {
		steps = append(steps, statement("ALTER TABLE %s RENAME COLUMN %s TO %s", s.table(column), newName(column), oldName(column)))
	}
	for _, o := range s.carried {
		table, name, twin := s.short(o.Parent), quotedLike(o), derived(o.Local, newSuffix)
		switch {
		case o.Constraint.Is(schema.PrimaryKey):
			steps = append(steps, statement("ALTER TABLE %s ADD CONSTRAINT %s PRIMARY KEY USING INDEX %s", table, name, twin))
		case o.Constraint != nil:
			steps = append(steps, statement("ALTER TABLE %s RENAME CONSTRAINT %s TO %s", table, twin, name))
		default:
			steps = append(steps, statement("ALTER INDEX %s RENAME TO %s", strings.TrimSuffix(s.short(o.Name), name)+twin, name))
		}
	}
	return steps
}
