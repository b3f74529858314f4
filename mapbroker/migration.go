package mapbroker

import (
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/sqltext"
)

type statements = iter.Seq2[sqltext.Statement, error]

// expandAll yields a migration's statements: once if it spells out its prefixes, and
// otherwise once for each of the variants.
func (p *policy) expandAll(written statements, variants ...Variant) statements {
	if !p.templated {
		return written
	}
	return func(yield func(sqltext.Statement, error) bool) {
		for _, variant := range variants {
			for s, err := range written {
				if err == nil {
					// A placeholder within a variable's value is data.
					s = s.Unbound()
					if s.SQL = variant.Expand(s.SQL); s.Rows != nil {
						s.Rows = &sqltext.Rows{Text: variant.Expand(s.Rows.Text), Line: s.Rows.Line}
					}
					s, err = p.files.Bind(s)
				}
				if !yield(s, err) {
					return
				}
			}
		}
	}
}

// pending is a migration, and the variants to run it for. One that spells out its prefixes runs for one.
type pending struct {
	engine.Prepared
	variants []Variant
}

// versions returns each variant's version, or the floor if that is higher.
func (db *database) versions(floor int64) (versions []int64) {
	for _, row := range db.rows {
		versions = append(versions, max(row.Version, floor))
	}
	return versions
}

// pendingAt returns the migrations that some variant has not had. A variant at version 0 needs none.
func (p *policy) pendingAt(versions []int64) (all []pending, err error) {
	for _, migration := range p.migrations {
		var m pending
		for i, version := range versions {
			if 0 < version && version < migration.Version && (p.templated || m.variants == nil) {
				m.variants = append(m.variants, p.variants[i])
			}
		}
		if m.variants == nil {
			continue
		} else if m.Prepared, err = migration.Prepare(); err != nil {
			return nil, err
		}
		all = append(all, m)
	}
	return all, nil
}

// classifyAll calls visit for each statement of the migrations.
func (p *policy) classifyAll(migrations []pending, visit func(*statement)) error {
	for _, m := range migrations {
		for s, err := range p.expandAll(m.Step.Statements, m.variants...) {
			if err != nil {
				return err
			}
			visit(classify(s))
		}
	}
	return nil
}

// markRenames tells the server which tables the migrations rename, so that it finds the template's triggers on them.
func (r *run) markRenames() (marks []sqltext.Statement, err error) {
	if !slices.ContainsFunc(r.statements, func(s *statement) bool { return s.object.kind == kindTrigger }) {
		return nil, nil
	}
	err = r.classifyAll(r.pending, func(s *statement) {
		for rename := range slices.Chunk(s.renamed, 3) {
			marks = append(marks, own("prepare the run", r.call("mark", text("renamed to "+rename[2]), text(rename[1])))...)
		}
	})
	return marks, err
}

// migrationSteps has a step for each pending migration and variant. A step has a session of
// its own, so no variant meets the temporary tables or settings that another has left.
func (r *run) migrationSteps() (steps []driver.Step, notes []string, err error) {
	names := r.newNameCheck()
	for _, m := range r.pending {
		strangers, err := names.check(m.Prepared)
		if err != nil {
			return nil, nil, err
		}
		if len(strangers) > 0 {
			steps = append(steps, ownStep(own(m.Step.Name, r.call("expect_own_names", text(folded(r.versionTable)),
				textArray(prefixesOf(r.variants)), textArray(prefixesOf(DefaultVariants())), textArray(strangers)))))
		}
		for _, variant := range m.variants {
			step := m.Step
			step.Scope, step.Statements = r.scopeOf(variant), r.migrateAll(r.expandAll(step.Statements, variant))
			steps = append(steps, step)
		}
		if m.Record.MinBuild > 0 {
			notes = append(notes, minbuild.Note(m.Step.Name, m.Record.MinBuild))
		}
	}
	return steps, notes, nil
}

func (r *run) migrateAll(written statements) statements {
	return func(yield func(sqltext.Statement, error) bool) {
		pathSet := false
		for parsed, err := range written {
			s := classify(parsed)
			if !yield(r.migrate(s, pathSet), err) {
				return
			}
			pathSet = pathSet || s.action != createFunction && slices.Contains(parsed.Settings(), "search_path")
		}
	}
}

// migrate returns the SQL that runs a migration's statement. If the statement fails for lack
// of something in the template, the server supplies that. The template's functions are created
// and dropped as they are in the template, so that no call fails and no grant is lost.
func (r *run) migrate(s *statement, pathSet bool) sqltext.Statement {
	if s.Kind == sqltext.Setting || s.HasPrefix(dialect, "copy") {
		return s.Statement
	}
	sql := s.SQL
	if s.StartsWith(dialect, "select", "with") && strings.Contains(folded(sql), "into") {
		sql += "; SELECT" // EXECUTE refuses a text that ends with a SELECT INTO.
	}
	sent := r.wrap(r.guardFunctions(s, sql, inMigration), "migrate",
		textArray(namesOf(s.removed)), textArray(s.swept), textArray(s.renamed))
	if pathSet {
		// In another schema the statement's names mean other things, and pawl's routines are out of reach.
		sent = block("BEGIN IF to_regclass(quote_ident(current_schema()) || " + text("."+r.routines+"marks") +
			") IS NULL THEN EXECUTE " + sqltext.DollarQuote(sql) + "; ELSE " + sent + "; END IF; END")
	}
	return s.sentAs(sent)
}
