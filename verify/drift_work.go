package verify

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// unfinishedDDL returns the background work that has yet to change a live database's schema.
func unfinishedDDL(
	ctx context.Context, drv driver.Driver, ledger driver.Ledger, state driver.State,
) (_ []driver.Job, err error) {
	if !state.HasWork {
		return nil, nil
	}
	conn, err := drv.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	ledger.Schema = state.Schema
	jobs, err := conn.(driver.Worker).Jobs(ctx, ledger)
	return slices.DeleteFunc(jobs, func(job driver.Job) bool {
		return len(job.Tables) == 0 ||
			!job.Statement.StartsWith(drv.Backend().Dialect, "create", "alter", "drop", "reindex")
	}), err
}

// isDueTo reports whether an unfinished job explains a difference between the files and
// the live database, so that the difference will go when the job finishes.
func isDueTo(job driver.Job, d schema.Difference, built schema.Snapshot, dialect sqltext.Dialect) bool {
	object, words := d.Object(), foldedWords(job.Statement)
	names := foldedWords(sqltext.Statement{SQL: strings.ReplaceAll(job.Tables[0], "`", `"`)})
	table := built.Relation(cmp.Or(object.Parent, object.Name))
	if table == nil || !isWithin(table, names, built) {
		return false
	}
	isNamed := words.Has(strings.ToLower(object.Local))
	switch object.Kind {
	case schema.Index, schema.Constraint:
		isScaffold := strings.HasPrefix(object.Local, "pawl_job_") || strings.Contains(object.Local, "_ccnew") ||
			strings.Contains(object.Local, "_ccold")
		// The server makes up a name if the statement gives none, and for each partition's copy.
		isAnonymous := len(table.Inherits()) > 0 || d.Left != nil && !namesWhatItAdds(words)
		return isNamed || isScaffold || object.Derived && words.StartsWith("drop") ||
			isAnonymous && !slices.ContainsFunc(object.Columns(), func(c string) bool {
				return !words.Has(strings.ToLower(c))
			})
	case schema.Column:
		return isNamed && (dialect != sqltext.Postgres || lacksOnlyNotNull(d) && words.Has("null", "primary"))
	}
	return dialect == sqltext.MySQL && object == table && words.StartsWith("alter")
}

// isWithin reports whether table is the table with the given qualified name, or a partition of it.
func isWithin(table *schema.Object, name sqlwords.Words, built schema.Snapshot) bool {
	isIt := strings.EqualFold(table.Local, name[len(name)-1]) &&
		(len(name) == 1 || table.Schema == "" || strings.EqualFold(table.Schema, name[0]))
	return isIt || slices.ContainsFunc(table.Inherits(), func(parent string) bool {
		return built.Relation(parent) != nil && isWithin(built.Relation(parent), name, built)
	})
}

func namesWhatItAdds(words sqlwords.Words) bool {
	return words.Has("constraint") || words.StartsWith("create", "drop", "reindex") && !words.HasPhrase("index", "on")
}

func lacksOnlyNotNull(d schema.Difference) bool {
	if d.Left == nil || d.Right == nil {
		return false
	}
	finished := *d.Right
	finished.Column = new(*d.Right.Column)
	finished.Column.NotNull, finished.Column.NotNullInvalid = true, false
	return finished.Same(d.Left)
}
