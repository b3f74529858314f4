package sqlwork

import (
	"context"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// FileAt returns the parts of the file that begins at a step of the first unit.
func FileAt(units []driver.Unit, index int) (parts []driver.Step) {
	for _, unit := range units {
		for _, step := range unit.Steps[index:] {
			if step.Name == "" {
				continue
			}
			if parts = append(parts, step); !step.Continued {
				return parts
			}
		}
		index = 0
	}
	return parts
}

// statementsOf returns a file's statements, including those that an earlier run has committed.
func statementsOf(parts []driver.Step) (statements []sqltext.Statement, err error) {
	for _, part := range parts {
		if part.Resumes != nil {
			statements = append(statements, part.Resumes.Done...)
		}
		own, err := sqlledger.Statements(part)
		if err != nil {
			return nil, err
		}
		statements = append(statements, own...)
	}
	return statements, nil
}

// Admit is called before any of a file runs. It returns an error if the file must wait for
// unfinished work, or has marked statements that are sure to be refused. index is the index of the
// file's step.
func (s Site) Admit(ctx context.Context, index int, parts []driver.Step) error {
	marks := slices.ContainsFunc(parts, func(part driver.Step) bool { return part.Marked && !part.InPlace })
	if !marks && !*s.MayHaveWork {
		return nil
	}
	statements, err := statementsOf(parts)
	if err != nil {
		return err
	}
	list, err := s.Jobs(ctx)
	if err == nil && marks {
		err = jobs.Await(index, parts[0].Name, s.mayAddKeys(ctx, list, parts[0], statements))
	}
	if err == nil && marks {
		err = s.checkFile(ctx, statements)
	}
	if err != nil || len(list) == 0 {
		return err
	}
	reaches, err := s.reachesOf(ctx, parts, statements)
	if err != nil {
		return err
	}
	step, abandoned := parts[0], jobs.Abandoned(list, parts[0]) != nil
	return jobs.Await(index, step.Name, slices.DeleteFunc(list, func(job driver.Job) bool {
		switch {
		case jobs.IsOf(job, step):
			return true // An earlier run of this very file has left it.
		case job.Version == step.Version && step.Abandons:
			return abandoned
		}
		return !slices.Contains(step.After, job.Version) &&
			!slices.ContainsFunc(reaches, func(r reach) bool { return r.touches(job) })
	}))
}

// mayAddKeys returns the earlier jobs of DDL on any table that the file goes through, and that has no key yet.
func (s Site) mayAddKeys(
	ctx context.Context, list []driver.Job, step driver.Step, statements []sqltext.Statement,
) []driver.Job {
	return jobs.Where(list, func(job driver.Job) bool {
		return !jobs.InBatches(job, s.Dialect) && job.Version != step.Version &&
			slices.ContainsFunc(statements, func(statement sqltext.Statement) bool {
				change, _ := sqlparse.RowChangeOf(statement, s.Dialect)
				if statement.Mark == 0 || change == nil || !slices.Contains(job.Tables, nameOf(change.Table)) {
					return false
				}
				key, err := s.DB.Key(ctx, change.Table)
				return err == nil && len(key) == 0
			})
	})
}

// reachesOf returns what a file's statements may use. It leaves out the marked statements, whose
// jobs take their turn after the other jobs.
func (s Site) reachesOf(ctx context.Context, parts []driver.Step, statements []sqltext.Statement) ([]reach, error) {
	if slices.ContainsFunc(parts, func(part driver.Step) bool { return part.Func != nil }) {
		return []reach{{unseen: true}}, nil
	}
	catalog, err := s.DB.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	var reaches []reach
	for _, statement := range statements {
		defines := statement.StartsWith(s.Dialect, "create", "alter", "drop", "rename", "grant", "revoke")
		kind := definedKind(sqlparse.Head(statement, s.Dialect, 16))
		switch {
		case statement.Mark > 0 && !parts[0].InPlace:
		case defines && parts[0].Declares && kind.IsAny("view", "function", "procedure"):
			reaches = append(reaches, s.definedBy(statement, kind))
		case defines && !statement.StartsWith(s.Dialect, "drop table"):
			reaches = append(reaches, s.reachOf(catalog, statement.SQL, false))
		default:
			reaches = append(reaches, s.reachOf(catalog, statement.SQL, true).withRelated(catalog))
		}
	}
	return reaches, nil
}

// definedBy returns the names of what a statement defines. The work may use those, but does not mind what they use.
func (s Site) definedBy(statement sqltext.Statement, kind sqltext.Token) reach {
	r := reach{names: map[string]bool{}}
	for token := range s.Tokens(statement.SQL[kind.Offset:]) {
		if token.IsAny("as", "(") {
			break
		}
		r.names[strings.ToLower(token.Value())] = true
	}
	return r
}

// definedKind returns the word that says what kind of object a definition is about.
func definedKind(head sqlparse.Cursor) (kind sqltext.Token) {
	for len(head) > 0 && !kind.IsAny("table", "index", "trigger", "event", "view", "function", "procedure") {
		kind = head.Next()
	}
	return kind
}

// checkFile refuses what it can tell before the file's other statements have run.
func (s Site) checkFile(ctx context.Context, statements []sqltext.Statement) error {
	first := slices.IndexFunc(statements, func(statement sqltext.Statement) bool { return statement.Mark > 0 })
	if first < 0 {
		return nil
	}
	if i := slices.IndexFunc(statements[:first], s.ChangesSession); i >= 0 {
		return refused(statements[first], "it would run in another session, without what "+
			(&driver.StatementError{Statement: statements[i]}).Location()+" does to this one: "+
			"move the marked statements to a file of their own")
	}
	if s.Dialect == sqltext.SQLite || slices.ContainsFunc(statements[:first], s.mayChangeKeys) {
		return nil // Each is checked as its turn comes, and SQLite can then still undo the rest.
	}
	catalog, err := s.DB.Catalog(ctx)
	for _, statement := range statements[first:] {
		var m marked
		if err == nil && statement.Mark > 0 {
			m, err = s.read(statement)
		}
		if err != nil || !m.goesThroughRows() && s.mayChangeKeys(statement) {
			break
		}
		if m.goesThroughRows() {
			err = s.checkRows(ctx, catalog, m)
		}
	}
	if s.NoColumn(err) || s.NoTable(err) {
		return nil // The file may be about to add it.
	}
	return err
}

func (s Site) mayChangeKeys(statement sqltext.Statement) bool {
	for token := range s.Tokens(statement.SQL) {
		if token.IsAny("key", "unique", "serial", "rename", "modify", "change", "engine", "create", "call", "execute") {
			return true
		}
	}
	return false
}
