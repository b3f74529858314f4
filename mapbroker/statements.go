package mapbroker

import (
	"cmp"
	_ "embed"
	"fmt"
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

	//go:embed sql/remedies.sql
	remediesSQL string

	//go:embed sql/upgrade.sql
	upgradeSQL string
)

// These tell pawl_run_function where a CREATE FUNCTION stands.
const (
	inMigration  = "migration"
	inTemplate   = "template"
	lastOverload = "last"
)

func ownStep(statements ...[]sqltext.Statement) driver.Step {
	return driver.Step{Statements: driver.Statements(slices.Concat(statements...)...)}
}

// own replaces the prefix pawl_run_, in SQL of pawl's own, with the prefix of this run's routines and tables.
func (r *run) own(sql string) string { return strings.ReplaceAll(sql, "pawl_run_", r.routines) }

func (r *run) begin() []sqltext.Statement {
	const doing = "prepare the run (which needs CREATE on the schema)"

	routines := runSQL + relationsSQL + functionsSQL + remediesSQL
	if r.migrates {
		routines += upgradeSQL + r.template.settingsFunction()
	}
	script, err := dialect.Parse(doing, r.own(routines))
	if err != nil {
		panic(err) // the text is part of the package
	}
	var statements []sqltext.Statement
	add := func(doing, sql string) { statements = append(statements, sqltext.Statement{File: doing, SQL: sql}) }
	for _, s := range script.Statements {
		add(doing, s.SQL)
	}
	if entries := r.entries(); len(entries) > 0 {
		add(doing, r.own("INSERT INTO pawl_run_template VALUES\n  ")+strings.Join(entries, ",\n  "))
	}
	build, versionTables := strconv.FormatInt(r.build(), 10), textArray(r.versionTables)
	add("read the database",
		r.call("begin", build, text(r.template.fingerprint), strconv.FormatBool(r.exact()), versionTables))
	if r.fresh {
		add("check that the database is empty",
			withValue(existingTables(r.tables), r.call("expect_empty", build, versionTables, "value")))
	}
	return statements
}

// withValue runs commands that use the result of a subquery, which CALL does not take.
func withValue(expression string, commands ...string) string {
	return "DO " + sqltext.DollarQuote("\nDECLARE\n  value text := "+expression+";\nBEGIN\n  "+
		strings.Join(commands, ";\n  ")+";\nEND\n")
}

// entries returns the rows of pawl_run_template. If there is no migration to run, it
// includes only the statements whose objects the run may have to set aside.
func (r *run) entries() []string {
	var rows []string
	for _, s := range r.template.statements {
		kind, newer := s.entryKind(), r.isNewer(s.variant)
		if kind == "" || !r.migrates && slices.Contains([]string{"table", "alter", "rows", "code", "setting"}, kind) {
			continue
		}
		makes, serves, sql := "NULL", "NULL", "NULL"
		if r.migrates && !newer {
			makes, serves = textArray(namesOf(s.made)), textArray(r.template.servedBy(s))
			sql = sqltext.DollarQuote(r.guard(s, inTemplate).SQL)
		}
		// A newer variant keeps its views, which later builds may have built on.
		dropped := s.dropped && (!newer || s.object.kind != kindView)
		rows = append(rows, fmt.Sprintf("(%d, '%s', %s, %s, %s, %t, %t, %s, %s, %s)", s.place, kind,
			text(s.object.schema), text(s.object.name.name), text(s.object.table), newer, dropped, makes, serves, sql))
	}
	return rows
}

// entryKind is how pawl_run_template knows a statement. It is empty for one that makes nothing.
func (s *statement) entryKind() string {
	switch {
	case s.Kind == sqltext.Setting:
		return "setting"
	case s.HasPrefix(dialect, "create", "materialized"):
		return "materialized view"
	case s.action == define || s.action == createRelation || s.action == createFunction:
		return map[kind]string{
			kindTable: "table", kindSequence: "table", kindIndex: "index",
			kindView: "view", kindTrigger: "trigger", kindFunction: "function",
		}[s.object.kind]
	case s.HasPrefix(dialect, "alter", "table"):
		return "alter"
	case s.StartsWith(dialect, "do", "create", "call"):
		return "code"
	case len(s.served) > 0 || s.HasPrefix(dialect, "select"):
		return "rows"
	}
	return ""
}

