package author

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// built is the state of a scratch database after a directory has run on it.
type built struct {
	home           string
	before, schema schema.Snapshot
	contents       contents

	// outside describes what the directory did to the server, to the database itself and to large objects.
	outside []string

	extras pgcatalog.Extras

	// days are the dates that yesterday, today and tomorrow may have had during the run, in any time zone.
	days []string

	// leftOut are the statements that a scratch database does not run.
	leftOut []sqltext.Statement
}

// generated returns a column if it is computed from others, or else nil.
func (b built) generated(table, column string) *schema.Object {
	if o := b.schema[schema.Key{Kind: schema.Column, Name: table + "." + column}]; o != nil && o.Column.IsGenerated() {
		return o
	}
	return nil
}

const listDays = `SELECT array_agg(to_char(now() AT TIME ZONE 'UTC' + n * interval '1 day', 'YYYY-MM-DD'))
FROM generate_series(-2, 2) n`

// build runs a directory up to the last squashed version.
func (s *squashing) build(ctx context.Context, directory files, at place) (result built, err error) {
	err = s.useBenchIn(ctx, at.locale, func(b *bench) error {
		outsideBefore, err := s.readOutside(ctx, b.Conn())
		if err != nil {
			return err
		}
		if err := b.makeHome(ctx); err != nil {
			return err
		}
		if s.standIns == nil {
			if s.standIns, err = readStandIns(ctx, b.Conn()); err != nil {
				return err
			}
			if s.differences, err = readDifferences(ctx, b.Conn()); err != nil {
				return err
			}
		}
		if err := b.exec(ctx, at.first); err != nil {
			return err
		}
		if result.before, err = b.Snapshot(ctx); err != nil {
			return err
		}
		b.LeftOut = nil
		migrator, err := b.policy.Open(b.Driver(), directory.source())
		if err != nil {
			return err
		}
		// Later migrations in Go have no file to leave out.
		if stepper, ok := migrator.(stepper); ok {
			_, err = stepper.MigrateTo(ctx, s.Through)
		} else {
			_, err = migrator.Migrate(ctx)
		}
		if err != nil {
			return scratch.WithoutOutcome(err)
		}
		if result.schema, err = b.Snapshot(ctx); err != nil {
			return err
		}
		result.home, result.leftOut = b.home, b.LeftOut
		result.contents, err = readContents(ctx, b.Conn(), func(name string) bool {
			return result.schema.Relation(name) != nil || result.schema[schema.Key{Kind: schema.Sequence, Name: name}] != nil
		})
		if err != nil {
			return err
		}
		if result.extras, err = b.Extras(ctx, b.home); err != nil {
			return err
		}
		if err = b.Conn().QueryRow(ctx, listDays).Scan(&result.days); err != nil {
			return err
		}
		outside, err := s.readOutside(ctx, b.Conn())
		for _, fact := range without(outside, outsideBefore) {
			result.outside = append(result.outside, fact.About)
		}
		return err
	})
	return result, err
}

func without[T comparable](list, others []T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return slices.Contains(others, item) })
}

// writeProved writes the file again if it lacks extras, which only running it can show.
func (s *squashing) writeProved(ctx context.Context, original built, extras []step) (files, error) {
	squashed, err := s.write(original, extras)
	if err != nil {
		return nil, err
	}
	result, err := s.build(ctx, squashed, place{})
	if err != nil {
		return nil, fmt.Errorf("%w: the squashed file fails: %w%s", ErrNotProved, err, prologueAdvice(original, result))
	}
	var more []step
	for _, e := range original.extras.Beyond(result.extras) {
		if e.SQL != "" {
			more = append(more, statement("%s", e.SQL))
		}
	}
	if extras == nil && more != nil {
		return s.writeProved(ctx, original, more)
	}
	return squashed, s.prove(result, original)
}

func (s *squashing) prove(result, original built) error {
	if differences := exactDifferences(result.schema, original.schema); len(differences) > 0 {
		return notProved("the squashed file", "the history", differences)
	}
	excused := func(table, column string) bool {
		if generated := original.generated(table, column); generated != nil {
			isRecomputed := func(key schema.Key) bool { return s.recomputed[key.Name] }
			return matches(s.Freeze, table, column) || slices.ContainsFunc(generated.Needs, isRecomputed)
		}
		view := original.schema[schema.Key{Kind: schema.MaterializedView, Name: table}]
		return s.recomputed[table+"."+column] || view != nil && matches(s.Freeze, table, column)
	}
	if names := result.contents.differences(original.contents, excused); len(names) > 0 {
		return fmt.Errorf("%w: the squashed file leaves other rows than the history in %s: "+
			"if that is a materialized view or a generated column which the history leaves stale, "+
			"--freeze lets it be filled afresh",
			ErrNotProved, strings.Join(names, ", "))
	}
	lost := without(original.outside, result.outside)
	for _, e := range original.extras.Beyond(result.extras) {
		lost = append(lost, e.About)
	}
	for _, statement := range original.leftOut {
		same := func(other sqltext.Statement) bool {
			return dialect.Checksum(other.SQL) == dialect.Checksum(statement.SQL)
		}
		if !slices.ContainsFunc(result.leftOut, same) {
			lost = append(lost, fmt.Sprintf("the statement at %s:%d", s.Source.Path(statement.File), statement.Line))
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("%w: the squashed file would lack %s%s",
			ErrNotProved, strings.Join(lost, ", "), prologueAdvice(original, result))
	}
	for _, e := range result.extras.Beyond(original.extras) {
		if e.Table == "" {
			return fmt.Errorf("%w: the squashed file would keep %s, and the history removes that: "+
				"pass a file with those statements as --prologue", ErrNotProved, e.About)
		}
	}
	return nil
}

func comesFirst(e pgcatalog.Extra) bool { return e.SQL == "" }

func prologueAdvice(original, result built) string {
	lacking := original.extras.Beyond(result.extras)
	if len(original.outside)+len(original.leftOut) == 0 && !slices.ContainsFunc(lacking, comesFirst) {
		return ""
	}
	return "; the history reaches outside the schema, so pass a file with those statements as --prologue"
}

// exactDifferences compares two schemas, including the order of columns and the owners.
func exactDifferences(got, wanted schema.Snapshot) []schema.Difference {
	if differences := schema.Diff(got, wanted); len(differences) > 0 {
		return differences
	}
	return pgddl.Unmet(got, wanted, pgddl.Options{Owners: true})
}
