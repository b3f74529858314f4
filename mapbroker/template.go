package mapbroker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// action is how a statement is run.
type action uint8

const (
	runAsWritten   action = iota
	createRelation        // unless it exists
	alterTable            // unless the table is already so
	define                // a view or trigger, unless it is unchanged
	dropToDefine          // only if the statement that defines the object again needs it
	createFunction        // retiring what it supersedes
	dropFunction          // by retiring it
	adjustFunction        // a grant, comment or other change to functions
)

// statement is a statement of the template or of a migration, with what is known of it.
type statement struct {
	sqltext.Statement
	action action
	object object

	// place counts the template's statements from 1. It is 0 in a migration.
	place int

	// variant is an index into the settings' variants.
	variant int

	// made and removed are the objects that it creates and drops, also within a DO
	// block. A renamed one is in both. renamed has the tables' old and new names.
	made, removed []object
	renamed       [][2]name

	// served are the tables that it fills or adds to.
	served []string

	// swept has "table" or "function" if it grants or revokes on all of those in a schema.
	swept []string

	// destroys is set if the statement may drop or change something, so that objects which use that
	// thing are in its way. reshaped are the columns that it drops, renames or gives another type.
	destroys bool
	reshaped []string

	traits traits // for alterTable
	unique bool   // for an index
	inputs int    // for a function
	body   string // for createFunction

	// overloads are the functions that a DO block creates. A function's givenBy is that
	// block, or else the function's own statement.
	overloads []*statement
	givenBy   *statement

	// transient is set for a function that may not be there once the template has run.
	transient bool

	// dropped is set for a view or trigger that the template drops before it defines it.
	dropped bool
}

// anyInputs is for a DROP FUNCTION that lists no arguments.
const anyInputs = -1

// template is schema.sql, expanded for each variant in turn.
type template struct {
	fingerprint string
	statements  []*statement

	// relations are the statements whose tables, indexes, views and sequences
	// the probe looks for.
	relations []*statement

	functions []*function
	byName    map[name]*function

	// text is the file, with its placeholders.
	text string

	longNames longNames
}

// function is a name, and the statements that give its signatures.
type function struct {
	name
	overloads []*statement
}

func parseTemplate(files *engine.Files, file, text string, variants []Variant, longNames longNames) (*template, error) {
	t := &template{byName: map[name]*function{}, text: text, longNames: longNames}
	var checksums []string
	for i, variant := range variants {
		expanded := variant.Expand(text)
		statements, err := parseVariant(files, file, expanded)
		if err != nil {
			return nil, err
		}
		checksums = append(checksums, dialect.Checksum(expanded))
		for _, parsed := range statements {
			s := classify(parsed)
			if err := cmp.Or(s.checkInTemplate(), checkExpanded(parsed, longNames)); err != nil {
				return nil, err
			}
			s.variant, s.place = i, len(t.statements)+1
			t.statements = append(t.statements, s)
		}
	}
	if len(t.statements) == 0 {
		return nil, source.Errorf(file, 0,
			"the template is empty: write the whole schema there, as a fresh install gets it")
	}
	t.fingerprint = digest(strings.Join(checksums, " "))
	t.takeInventory()
	t.postponeDrops()
	return t, t.checkCollisions(variants)
}

func parseVariant(files *engine.Files, file, expanded string) ([]sqltext.Statement, error) {
	script, err := files.Parse(file, expanded)
	if err != nil {
		return nil, err
	}
	for _, directive := range script.Directives {
		if directive.Name == "min-build" {
			return nil, source.Errorf(file, directive.Line,
				"pawl:min-build belongs to a version: put it in a migration")
		}
	}
	return script.InOneTransaction()
}

// classify reads the first words of a statement, and of those in a DO block.
func classify(parsed sqltext.Statement) *statement {
	s := &statement{Statement: parsed}
	s.givenBy = s
	isBlock := parsed.HasPrefix(dialect, "do")
	adjusts, doesMore := false, false
	for c := range clauses(parsed) {
		s.noteChanges(c)
		if adjustsFunctions(c) {
			adjusts = true
		} else {
			doesMore = true
		}
		if !isBlock {
			s.chooseAction(c)
		} else if c.At("create") {
			inner := &statement{transient: true, givenBy: s}
			if inner.chooseAction(c); inner.action == createFunction {
				s.overloads = append(s.overloads, inner)
			}
		}
	}
	if adjusts && !doesMore {
		s.action = adjustFunction
	}
	return s
}

func (s *statement) chooseAction(c sqlparse.Cursor) {
	whole := len(c) < maxClause
	switch head := c; {
	case c.Accept("create"):
		s.object, s.unique = readObject(&c), head.At("create", "unique")
		switch kind := s.object.kind; {
		case kind == kindFunction:
			s.action, s.inputs, s.body = createFunction, countInputs(c), bodyIn(c)
		case kind == kindTrigger || kind == kindView && !head.At("create", "materialized"):
			s.action = define
		case kind.isRelation():
			s.action = createRelation
		}
	case c.Accept("drop"):
		if s.object = readObject(&c); s.object.kind == kindFunction && !c.Has("cascade") {
			s.action = dropFunction
		}
		if s.inputs = anyInputs; c.At("(") {
			s.inputs = countInputs(c)
		}
	case c.At("alter", "table"):
		c.Accept("alter")
		if s.object = readObject(&c); whole && s.traits.read(c) {
			s.action = alterTable
		}
	}
}