// settingsFunction defines pawl_run_settings. That function restores any values that
// it is given, and returns the values of the settings that the template changes. The
// SQL spells out their names, so that the driver sees them.
func (t *template) settingsFunction() string {
	names, values := []string{"role"}, []string{}
	for _, s := range t.statements {
		if s.Kind == sqltext.Setting && !slices.Contains(s.Settings(), "all") {
			names = append(names, s.Settings()...)
		}
	}
	for i, name := range names {
		const value = "set_config(%s, CASE WHEN $1 IS NULL THEN current_setting(%[1]s, true) ELSE $1[%d] END, false)"
		values = append(values, fmt.Sprintf(value, text(name), i+1))
	}
	return "CREATE FUNCTION pawl_run_settings(text[]) RETURNS text[] RETURN ARRAY[" + strings.Join(values, ", ") + "];"
}

// servedBy lists the tables that a statement serves. A SELECT or a CALL may be for any
// that it mentions, as with setval.
func (t *template) servedBy(s *statement) []string {
	served := slices.Clone(s.served)
	if s.StartsWith(dialect, "select", "call") {
		sql := folded(s.SQL)
		for _, relation := range t.relations {
			if strings.Contains(sql, relation.object.name.name) {
				served = append(served, relation.object.name.name)
			}
		}
	}
	return served
}

func namesOf(objects []object) (names []string) {
	for _, o := range objects {
		if o.kind != kindOther && o.name.name != "" {
			names = append(names, o.name.name)
		}
	}
	return names
}

// createVersionTables creates the version tables that the template does not. They come first
// so that the template's grants reach them on a fresh install, as they do on an upgrade.
func (r *run) createVersionTables() (statements []sqltext.Statement) {
	for i, variant := range r.variants {
		if _, inTemplate := r.template.table(variant, r.versionTable); !inTemplate && r.rows[i].Version == 0 {
			statements = append(statements, r.createVersionTable(i))
		}
	}
	return statements
}

func (r *run) createVersionTable(variant int) sqltext.Statement {
	table := r.versionTables[variant]
	create := "CREATE TABLE " + dialect.QuoteName(table) + " (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL)"
	return r.wrap(sqltext.Statement{File: "create " + table, SQL: create}, "create", "''", text(table))
}

func (r *run) finish() (statements []sqltext.Statement) {
	commands := []string{r.call("expect_no_dependents")}
	opening := fmt.Sprintf("'by=%s build=%d ' || value", r.template.fingerprint, r.build())
	for i, table := range r.versionTables {
		if r.writesNote(i) {
			statements = append(statements, r.createVersionTable(i))
			commands = append(commands, r.call("note", text(table), strconv.FormatBool(r.isNewer(i)), opening))
		}
	}
	for _, sql := range []string{
		withValue("(SELECT "+r.functionDigestsSQL()+" FROM "+r.template.installedFunctions()+")", commands...),
		r.own("DO $$ BEGIN EXECUTE 'DROP ROUTINE ' || pawl_run_routines(); END $$"),
		r.own("DROP TABLE pawl_run_marks, pawl_run_found, pawl_run_template"),
	} {
		statements = append(statements, sqltext.Statement{File: "finish the run", SQL: sql})
	}
	return statements
}

// spareOutdatedCalls makes the run give up if any session waits for a table that the run has locked.
// That session may be inside an outdated function, which would fail on what the run has removed.
func (r *run) spareOutdatedCalls() []sqltext.Statement {
	if r.outdated == 0 {
		return nil
	}
	return []sqltext.Statement{{File: "look for calls under way", SQL: "DO " + sqltext.DollarQuote(fmt.Sprintf(`
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_locks waiting JOIN pg_catalog.pg_locks held USING (database, relation)
      WHERE NOT waiting.granted AND held.pid = pg_backend_pid()) THEN
    RAISE EXCEPTION 'a node of version %d has restored its functions, `+
		`and this upgrade, which shuts that version out, would fail their calls'
      USING ERRCODE = 'object_in_use', HINT = 'Stop any such nodes, `+
		`restart one of the release that is serving (or run its pawl up), and start again.';
  END IF;
END
`, r.outdated))}}
}

