package verify

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// recipe is SQL that replaces a statement, and does the same work without blocking other sessions.
type recipe struct {
	// advice is the sentence that comes before the SQL.
	advice string

	// The statements run in this order: the plain ones, those marked as background work, and
	// those that need a later transaction.
	plain, marked, later []string
}

// laterHeading starts the comment before the statements of a recipe that cannot share a file with the others.
const laterHeading = "-- In "

// fixer writes the fix for one statement that scans or rewrites a table.
type fixer struct {
	pass      *Pass
	upgrade   *rehearsal.Upgrade
	statement *rehearsal.Statement
	use       rehearsal.TableUse
	words     sqlwords.Words

	// written is the statement as the file has it, before its variables are replaced by their values.
	written sqltext.Statement

	// edits are what the statement did to the schema.
	edits []edit
}

// edit is an object before and after one statement. A side is nil if the object did not exist then.
type edit struct{ before, after *schema.Object }

// made returns the object if the statement has made it, and otherwise nil.
func (e edit) made() *schema.Object {
	if e.before != nil {
		return nil
	}
	return e.after
}

func newFixer(pass *Pass, upgrade *rehearsal.Upgrade, statement *rehearsal.Statement, use rehearsal.TableUse) *fixer {
	f := &fixer{pass: pass, upgrade: upgrade, statement: statement, use: use}
	f.written, f.words = statement.Unbound(), sqlwords.Of(statement.Statement)
	f.edits = editsBy(upgrade, statement)
	return f
}

func editsBy(upgrade *rehearsal.Upgrade, statement *rehearsal.Statement) (edits []edit) {
	for _, change := range upgrade.Changes {
		before := change.Before
		for _, step := range change.Edits {
			if step.Statement == statement {
				edits = append(edits, edit{before, step.Object})
			}
			before = step.Object
		}
	}
	return edits
}

// fix returns the text for a finding, and the SQL in it.
func (f *fixer) fix() (text, sql string) {
	r := f.recipe()
	var lines []string
	for _, statement := range r.plain {
		lines = append(lines, statement+";")
	}
	for _, statement := range r.marked {
		lines = append(lines, "-- pawl:background", statement+";")
	}
	if len(r.later) > 0 {
		lines = append(lines, laterHeading+f.later(len(r.marked) > 0)+":")
	}
	for _, statement := range r.later {
		lines = append(lines, statement+";")
	}
	if len(lines) == 0 {
		return r.advice, ""
	}
	rest := "must be marked too, or move to " + f.later(true)
	if len(r.later) > 0 {
		rest = "goes with the last part"
	}
	if sql = strings.Join(lines, "\n"); len(r.marked)+len(r.later) > 0 && f.isFollowed() {
		r.advice += " (what follows it in this file " + rest + ")"
	}
	if holdsSecret(f.statement.Statement, sql) {
		return r.advice + " (the SQL is not shown, since it may hold a password or the value of a variable)", ""
	}
	return r.advice + ":\n" + sql, sql
}

// holdsSecret reports whether some SQL has a string that the statement's errors would hide, or a variable's value.
func holdsSecret(statement sqltext.Statement, sql string) bool {
	for token := range sqltext.Postgres.Tokens(sql) {
		if token.Kind == sqltext.String && statement.Redact(token.Text) != token.Text {
			return true
		}
	}
	hidden := statement
	hidden.SQL = "" // With no text of its own, it hides only what is a secret anywhere.
	return hidden.Redact(sql) != sql
}

// later returns the words for the nearest place where a statement gets a new transaction.
// If a whole run is one transaction, only background work can divide it, and only under a
// policy without a template.
func (f *fixer) later(afterMarked bool) string {
	if policy := f.pass.run.policy; policy.CommitsEach || policy.Incremental && afterMarked {
		return "the next migration"
	}
	return "a later release"
}

// isFollowed reports whether a later statement in the same file is not marked as background work.
func (f *fixer) isFollowed() bool {
	rest := f.upgrade.Statements[slices.Index(f.upgrade.Statements, f.statement)+1:]
	return slices.ContainsFunc(rest, func(s *rehearsal.Statement) bool {
		return s.File == f.statement.File && s.Line > f.statement.Line && s.Mark == 0
	})
}

const (
	markIt    = "mark it, so that it runs in the background"
	inSteps   = "do it in steps, the slow ones in the background"
	ifIsSmall = "if the table is small or may stand still for that long, waive this"
)

