package author

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// release drops the triggers, and hands each old column's sequence to the new one.
func (s *swap) release() (steps []step) {
	for _, columns := range s.tables() {
		trigger, function := s.syncNames(columns[0])
		steps = append(steps, statement("DROP TRIGGER %s ON %s", trigger, s.table(columns[0])),
			statement("DROP FUNCTION %s()", function))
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
		return []step{statement("ALTER SEQUENCE %s OWNED BY %s.%s", name, s.table(column), s.newName(column))}
	}
	// An identity's sequence cannot move to another column, so the new column gets its own,
	// which continues from the same number.
	old := derived(sequence.Local, "_old")
	options := fmt.Sprintf("SEQUENCE NAME %s", name)
	if def := sequence.Sequence; def.Start != 1 || def.Increment != 1 || def.Min != 1 {
		options += fmt.Sprintf(" START %d INCREMENT %d MINVALUE %d", def.Start, def.Increment, def.Min)
	}
	return []step{
		statement("ALTER SEQUENCE %s RENAME TO %s", name, old),
		statement("ALTER TABLE %s ALTER COLUMN %s ADD GENERATED %s AS IDENTITY (%s)",
			s.table(column), s.newName(column), column.Before.Column.Generation, options),
		statement("SELECT setval(%s, last_value, is_called) FROM %s",
			quoteValue(name), strings.TrimSuffix(name, quotedLike(sequence))+old),
	}
}

// drops returns the statements that drop the old columns and, by name, what depends on them. It also
// returns the schema that they leave.
func (s *swap) drops(ctx context.Context, earlier []step, before schema.Snapshot) ([]step, schema.Snapshot, error) {
	var cascades []step
	for _, column := range s.columns {
		cascades = append(cascades, statement("ALTER TABLE %s DROP COLUMN %s CASCADE", s.table(column), oldName(column)))
	}
	after, err := s.after(ctx, s.bench, earlier, cascades)
	if err != nil {
		return nil, nil, err
	}
	changes, err := pgddl.Plan(before, after, s.sql)
	if err != nil {
		return nil, nil, err
	}
	steps := stepsOf(changes)
	for i, change := range steps {
		steps[i].Background, steps[i].NewTransaction, steps[i].Loses = false, false, ""
		j := slices.IndexFunc(s.columns, func(column step) bool { return column.key() == change.key() })
		if j >= 0 {
			steps[i].Loses = s.columns[j].Loses
		} else if change.Loses != "" {
			return nil, nil, errors.New("that would lose " + change.Loses)
		}
	}
	return steps, after, nil
}

// renames gives the new columns, indexes and constraints the names of the old ones,
// wherever the drops have freed those names.
func (s *swap) renames(left schema.Snapshot) (steps []step) {
	for _, column := range s.columns {
		steps = append(steps,
			statement("ALTER TABLE %s RENAME COLUMN %s TO %s", s.table(column), s.newName(column), oldName(column)))
		for _, o := range left {
			// This keeps the column a serial one, so that its numbering continues whatever it is
			// changed to next.
			if o.Sequence != nil && column.Before.Column.Default == "nextval("+quoteValue(o.Name)+"::regclass)" {
				steps = append(steps, statement("ALTER TABLE %s ALTER COLUMN %s SET DEFAULT nextval(%s)",
					s.table(column), oldName(column), quoteValue(s.short(o.Name))))
			}
		}
	}
	parts := left.Parts()
	for _, o := range s.carried {
		table, name, twin := s.short(o.Parent), quotedLike(o), derived(o.Local, s.suffix)
		switch {
		case left[o.Key()] != nil || isPrimaryKey(o) && slices.ContainsFunc(parts[o.Parent], isPrimaryKey):
		case isPrimaryKey(o):
			steps = append(steps, statement("ALTER TABLE %s ADD CONSTRAINT %s PRIMARY KEY USING INDEX %s", table, name, twin))
		case o.Constraint != nil:
			steps = append(steps, statement("ALTER TABLE %s RENAME CONSTRAINT %s TO %s", table, twin, name))
		default:
			steps = append(steps, statement("ALTER INDEX %s RENAME TO %s", strings.TrimSuffix(s.short(o.Name), name)+twin, name))
		}
	}
	return steps
}