// templateStatements run the template.
func (r *run) templateStatements() (statements []sqltext.Statement) {
	if r.migrates {
		statements = append(statements, sqltext.Statement{File: TemplateFile, SQL: r.call("end_migrations")})
	}
	for _, s := range r.template.statements {
		if s.action == dropToDefine && s.object.kind == kindFunction && !r.isNewer(s.variant) {
			statements = append(statements, s.onBehalf(r.call("disown",
				text(s.object.schema), text(s.object.name.name), text(signatureIn(s.Statement)))))
		}
		if !r.runs(s) {
			continue
		}
		where := inTemplate
		if f := r.template.byName[s.object.name]; s.action == createFunction && r.completes(s, f) {
			where = lastOverload
		}
		guarded := r.guard(s, where)
		if s.destroys {
			guarded = r.wrap(guarded, "insist", strconv.Itoa(s.place), "'{}'")
		}
		if r.indexes.later[s] {
			guarded.Mark = 1
		}
		statements = append(statements, guarded)
		for _, o := range s.overloads {
			if f := r.template.byName[o.object.name]; r.completes(s, f) && slices.Contains(r.template.functions, f) {
				prune := r.call("prune", text(f.schema), text(f.name.name), textArray(f.arities()), "true")
				statements = append(statements, s.onBehalf(prune))
			}
		}
	}
	return statements
}

// runs reports whether a statement of the template is part of this run. A variant that is newer than the build
// gets only the statements that restore functions, and those that move views and triggers over to them.
func (r *run) runs(s *statement) bool {
	restores := s.Kind == sqltext.Setting || slices.Contains([]action{createFunction, adjustFunction, define}, s.action)
	return s.action != dropToDefine && (!r.isNewer(s.variant) || restores && !r.keepNewer)
}

// completes reports whether s gives the last of a function's overloads, and the run skips none of them.
func (r *run) completes(s *statement, f *function) bool {
	skipped := func(o *statement) bool { return !r.runs(o.givenBy) }
	return s == f.overloads[len(f.overloads)-1].givenBy && !slices.ContainsFunc(f.overloads, skipped)
}

// guard hands a statement to the routine that decides whether and how it runs.
func (r *run) guard(s *statement, where string) sqltext.Statement {
	schema, name := text(s.object.schema), text(s.object.name.name)
	switch s.action {
	case createRelation:
		return r.wrap(s.Statement, "create", schema, name)
	case alterTable:
		return r.wrap(s.Statement, "alter", schema, name, textArray(s.traits.wanted), textArray(s.traits.unwanted))
	case define:
		return r.wrap(orReplace(s.Statement), "define", strconv.Itoa(s.place), text(dialect.Checksum(s.SQL)))
	case createFunction:
		arities := textArray(r.template.byName[s.object.name].arities())
		return r.wrap(orReplace(s.Statement), "function", schema, name, arities, text(where))
	case dropFunction:
		// One file may spell the schema and another not. Which function is meant shows on the server.
		names := namesOf(s.removed)
		isNamed := func(f *function) bool { return slices.Contains(names, f.name.name) }
		if slices.ContainsFunc(r.template.functions, isNamed) {
			return r.wrap(s.Statement, "drop_function", textArray(names), text(where))
		}
	case adjustFunction:
		return r.wrap(s.Statement, "adjust_function")
	}
	if len(s.overloads) > 0 {
		return r.wrap(s.Statement, "block")
	}
	return s.Statement
}

// arities has the number of arguments of each overload. One that every variant
// repeats word for word counts once.
func (f *function) arities() []string {
	var arities []string
	for i, s := range f.overloads {
		if s.place == 0 || !slices.ContainsFunc(f.overloads[:i], func(o *statement) bool { return o.SQL == s.SQL }) {
			arities = append(arities, strconv.Itoa(s.inputs))
		}
	}
	return arities
}

// orReplace lets a plain CREATE of a function, view or trigger run again.
func orReplace(s sqltext.Statement) sqltext.Statement {
	if s.HasPrefix(dialect, "create") && !s.StartsWith(dialect, "create or", "create constraint") {
		s.SQL = "CREATE OR REPLACE" + s.SQL[len("create"):]
	}
	return s
}

func (r *run) wrap(s sqltext.Statement, routine string, arguments ...string) sqltext.Statement {
	wrapped := s
	wrapped.SQL, wrapped.Wraps = r.call(routine, append(arguments, sqltext.DollarQuote(s.SQL))...), cmp.Or(s.Wraps, &s)
	return wrapped
}

// onBehalf is a statement of pawl's whose errors are reported against s.
func (s *statement) onBehalf(sql string) sqltext.Statement {
	return sqltext.Statement{File: s.File, SQL: sql, Wraps: &s.Statement}
}

func (r *run) call(routine string, arguments ...string) string {
	return "CALL " + r.routines + routine + "(" + strings.Join(arguments, ", ") + ")"
}

func text(value string) string { return dialect.QuoteText(value) }