// noteChanges reads which objects one command is about.
func (s *statement) noteChanges(c sqlparse.Cursor) {
	serve := func(table string) {
		if table != "" && !slices.Contains(s.served, table) {
			s.served = append(s.served, table)
		}
	}
	switch {
	case c.Accept("create"):
		made := readObject(&c)
		s.made = append(s.made, made)
		if serve(made.table); c.Accept("partition", "of") {
			serve(readName(&c).name)
		}
	case c.Accept("drop"):
		first := readObject(&c)
		s.destroys, s.removed = true, append(s.removed, first)
		for _, item := range c.List()[1:] {
			s.removed = append(s.removed, object{kind: first.kind, name: readName(&item)})
		}
	case c.Accept("alter"):
		s.destroys = s.destroys || c.Has("drop") || c.Has("type")
		altered := readObject(&c)
		serve(altered.name.name)
		s.noteAlteration(altered, c)
	case c.Accept("insert", "into"), c.Accept("merge", "into"), c.Accept("update"):
		serve(readName(&c).name)
	case c.AcceptAny("grant", "revoke") && c.SkipPast("on") && c.Accept("all"):
		if c.At("tables") {
			s.swept = append(s.swept, "table")
		} else if !c.At("sequences") {
			s.swept = append(s.swept, "function")
		}
	}
}

func (s *statement) noteAlteration(altered object, c sqlparse.Cursor) {
	moved := altered
	switch {
	case c.Accept("rename", "to"):
		if moved.name.name = readName(&c).name; altered.kind == kindTable {
			s.renamed = append(s.renamed, [2]name{altered.name, moved.name})
		}
	case c.Accept("set", "schema"):
		moved.schema = c.Identifier()
	default:
		for _, clause := range c.List() {
			verb := clause.Identifier()
			clause.Accept("column")
			clause.Accept("if", "exists")
			column := readName(&clause).name
			if verb == "drop" || verb == "rename" || clause.At("type") || clause.At("set", "data") {
				s.reshaped = append(s.reshaped, column)
			}
		}
	}
	if moved != altered {
		s.made, s.removed = append(s.made, moved), append(s.removed, altered)
	}
}

// traits are what an ALTER TABLE makes true of a table, and what it makes untrue,
// as pawl_run_alter spells them.
type traits struct{ wanted, unwanted []string }

// read adds the traits of the clauses that follow the table's name. It reports whether
// the traits cover all that those clauses do.
func (t *traits) read(c sqlparse.Cursor) bool {
	for _, clause := range c.List() {
		switch {
		case clause.Accept("add", "column", "if", "not", "exists"), clause.Accept("add", "if", "not", "exists"):
			t.wanted = append(t.wanted, "column "+readName(&clause).name)
		case clause.Accept("drop", "column", "if", "exists"), clause.Accept("drop", "if", "exists"):
			t.unwanted = append(t.unwanted, "column "+readName(&clause).name)
		case clause.Accept("drop", "constraint", "if", "exists"):
			t.unwanted = append(t.unwanted, "constraint "+readName(&clause).name)
		case clause.Accept("owner", "to"):
			t.wanted = append(t.wanted, "owner "+clause.Identifier())
		case clause.At("replica", "identity", "full"):
			t.wanted = append(t.wanted, "replica identity full")
		case clause.At("enable", "row"), clause.At("force", "row"):
			t.wanted = append(t.wanted, clause.Identifier()+" row level security")
		case clause.Accept("alter", "column"), clause.Accept("alter"):
			if t.wanted = append(t.wanted, "not null "+clause.Identifier()); !clause.At("set", "not", "null") {
				return false
			}
		default:
			return false
		}
	}
	return true
}

// adjustsFunctions recognises a grant, comment or ALTER that is about functions.
func adjustsFunctions(c sqlparse.Cursor) bool {
	if !c.Accept("alter") && (!c.AcceptAny("grant", "revoke", "comment") || !c.SkipPast("on")) {
		return false
	}
	c.Accept("all")
	return kinds[strings.TrimSuffix(c.Identifier(), "s")] == kindFunction && !c.Has("rename")
}

func (s *statement) checkInTemplate() error {
	if s.Rows != nil {
		return s.Refuse("a COPY would add its rows again each time the template runs: write INSERT … ON CONFLICT DO NOTHING")
	}
	if s.action == createRelation && s.object.kind == kindIndex && s.object.name.name == "" {
		return s.Refuse("an index with no name would be built again each time the template runs: name it")
	}
	if !s.StartsWith(dialect, "create", "do") && slices.Contains(s.Settings(), "search_path") {
		return s.Refuse("the template cannot set search_path, since pawl looks for its objects beside the version table: " +
			"use WithSchema (--schema), or qualify the names")
	}
	return nil
}