func (f *fixer) recipe() recipe {
	words, table := f.words, f.use.Table
	switch {
	case f.written.SQL == "":
		return recipe{advice: "write this in SQL and mark it -- pawl:background, or use stepwise.WithBatches"}
	case words.HasPhrase("refresh", "materialized"):
		return f.refreshConcurrently()
	case words.HasPhrase("alter", "domain"):
		return f.checkColumnsOfDomain()
	case words.Has("partition") && words.Has("attach", "of") && !f.use.Rewritten:
		return f.proveBounds()
	case words.StartsWith("update", "delete", "insert"):
		return f.changeRows()
	}
	if r, ok := f.replaceInSteps(); ok {
		return r
	} else if f.refusalToMark(f.written.SQL) == "" {
		return recipe{advice: markIt, marked: []string{f.written.SQL}}
	} else if r, ok := f.alterInSteps(); ok {
		return r
	}
	switch {
	case f.use.Rewritten:
		return f.waive("PostgreSQL cannot do this without the lock: build a new table beside " + table.Name +
			" and move over to it; or, " + ifIsSmall)
	case f.use.LockedBy != f.statement && f.use.Lock >= rehearsal.Share && !words.StartsWith("alter") &&
		!locksEveryRow(words, table):
		return f.apart()
	case words.Has("update", "delete"):
		return f.waive("write the change to the rows as an UPDATE or DELETE of its own, marked -- pawl:background; " +
			"or, " + ifIsSmall)
	}
	return f.waive("PostgreSQL cannot do this without the lock; " + ifIsSmall)
}

func (f *fixer) waive(advice string) recipe {
	waiver := "-- pawl:allow " + f.pass.rule + " " + f.use.Table.Local + " is small\n"
	return recipe{advice: advice, plain: []string{waiver + f.written.SQL}}
}

// apart returns the recipe for a statement that blocks others only because its
// transaction already holds a lock.
func (f *fixer) apart() recipe {
	return recipe{advice: "run it in another transaction than that lock", later: []string{f.written.SQL}}
}

// refusalToMark returns why some SQL cannot run in the background, or "" if its text allows that.
func (f *fixer) refusalToMark(sql string) string {
	marker := f.pass.run.offline.Backend().Marker
	if marker == nil {
		return "this driver has no background work"
	}
	err := marker.CanMark(sqltext.Statement{SQL: sql, Mark: 1, Kind: f.statement.Kind})
	if refused, ok := errors.AsType[*sqltext.Error](err); ok {
		return refused.Reason
	}
	return ""
}

func (f *fixer) changeRows() recipe {
	reason := f.refusalToMark(f.written.SQL)
	if change, _ := sqlparse.RowChangeOf(f.statement.Statement, sqltext.Postgres); reason == "" && change != nil {
		reason = f.refusalOfTable(change)
	}
	switch {
	case reason == "":
		return recipe{advice: "mark it, so that it runs in batches", marked: []string{f.written.SQL}}
	case f.use.Lock >= rehearsal.Share && !locksEveryRow(f.words, f.use.Table):
		return f.apart()
	}
	return f.waive(reason + "; or, " + ifIsSmall)
}

// refusalOfTable returns why a change cannot go through its table in batches, or "" if it can.
func (f *fixer) refusalOfTable(change *sqlparse.RowChange) string {
	name, target := change.Table[len(change.Table)-1].Name(), change.Target[len(change.Target)-1].Name()
	mentions := slices.DeleteFunc(f.words.After("update", "into", "from", "join", "using", "only"),
		func(table string) bool { return table != target })
	if len(mentions) > 1 {
		return "it reads the table that it changes, so copy what it needs to another table in an earlier migration, " +
			"and then mark it -- pawl:background"
	}
	for _, use := range f.statement.Tables {
		if use.Table.Local != name {
			continue
		}
		if len(use.Key) == 0 {
			return "give " + use.Table.Name + " a primary key, so that this can be marked -- pawl:background"
		}
		if sqlwords.Words(change.Assigned).Has(use.Key...) {
			return "it changes the key by which background work would go through " + use.Table.Name +
				", so copy the rows to a new column or table instead"
		}
	}
	return ""
}

func (f *fixer) refreshConcurrently() recipe {
	view := f.use.Table
	r := recipe{plain: []string{"REFRESH MATERIALIZED VIEW CONCURRENTLY " + f.sql(view.Name)}}
	if r.advice = "refresh it concurrently"; len(f.use.Key) == 0 {
		r.advice = "give the view a unique index, and then refresh it concurrently"
	}
	return r
}

