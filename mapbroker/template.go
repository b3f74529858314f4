package mapbroker

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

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

// statement is one of the template's or a migration's, with what is known of it.
type statement struct {
	sqltext.Statement
	action  action
	object  object
	effects []effect

	// variant is an index into the settings' variants.
	variant int

	// destroys is set if it drops something, even a column, and retypes if it may
	// change a column's type.
	destroys, retypes bool

	traits traits // for alterTable
	unique bool   // for an index
	inputs int    // for a function
	body   string // for createFunction
	fires  bool   // for createFunction, if it is for triggers
	calls  name   // for a trigger

	// transient is set for a function that the template goes on to drop.
	transient bool

	// definition is the checksum of the statement that defines a view or trigger.
	definition string

	// drops are the earlier statements that make room for a view or trigger. They
	// run only if it has changed.
	drops []*statement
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
}

// function is a name, and the statements that give its signatures.
type function struct {
	name
	overloads []*statement
}

func parseTemplate(file, text string, variants []Variant) (*template, error) {
	t := &template{byName: map[name]*function{}, text: text}
	var checksums []string
	var tokens sqltext.Cursor
	for i, variant := range variants {
		if err := variant.checkNameLengths(file, text); err != nil {
			return nil, err
		}
		expanded := variant.Expand(text)
		statements, err := parseVariant(file, expanded)
		if err != nil {
			return nil, err
		}
		checksums = append(checksums, dialect.Checksum(expanded))
		for _, parsed := range statements {
			tokens = definitionTokens(parsed, tokens)
			s := classify(parsed, tokens)
			if err := s.checkInTemplate(tokens); err != nil {
				return nil, err
			}
			s.variant = i
			t.statements = append(t.statements, s)
		}
	}
	if len(t.statements) == 0 {
		return nil, fmt.Errorf("%s: the template is empty: write the whole schema there, as a fresh install gets it", file)
	}
	t.fingerprint = digest(strings.Join(checksums, " "))
	t.takeInventory()
	t.postponeDrops()
	return t, t.checkCollisions(variants)
}

func parseVariant(file, expanded string) ([]sqltext.Statement, error) {
	script, err := dialect.Parse(file, expanded)
	if err != nil {
		return nil, err
	}
	for _, directive := range script.Directives {
		if directive.Name == "min-build" {
			return nil, fmt.Errorf("%s:%d: pawl:min-build belongs to a version: put it in a migration", file, directive.Line)
		}
	}
	return script.InOneTransaction()
}

func classify(parsed sqltext.Statement, c sqltext.Cursor) *statement {
	s := &statement{Statement: parsed, effects: effectsIn(c)}
	if !c.At("create") {
		s.destroys, s.retypes = c.Has("drop"), c.Has("alter") && c.Has("type")
	}
	switch {
	case c.Accept("create"):
		s.classifyCreate(c)
	case c.Accept("drop"):
		if s.object = readObject(&c); s.object.kind == kindFunction && !c.Has("cascade") {
			s.action = dropFunction
		}
		if s.inputs = anyInputs; c.At("(") {
			s.inputs = countInputs(c)
		}
	case c.At("alter", "table"):
		c.Accept("alter")
		s.object = readObject(&c)
		if s.traits.read(c) {
			s.action = alterTable
		}
	case adjustsFunctions(c):
		s.action = adjustFunction
	}
	return s
}

func (s *statement) classifyCreate(c sqltext.Cursor) {
	head := c
	s.object, s.unique = readObject(&c), head.At("unique")
	switch kind := s.object.kind; {
	case kind == kindFunction:
		s.action, s.inputs, s.body = createFunction, countInputs(c), bodyIn(c)
		c.SkipPast("returns")
		s.fires = c.At("trigger")
	case kind == kindTrigger || kind == kindView && !head.At("materialized"):
		s.action, s.definition = define, dialect.Checksum(s.SQL)
		if c.SkipPast("execute"); c.AcceptAny("function", "procedure") {
			s.calls = readName(&c)
		}
	case kind.isRelation():
		s.action = createRelation
	}
}

// traits are what an ALTER TABLE makes true of a table, and what it makes untrue,
// as pawl_run_alter spells them.
type traits struct{ wanted, unwanted []string }

// read reports whether the traits tell all that the clauses after the table's name do.
func (t *traits) read(c sqltext.Cursor) bool {
	for _, clause := range c.List() {
		switch {
		case clause.Accept("add", "column", "if", "not", "exists"), clause.Accept("add", "if", "not", "exists"):
			t.wanted = append(t.wanted, "column "+clause.Identifier())
		case clause.Accept("drop", "column", "if", "exists"), clause.Accept("drop", "if", "exists"):
			t.unwanted = append(t.unwanted, "column "+clause.Identifier())
		case clause.Accept("drop", "constraint", "if", "exists"):
			t.unwanted = append(t.unwanted, "constraint "+clause.Identifier())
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

// adjustsFunctions recognises a grant, comment or ALTER that is about functions,
// and a DO block that holds such statements and changes nothing else.
func adjustsFunctions(c sqltext.Cursor) bool {
	adjusts := false
	for i := range c {
		rest := c[i:]
		if rest.Accept("on", "all") && rest.AcceptAny("functions", "procedures", "routines") {
			adjusts = true
		} else if rest = c[i:]; rest.AcceptAny("on", "alter") && kinds[rest.Identifier()] == kindFunction {
			adjusts = true
		}
	}
	changesMore := c.At("do") && slices.ContainsFunc([]string{"create", "drop", "table", "insert", "update", "delete"}, c.Has)
	return adjusts && !changesMore && !c.At("alter", "default") && !c.Has("rename")
}

var leftoverPlaceholder = regexp.MustCompile(`__[A-Z][A-Z0-9]*(_[A-Z0-9]+)*__`)

func (s *statement) checkInTemplate(tokens sqltext.Cursor) error {
	if s.action == createRelation && s.object.kind == kindIndex && s.object.name.name == "" {
		return faultAt(s.Statement, "an index with no name would be built again each time the template runs: name it")
	}
	if len(tokens) == 0 && slices.Contains(s.Settings(), "search_path") {
		return faultAt(s.Statement, "the template cannot set search_path, since pawl looks for its objects beside the version table: use WithSchema (--schema), or qualify the names")
	}
	for _, token := range tokens {
		if token.Kind != sqltext.Word || tokens.At("do") || !strings.Contains(token.Text, "__") {
			continue
		}
		if unknown := leftoverPlaceholder.FindString(token.Text); unknown != "" {
			return faultAt(s.Statement, "no variant has a value for "+unknown+": correct the placeholder, or add it to the variants")
		}
	}
	return nil
}
