package mapbroker

import (
	"cmp"
	_ "embed"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// The routines that decide on the server. A run creates them beside the version
// table and drops them before it commits, so no other connection sees them.
var (
	//go:embed sql/run.sql
	runSQL string

	//go:embed sql/relations.sql
	relationsSQL string

	//go:embed sql/functions.sql
	functionsSQL string
)

// place tells pawl_run_function where a CREATE FUNCTION stands.
type place string

const (
	inMigration  place = "migration"
	inTemplate   place = "template"
	lastOverload place = "last"
)

func ownStep(statements ...sqltext.Statement) driver.Step {
	return driver.Step{Statements: driver.Statements(statements...)}
}

func (r *run) begin() []sqltext.Statement {
	const doing = "prepare the run (which needs CREATE on the schema)"

	script, err := dialect.Parse(doing, runSQL+relationsSQL+functionsSQL)
	if err != nil {
		panic(err) // the text is part of the package
	}
	var statements []sqltext.Statement
	for _, s := range script.Statements {
		statements = append(statements, sqltext.Statement{File: doing, SQL: s.SQL})
	}

	var versionTables, schemas, functions []string
	for _, variant := range r.variants {
		versionTables = append(versionTables, variant.versionTable())
	}
	for _, f := range r.template.functions {
		schemas, functions = append(schemas, f.schema), append(functions, f.name.name)
	}
	statements = append(statements, sqltext.Statement{File: "read the database", SQL: call("begin",
		strconv.FormatInt(r.build(), 10), textArray(versionTables), textArray(schemas), textArray(functions))})
	if r.fresh {
		statements = append(statements, sqltext.Statement{File: "check that the database is empty", SQL: fmt.Sprintf(
			"DO %s", dollarQuote(fmt.Sprintf("\nDECLARE\n  existing text := %s;\nBEGIN\n  %s;\nEND\n", existingTables(r.tables),
				call("expect_empty", strconv.FormatInt(r.build(), 10), textArray(versionTables), "existing"))))})
	}
	return statements
}

// versionTables creates those that the template leaves to pawl. They come first so
// that its grants reach them on a fresh install, as they do on an upgrade.
func (r *run) versionTables() []sqltext.Statement {
	var statements []sqltext.Statement
	for i, variant := range r.variants {
		table := variant.versionTable()
		creates := func(e effect) bool { return e.kind == kindTable && e.name.name == table }
		if r.rows[i].Version == 0 && !slices.ContainsFunc(r.template.statements, func(s *statement) bool { return slices.ContainsFunc(s.effects, creates) }) {
			create := sqltext.Statement{File: "create " + table, SQL: "CREATE TABLE " + table + " (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL)"}
			statements = append(statements, wrap(create, "create", "''", dialect.QuoteText(table)))
		}
	}
	return statements
}

func (r *run) finish() []sqltext.Statement {
	const doing = "finish the run"
	return []sqltext.Statement{
		{File: doing, SQL: call("finish", dialect.QuoteText(definitionsSetting))},
		{File: doing, SQL: "DO $$ BEGIN EXECUTE (SELECT 'DROP ROUTINE ' || string_agg(own, ', ') FROM pawl_run_routines() own); END $$"},
		{File: doing, SQL: "DROP TABLE pawl_run_marks, pawl_run_found"},
	}
}

// spareOutdatedCalls gives up if anything waits for a table that the run has locked.
// It may be within an outdated function, and would fail on what the run has removed.
func (r *run) spareOutdatedCalls() []sqltext.Statement {
	if r.outdated == 0 {
		return nil
	}
	return []sqltext.Statement{{File: "look for calls under way", SQL: "DO " + dollarQuote(fmt.Sprintf(`
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_locks waiting JOIN pg_catalog.pg_locks held USING (database, relation)
      WHERE NOT waiting.granted AND held.pid = pg_backend_pid()) THEN
    RAISE EXCEPTION 'a node of version %d has restored its functions, and this upgrade, which shuts that version out, would fail their calls'
      USING ERRCODE = 'object_in_use', HINT = 'Stop any such nodes, restart one of the release that is serving (or run its pawl up), and start again.';
  END IF;
END
`, r.outdated))}}
}

// firstPass is the part of it that comes before the pending migration of an index.
func (r *run) firstPass(ahead *pending, migration int) iter.Seq2[sqltext.Statement, error] {
	return r.pass(func(s *statement) (sqltext.Statement, bool) {
		runs, unless := ahead.firstPass(s)
		if !runs || r.isNewer(s.variant) {
			return sqltext.Statement{}, false
		}
		if s.Kind == sqltext.Setting {
			return s.Statement, true
		}
		switch turn := ahead.turn(s); {
		case turn == migration:
		case migration == 0 && s.fires:
			// An earlier migration may name the function, so it has to exist.
			unless = append(unless, s.object.name.name)
		default:
			return sqltext.Statement{}, false
		}
		// A migration that grants on a function may name its earlier signature.
		where := inTemplate
		if ahead.adjusted[s.object.name.name] {
			where = inMigration
		}
		keeping := *s
		keeping.drops = nil
		return wrap(r.guard(&keeping, where), "try", textArray(unless)), true
	})
}

func (r *run) finalPass() iter.Seq2[sqltext.Statement, error] {
	return r.pass(func(s *statement) (sqltext.Statement, bool) {
		if !r.runsInFinalPass(s) {
			return sqltext.Statement{}, false
		}
		if s.action == createFunction && r.isLastOverload(s) {
			return r.guard(s, lastOverload), true
		}
		return r.guard(s, inTemplate), true
	})
}

func (r *run) pass(generate func(*statement) (sqltext.Statement, bool)) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		for _, s := range r.template.statements {
			if generated, runs := generate(s); runs && !yield(generated, nil) {
				return
			}
		}
	}
}

