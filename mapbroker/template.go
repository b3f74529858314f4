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
	addColumns            // unless they exist
	define                // a view or trigger, unless it is unchanged
	dropToDefine          // the same, for the DROP that makes room for it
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

	columns []string // for addColumns
	unique  bool     // for an index
	inputs  int      // for a function
	body    string   // for createFunction

	// transient is set for a function that the template goes on to drop.
	transient bool

	// definition is the checksum of the statement that defines a view or trigger.
	definition string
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
	var tokens cursor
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
	return t, nil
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

func classify(parsed sqltext.Statement, c cursor) *statement {
	s := &statement{Statement: parsed, effects: c.effects()}
	if !c.at("create") {
		s.destroys, s.retypes = c.has("drop"), c.has("alter") && c.has("type")
	}
	switch {
	case c.accept("create"):
		s.classifyCreate(c)
	case c.accept("drop"):
		if s.object = c.object(); s.object.kind == kindFunction && !c.has("cascade") {
			s.action = dropFunction
		}
		if s.inputs = anyInputs; c.at("(") {
			s.inputs = c.inputs()
		}
	case c.at("alter", "table"):
		c.accept("alter")
		s.object = c.object()
		if s.columns = c.addedColumns(); s.columns != nil {
			s.action = addColumns
		}
	case c.adjustsFunctions():
		s.action = adjustFunction
	}
	return s
}

func (s *statement) classifyCreate(c cursor) {
	head := c
	s.object, s.unique = c.object(), head.at("unique")
	switch kind := s.object.kind; {
	case kind == kindFunction:
		s.action, s.inputs, s.body = createFunction, c.inputs(), c.body()
	case kind == kindTrigger || kind == kindView && !head.at("materialized"):
		s.action, s.definition = define, dialect.Checksum(s.SQL)
	case kind.isRelation():
		s.action = createRelation
	}
}

// addedColumns returns nil unless all that follows the table's name is ADD COLUMN
// IF NOT EXISTS.
func (c cursor) addedColumns() []string {
	var columns []string
	for _, item := range c.list() {
		if !item.accept("add", "column", "if", "not", "exists") && !item.accept("add", "if", "not", "exists") {
			return nil
		}
		columns = append(columns, item.identifier())
	}
	return columns
}

// adjustsFunctions recognises a grant, comment or ALTER that is about functions,
// and a DO block that holds such statements and changes nothing else.
func (c cursor) adjustsFunctions() bool {
	adjusts := false
	for i := range c {
		rest := c[i:]
		if rest.accept("on", "all") && rest.acceptAny("functions", "procedures", "routines") {
			adjusts = true
		} else if rest = c[i:]; rest.acceptAny("on", "alter") && kinds[rest.identifier()] == kindFunction {
			adjusts = true
		}
	}
	changesMore := c.at("do") && slices.ContainsFunc([]string{"create", "drop", "table", "insert", "update", "delete"}, c.has)
	return adjusts && !changesMore && !c.at("alter", "default") && !c.has("rename")
}

var leftoverPlaceholder = regexp.MustCompile(`__[A-Z][A-Z0-9]*(_[A-Z0-9]+)*__`)

func (s *statement) checkInTemplate(tokens cursor) error {
	if s.action == createRelation && s.object.kind == kindIndex && s.object.name.name == "" {
		return faultAt(s.Statement, "an index with no name would be built again each time the template runs: name it")
	}
	if len(tokens) == 0 && slices.Contains(s.Settings(), "search_path") {
		return faultAt(s.Statement, "the template cannot set search_path, since pawl looks for its objects beside the version table: use WithSchema (--schema), or qualify the names")
	}
	for _, token := range tokens {
		if token.Kind != sqltext.Word || tokens.at("do") || !strings.Contains(token.Text, "__") {
			continue
		}
		if unknown := leftoverPlaceholder.FindString(token.Text); unknown != "" {
			return faultAt(s.Statement, "no variant has a value for "+unknown+": correct the placeholder, or add it to the variants")
		}
	}
	return nil
}

// takeInventory works out what exists once the template has run.
func (t *template) takeInventory() {
	type identity struct {
		slot
		table string
	}
	created := map[name]*statement{}
	drops := map[identity]*statement{}
	for _, s := range t.statements {
		id := identity{s.object.slot(), s.object.table}
		switch {
		case s.action == createFunction:
			t.addOverload(s)
		case s.destroys && s.object.kind == kindFunction && t.byName[s.object.name] != nil:
			for _, o := range t.byName[s.object.name].overloads {
				o.transient = o.transient || s.inputs == anyInputs || s.inputs == o.inputs
			}
		case s.action == define && drops[id] != nil:
			drops[id].action, drops[id].definition = dropToDefine, s.definition
		case s.action == runAsWritten && s.destroys && len(s.effects) == 1 && s.effects[0].removed:
			drops[id] = s
		}
		for _, e := range s.effects {
			if e.removed && e.kind.isRelation() {
				delete(created, e.name)
			}
		}
		if s.object.kind.isRelation() && (s.action == createRelation || s.action == define) {
			created[s.object.name] = s
		}
	}
	for _, s := range t.statements {
		// The index of a table that is not the template's may lie in another schema.
		onOwnTable := s.object.kind != kindIndex || created[name{s.object.schema, s.object.table}] != nil
		if created[s.object.name] == s && onOwnTable {
			t.relations = append(t.relations, s)
		}
	}
}

func (t *template) addOverload(s *statement) {
	f := t.byName[s.object.name]
	if f == nil {
		f = &function{name: s.object.name}
		t.byName[f.name], t.functions = f, append(t.functions, f)
	}
	f.overloads = append(f.overloads, s)
}
