package scratch

import (
	"cmp"
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlitecatalog"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/schema"
)

type sqliteFlavour struct {
	catalog sqlitecatalog.Reader
}

func (f *sqliteFlavour) roots(ctx context.Context, conn driver.Querier, _ *sqltext.Statement) (rootMap, error) {
	return f.catalog.Roots(ctx, conn)
}

func (f *sqliteFlavour) survey(ctx context.Context, conn driver.Querier) (others, restore []string, err error) {
	answers, err := conn.Query(ctx, "SELECT name FROM pragma_database_list WHERE name NOT IN ('main', 'temp')")
	if err != nil {
		return nil, nil, err
	}
	return slices.Concat(answers[0]...), nil, nil
}

func (f *sqliteFlavour) dropAll(roots []*schema.Object) []string {
	statements := []string{"PRAGMA foreign_keys = OFF"}
	for _, name := range sqlitecatalog.Stored {
		statements = append(statements, "PRAGMA main."+name+" = 0")
	}
	for _, root := range roots {
		statements = append(statements, "DROP "+string(root.Kind)+" "+sqltext.SQLite.QuoteName(root.Local))
	}
	return statements
}

// run does not split the part, since the driver looks at all of a transaction's
// statements to choose how to treat foreign keys. It reads the catalog whenever the
// driver asks for the next statement and the schema's version has changed. The driver may
// also iterate over the statements without running them, and may restart the transaction.
func (f *sqliteFlavour) run(ctx context.Context, conn tap.Conn, p part, watched bool) ([]sighting, error) {
	unit, attempt := p.unit(), driver.Attempt{LockWait: tap.Patience}
	if !watched {
		_, err := conn.Apply(ctx, []driver.Unit{unit}, attempt)
		return nil, err
	}

	var sightings []sighting
	var version string
	var failure error
	moved := func() bool {
		answers, err := conn.Query(ctx, "PRAGMA main.schema_version")
		if failure = cmp.Or(failure, err); err != nil || answers[0][0][0] == version {
			return false
		}
		version = answers[0][0][0]
		return true
	}
	running := false
	look := func(i int) {
		if running && moved() {
			roots, err := f.roots(ctx, conn, nil)
			sightings[i].roots, failure = roots, cmp.Or(failure, err)
		}
	}
	// last has the index of each step's last sighting.
	last := make([]int, len(p.steps))
	for i, s := range p.steps {
		first := len(sightings)
		if s.isCode() {
			sightings = append(sightings, sighting{step: s})
		}
		for _, statement := range s.statements {
			sightings = append(sightings, sighting{step: s, statement: statement})
		}
		if last[i] = len(sightings) - 1; s.isCode() {
			continue
		}
		unit.Steps[i].Statements = func(yield func(sqltext.Statement, error) bool) {
			for n, statement := range s.statements {
				if !yield(statement, nil) {
					return
				}
				if statement.StartsWith(sqltext.SQLite, "create", "alter", "drop", "rollback") {
					look(first + n)
				}
			}
		}
	}
	attempt.Started = func(_, step int) {
		if running = true; step == 0 {
			for i := range sightings {
				sightings[i].roots = nil
			}
			moved()
		}
	}
	attempt.Finished = func(_, step int) {
		if last[step] >= 0 {
			look(last[step])
		}
		running = false
	}
	_, err := conn.Apply(ctx, []driver.Unit{unit}, attempt)
	return sightings, cmp.Or(err, failure)
}