// proveBounds adds the check that lets the server skip a table's rows when a partition is attached.
func (f *fixer) proveBounds() recipe {
	i := slices.IndexFunc(f.edits, func(e edit) bool {
		return e.after != nil && e.after.Table != nil && e.after.Table.Bound != ""
	})
	if i < 0 || strings.Contains(f.edits[i].after.Table.BoundCheck, "satisfies_hash_partition") {
		return f.waive("no check can prove these bounds beforehand; " + ifIsSmall)
	}
	partition := f.edits[i].after
	r := recipe{advice: "first prove the bounds, in the background", later: []string{f.written.SQL}}
	for _, use := range f.statement.Tables {
		condition, table := partition.Table.BoundCheck, use.Table
		isDefault := table.Table != nil && table.Table.Bound == "DEFAULT" && table.Name != partition.Name
		if isDefault {
			condition = "NOT " + condition
		} else if table.Name != partition.Name {
			continue
		}
		name := quoteName(partition.Local + "_bounds")
		f.addConstraint(&r, f.sql(table.Name), name, "CHECK ("+f.sql(condition)+")")
		r.later = append(r.later, "ALTER TABLE "+f.sql(table.Name)+" DROP CONSTRAINT "+f.guard("IF EXISTS ")+name)
	}
	// The server also gives the table the indexes and keys of its new parent, unless it has them.
	for _, e := range f.edits {
		part := e.made()
		if part != nil && part.Parent == partition.Name && f.upgrade.Before.Relation(partition.Name) != nil &&
			(part.Kind == schema.Index || part.IsUnique()) {
			f.addPart(&r, f.sql(partition.Name), e)
		}
	}
	return r
}

// checkColumnsOfDomain moves a domain's new constraint to the columns that use the
// domain, where it can be checked in the background.
func (f *fixer) checkColumnsOfDomain() recipe {
	r := recipe{advice: "leave the domain as it is, and put the demand on its columns"}
	for _, e := range f.edits {
		if e.after == nil {
			continue
		}
		domain := cmp.Or(e.after.Parent, e.after.Name)
		for _, use := range f.statement.Tables {
			for _, column := range f.upgrade.After.Parts()[use.Table.Name] {
				if column.Kind != schema.Column || column.Derived || column.Type != domain {
					continue
				}
				table, name := f.sql(column.Parent), localName(column)
				if check := e.after.Constraint; check != nil {
					f.addConstraint(&r, table, nameOfCheck(column, e.after), f.checkOn(name, check))
				} else if e.after.Domain != nil && e.after.Domain.NotNull {
					r.marked = append(r.marked, "ALTER TABLE "+table+" ALTER "+name+" SET NOT NULL")
				}
			}
		}
	}
	if len(r.marked) == 0 {
		return f.waive("PostgreSQL cannot do this without the lock; " + ifIsSmall)
	}
	return r
}

// nameOfCheck names the copy of a domain's check on a column. Background work on a constraint holds
// up any statement that mentions its name, so the name must be unique among all tables.
func nameOfCheck(column, check *schema.Object) string {
	return quoteName(wordsOf(column.Parent)[2] + "_" + column.Local + "_" + check.Local)
}

// checkOn rewrites a domain's check as a check on a column.
func (f *fixer) checkOn(column string, check *schema.ConstraintDef) string {
	return f.sql(replaceTokens(check.Clause, func(c sqlparse.Cursor) (int, string) {
		if c.At("value") {
			return 1, column
		}
		return 0, ""
	}))
}

// guard returns the clause if the policy needs migrations that can run twice, and otherwise "".
func (f *fixer) guard(clause string) string {
	if f.pass.run.policy.Incremental {
		return ""
	}
	return clause
}

// sql removes the schema public from the names in SQL that the server has printed, unless
// the original statement names that schema too.
func (f *fixer) sql(text string) string {
	if f.words.HasPhrase("public", ".") || f.use.Table.Schema != "public" {
		return text
	}
	return replaceTokens(text, func(c sqlparse.Cursor) (int, string) {
		if c.At("public", ".") {
			return 2, ""
		}
		return 0, ""
	})
}

// replaceTokens calls replace at each token. replace returns how many tokens to remove
// from there on, and the text to put in their place.
func replaceTokens(text string, replace func(sqlparse.Cursor) (count int, with string)) string {
	var out strings.Builder
	done := 0
	for c := sqlparse.Cursor(slices.Collect(sqltext.Postgres.Tokens(text))); len(c) > 0; c.Next() {
		if count, with := replace(c); count > 0 {
			out.WriteString(text[done:c[0].Offset] + with)
			c = c[count-1:]
			done = c[0].Offset + len(c[0].Text)
		}
	}
	return out.String() + text[done:]
}

// localName returns the name of a part of a table, as the server quotes it.
func localName(part *schema.Object) string {
	tokens := slices.Collect(sqltext.Postgres.Tokens(part.Name))
	return tokens[len(tokens)-1].Text
}

// quoteName quotes a name only if its characters require it. It does not recognize keywords.
func quoteName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return sqltext.Postgres.QuoteName(name)
}

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