// runsInFinalPass leaves a newer variant only what restores functions, and what
// moves views and triggers over to them.
func (r *run) runsInFinalPass(s *statement) bool {
	restores := s.Kind == sqltext.Setting || slices.Contains([]action{createFunction, adjustFunction, define}, s.action)
	return s.action != dropToDefine && (!r.isNewer(s.variant) || restores && !r.keepNewer)
}

func (r *run) isLastOverload(s *statement) bool {
	overloads := r.template.byName[s.object.name].overloads
	return s == overloads[len(overloads)-1] && !slices.ContainsFunc(overloads, func(o *statement) bool { return !r.runsInFinalPass(o) })
}

// migrationStep runs a migration as written, except that it creates and drops the
// template's functions as the template does: with no failed call or lost grant.
func (r *run) migrationStep(step driver.Step) driver.Step {
	statements := step.Statements
	step.Statements = func(yield func(sqltext.Statement, error) bool) {
		var tokens sqltext.Cursor
		// Once the file has changed search_path, its names may mean other functions.
		samePath := true
		for parsed, err := range statements {
			tokens = definitionTokens(parsed, tokens)
			s := classify(parsed, tokens)
			if s.action != createFunction && slices.Contains(parsed.Settings(), "search_path") {
				samePath = false
			}
			if samePath && (s.destroys || s.retypes || s.action == createFunction && r.managesFunctions(s)) {
				parsed = r.guard(s, inMigration)
			}
			if !yield(parsed, err) {
				return
			}
		}
	}
	return step
}

func (r *run) managesFunctions(s *statement) bool {
	if s.action == createFunction {
		return r.template.byName[s.object.name] != nil
	}
	// One file may spell the schema and another not. Which function is meant shows on the server.
	return slices.ContainsFunc(r.template.functions, func(f *function) bool {
		return slices.ContainsFunc(s.effects, func(e effect) bool { return e.name.name == f.name.name })
	})
}

// guard hands a statement to the routine that decides whether and how it runs.
func (r *run) guard(s *statement, where place) sqltext.Statement {
	schema, name := dialect.QuoteText(s.object.schema), dialect.QuoteText(s.object.name.name)
	switch s.action {
	case createRelation:
		return wrap(s.Statement, "create", schema, name)
	case alterTable:
		if where != inMigration {
			return wrap(clearWay(s), "alter", schema, name, textArray(s.traits.wanted), textArray(s.traits.unwanted))
		}
	case define:
		return wrap(orReplace(s.Statement), "define", schema, name, dialect.QuoteText(s.object.table),
			dialect.QuoteText(s.definition), strconv.FormatBool(r.isNewer(s.variant)), strconv.FormatBool(!r.exact), textArray(r.drops(s)))
	case createFunction:
		return wrap(orReplace(s.Statement), "function", schema, name, textArray(r.template.byName[s.object.name].arities()),
			dialect.QuoteText(string(where)), strconv.FormatBool(!r.exact))
	case dropFunction:
		if r.managesFunctions(s) {
			var names []string
			for _, e := range s.effects {
				names = append(names, e.name.name)
			}
			return wrap(s.Statement, "drop_function", textArray(names))
		}
	case adjustFunction:
		if !r.exact {
			return wrap(s.Statement, "adjust_function")
		}
	}
	return clearWay(s)
}

func clearWay(s *statement) sqltext.Statement {
	if s.destroys || s.retypes {
		return wrap(s.Statement, "clear_way")
	}
	return s.Statement
}

// drops leaves a newer variant its views, which later builds may have built on.
func (r *run) drops(s *statement) []string {
	if r.isNewer(s.variant) && s.object.kind == kindView {
		return nil
	}
	var statements []string
	for _, drop := range s.drops {
		due := *drop
		if due.action = runAsWritten; drop.object.kind == kindFunction {
			due.action = dropFunction
		}
		statements = append(statements, r.guard(&due, inTemplate).SQL)
	}
	return statements
}

// arities has the number of arguments of each overload. One that every variant
// repeats word for word counts once.
func (f *function) arities() []string {
	var arities []string
	for i, s := range f.overloads {
		if !slices.ContainsFunc(f.overloads[:i], func(earlier *statement) bool { return earlier.SQL == s.SQL }) {
			arities = append(arities, strconv.Itoa(s.inputs))
		}
	}
	return arities
}

// orReplace lets a plain CREATE of a function, view or trigger run again.
func orReplace(s sqltext.Statement) sqltext.Statement {
	if s.HasPrefix(dialect, "create") && !s.HasPrefix(dialect, "create", "or") && !s.HasPrefix(dialect, "create", "constraint") {
		s.SQL = "CREATE OR REPLACE" + s.SQL[len("create"):]
	}
	return s
}

func wrap(s sqltext.Statement, routine string, arguments ...string) sqltext.Statement {
	wrapped := s
	wrapped.SQL, wrapped.Wraps = call(routine, append(arguments, dollarQuote(s.SQL))...), cmp.Or(s.Wraps, &s)
	return wrapped
}

func call(routine string, arguments ...string) string {
	return "CALL pawl_run_" + routine + "(" + strings.Join(arguments, ", ") + ")"
}

// dollarQuote keeps SQL readable in a script. Its tag does not occur in the text,
// even in part at the text's end.
func dollarQuote(text string) string {
	tag := "$pawl"
	for n := 1; strings.Contains(text, tag); n++ {
		tag = "$pawl" + strconv.Itoa(n)
	}
	return tag + "$" + text + tag + "$"
}
