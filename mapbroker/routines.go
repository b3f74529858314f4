package mapbroker

import (
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// routineFiles hold the routines that decide on the server. A run creates them beside the
// version table and drops them before it commits, so no other connection sees them.
//
//go:embed sql
var routineFiles embed.FS

// stage tells pawl_run_function where a CREATE FUNCTION runs.
type stage string

const (
	inMigration stage = "migration"
	aheadOfTurn stage = "early"
	inTemplate  stage = "template"
)

// rename replaces the prefix pawl_run_, in SQL of pawl's own, with the prefix of this run's routines and tables.
func (r *run) rename(sql string) string { return strings.ReplaceAll(sql, "pawl_run_", r.routines) }

// begin creates the routines, and tells them of the template.
func (r *run) begin() []sqltext.Statement {
	files, commands := []string{"run", "functions", "relations", "remedies"}, []string{}
	if r.pending != nil {
		files, commands = append(files, "upgrade"), append(commands, r.settingsFunction())
	}
	for _, file := range files {
		sql, _ := routineFiles.ReadFile("sql/" + file + ".sql")
		script, err := dialect.Parse(file, r.rename(string(sql)))
		if err != nil {
			panic(err) // the text is part of the package
		}
		for _, s := range script.Statements {
			commands = append(commands, s.SQL)
		}
	}
	var rows []string
	for _, s := range r.statements {
		if r.pending != nil || s.action == createRelation || s.action == define || s.action == createFunction {
			rows = append(rows, r.entry(s))
		}
	}
	if rows != nil {
		commands = append(commands, r.rename("INSERT INTO pawl_run_template VALUES\n  ")+strings.Join(rows, ",\n  "))
	}

	// An exact run restores every function, even one to which a later build has added parameters.
	exact := strconv.FormatBool(r.restoreAll || r.pending != nil)
	for i, table := range r.versionTables {
		commands = append(commands, r.call("read_note", text(table.name), fmt.Sprint(r.build()),
			fmt.Sprint(r.rowAfter(i).MinBuild), text(r.fingerprint), exact))
	}
	commands = append(append(commands, r.call("begin")), r.markOverloads()...)
	return own("prepare the run (which needs CREATE on the schema)", commands...)
}

// markOverloads tells the server which signatures stay, for each function that has several statements.
func (r *run) markOverloads() (commands []string) {
	for _, s := range r.statements {
		for _, f := range s.given {
			if _, known := r.signatures[f.name]; known && len(r.givers[f.name]) > 1 {
				commands = append(commands, r.call("stays", text(f.schema), text(f.name.name), text(f.parameters)))
			}
		}
	}
	return commands
}

// entry returns a statement's row in pawl_run_template.
func (r *run) entry(s *statement) string {
	kind, newer := s.entryKind(), r.isNewer(s.variant)
	makes, serves, sql := "NULL", "NULL", "NULL"
	if r.pending != nil && !newer && kind != "" {
		// A SELECT or a CALL may serve any table that it mentions, as with setval.
		served := slices.Clone(s.served)
		for i := 0; s.StartsWith(dialect, "select", "call") && i < len(r.relations); i++ {
			if relation := r.relations[i].object.name.name; strings.Contains(folded(s.SQL), relation) {
				served = append(served, relation)
			}
		}
		makes, serves, sql = textArray(namesOf(s.made)), textArray(served), sqltext.DollarQuote(r.guard(s, aheadOfTurn))
	}
	// A newer variant keeps its views, which later builds may have built on.
	dropped := s.dropped && (!newer || s.object.kind != kindView)
	return fmt.Sprintf("(%d, '%s', %s, %s, %s, %t, %t, %s, %s, %s)", s.place, kind,
		text(s.object.schema), text(s.object.name.name), text(s.object.table), newer, dropped, makes, serves, sql)
}

// entryKind is how pawl_run_template knows a statement. It is empty for one that makes nothing.
func (s *statement) entryKind() kind {
	switch {
	case s.Kind == sqltext.Setting, s.HasPrefix(dialect, "alter", "default", "privileges"):
		return "setting"
	case s.action == define || s.action == createRelation || s.action == createFunction:
		return s.object.kind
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
func (r *run) settingsFunction() string {
	var names, values []string
	for _, s := range r.statements {
		if s.Kind == sqltext.Setting && !slices.Contains(s.Settings(), "all") {
			names = append(names, s.Settings()...)
		}
	}
	for i, name := range names {
		const value = "set_config(%s, CASE WHEN $1 IS NULL THEN current_setting(%[1]s, true) ELSE $1[%d] END, false)"
		values = append(values, fmt.Sprintf(value, text(name), i+1))
	}
	const head = "CREATE FUNCTION pawl_run_settings(text[]) RETURNS text[]"
	return r.rename(head) + " RETURN ARRAY[" + strings.Join(values, ", ") + "]::text[]"
}

// guard hands a statement of the template to the routine that decides whether and how it runs.
func (r *run) guard(s *statement, stage stage) string {
	schema, name, sql := text(s.object.schema), text(s.object.name.name), s.repeatable()
	switch s.action {
	case createRelation:
		return r.wrap(sql, "create", strconv.Itoa(s.place), schema, name)
	case alterTable:
		return r.wrap(sql, "alter", schema, name, textArray(s.wanted), textArray(s.unwanted))
	case define:
		return r.wrap(sql, "define", strconv.Itoa(s.place), text(dialect.Checksum(s.SQL)))
	case dropToDefine:
		return r.call("disown", schema, name, text(s.function.parameters))
	case adjustFunction:
		return r.wrap(sql, "adjust_function")
	}
	return r.guardFunctions(s, s.SQL, stage)
}

// guardFunctions does the same for a statement that creates or drops functions that the template has.
func (r *run) guardFunctions(s *statement, sql string, stage stage) string {
	// One file may spell the schema and another not. Which function is meant shows on the server.
	isNamed := func(function name) bool { return slices.Contains(namesOf(s.removed), function.name) }
	if s.action == dropFunction && slices.ContainsFunc(r.functions, isNamed) {
		return r.wrap(sql, "drop_function", text(string(stage)))
	}
	isFunction := func(o object) bool { return o.kind == kindFunction }
	if !s.StartsWith(dialect, "create", "do") || !slices.ContainsFunc(s.made, isFunction) {
		return sql
	} else if isBlock(s.Statement) && stage != inMigration {
		sql = r.wrap(sql, "block")
	}
	for _, o := range s.made {
		// A block is wrapped once for each of the template's names that it has.
		if _, known := r.signatures[o.name]; known && isFunction(o) {
			givers := r.givers[o.name]
			isLast := stage == inTemplate && s == givers[len(givers)-1] && !slices.ContainsFunc(givers, r.skips)
			if s.action == createFunction {
				sql = s.repeatable()
			}
			sql = r.wrap(sql, "function", text(o.schema), text(o.name.name), text(string(stage)), fmt.Sprint(isLast))
		}
	}
	return sql
}

// repeatable returns a statement's SQL, in which a plain CREATE of a function, view or trigger can run again.
func (s *statement) repeatable() string {
	if (s.action == define || s.action == createFunction) && !s.StartsWith(dialect, "create or", "create constraint") {
		return "CREATE OR REPLACE" + s.SQL[len("create"):]
	}
	return s.SQL
}

func namesOf(objects []object) (names []string) {
	for _, o := range objects {
		if o.kind != "" && o.name.name != "" {
			names = append(names, o.name.name)
		}
	}
	return names
}

// onBehalf is a statement of pawl's whose errors are reported against s.
func (s *statement) onBehalf(sql string) sqltext.Statement {
	return sqltext.Statement{File: s.File, SQL: sql, Wraps: &s.Statement}
}

// sentAs is like onBehalf, for SQL that runs s, and so has its mark and its variables.
func (s *statement) sentAs(sql string) sqltext.Statement {
	sent := s.Statement
	sent.SQL, sent.Wraps = sql, &s.Statement
	return sent
}

// own returns statements of pawl's own. An error in one says what it was doing.
func own(doing string, commands ...string) (statements []sqltext.Statement) {
	for _, sql := range commands {
		statements = append(statements, sqltext.Statement{File: doing, SQL: sql})
	}
	return statements
}

func (r *run) call(routine string, arguments ...string) string {
	return "CALL " + r.routines + routine + "(" + strings.Join(arguments, ", ") + ")"
}

// wrap returns a call of a routine, with sql as its last argument. It copies sql only once, since that can be long.
func (r *run) wrap(sql, routine string, arguments ...string) string {
	tag := sqltext.DollarTag(sql)
	return strings.TrimSuffix(r.call(routine, append(arguments, tag)...), ")") + sql + tag + ")"
}

func block(body string) string { return "DO " + sqltext.DollarQuote("\n"+body+"\n") }

func text(value string) string { return dialect.QuoteText(value) }

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// textArray is one literal, which the server reads much faster than ARRAY[...].
func textArray(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = `"` + arrayEscapes.Replace(item) + `"`
	}
	return text("{" + strings.Join(quoted, ",") + "}")
}
