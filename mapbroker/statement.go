package mapbroker

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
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

// statement is a statement of the template or of a migration, with what its first words say of it.
// The grammar is the server's business: what pawl does not recognise runs as written.
type statement struct {
	sqltext.Statement
	action action
	object object

	// place counts the template's statements from 1, and variant is an index into the settings' variants.
	place, variant int

	// made and removed are the objects that it creates and drops, also within a DO block. A renamed
	// one is in both. renamed has the schema, the old name and the new name of each renamed table.
	made, removed []object
	renamed       []string

	// served are the tables that it fills or adds to. swept are the kinds of which it grants or revokes ALL.
	served, swept []string

	// destroys is set if the statement may drop or change something, so that what uses that is in its way.
	destroys bool

	// adjusts is set if the statement grants, revokes or otherwise changes something of a function.
	adjusts bool

	// dropped is set for a view or trigger that the template drops before it defines it.
	dropped bool

	// wanted and unwanted are what an ALTER TABLE makes true and untrue, as pawl_run_alter spells them.
	wanted, unwanted []string

	// function is the function that the statement creates or drops. given lists every function that it
	// creates, since a DO block can create several.
	function signature
	given    []signature
}

func classify(parsed sqltext.Statement) *statement {
	s, onlyAdjusts := &statement{Statement: parsed}, true
	eachCommand(s.SQL, isBlock(parsed), func(verb string, c sqlparse.Cursor) {
		s.action = s.read(verb, c)
		s.adjusts, onlyAdjusts = s.adjusts || s.action == adjustFunction, onlyAdjusts && s.action == adjustFunction
	})
	if isBlock(parsed) && !onlyAdjusts {
		s.action, s.object = runAsWritten, object{}
	}
	return s
}

// read notes which objects one command is about, and returns how the command would run by itself.
func (s *statement) read(verb string, c sqlparse.Cursor) action {
	switch verb {
	case "create":
		return s.readCreate(c)
	case "alter":
		return s.readAlter(c)
	case "drop":
		s.object = readObject(&c)
		s.destroys, s.removed = true, append(s.removed, s.object)
		for _, item := range c.List()[1:] {
			s.removed = append(s.removed, object{kind: s.object.kind, name: readName(&item)})
		}
		if s.function = readSignature(s.object.name, c); s.object.kind == kindFunction && !c.Has("cascade") {
			return dropFunction
		}
	case "insert", "merge", "update":
		c.Accept("into")
		s.serve(readName(&c).name)
	case "grant", "revoke", "comment":
		c.SkipPast("on")
		sweeps := c.Accept("all")
		kind := kinds[strings.TrimSuffix(c.Identifier(), "s")]
		if sweeps {
			s.swept = append(s.swept, string(kind))
		}
		if kind == kindFunction {
			return adjustFunction
		}
	}
	return runAsWritten
}

func (s *statement) serve(table string) {
	if table != "" && !slices.Contains(s.served, table) {
		s.served = append(s.served, table)
	}
}

func (s *statement) readCreate(c sqlparse.Cursor) action {
	s.object = readObject(&c)
	s.made = append(s.made, s.object)
	if s.object.kind == kindRule {
		// It serves no table: one that is made early must not lose a migration's rows to it.
		return runAsWritten
	}
	if s.serve(s.object.table); c.Accept("partition", "of") {
		s.serve(readName(&c).name)
	}
	switch s.object.kind {
	case "", "type":
		return runAsWritten
	case kindFunction:
		s.function = readSignature(s.object.name, c)
		s.given = append(s.given, s.function)
		return createFunction
	case kindView, kindTrigger:
		return define
	}
	return createRelation
}

func (s *statement) readAlter(c sqlparse.Cursor) action {
	s.destroys = s.destroys || c.Has("drop") || c.Has("type")
	s.object = readObject(&c)
	s.serve(s.object.name.name)
	moved := s.object
	switch {
	case c.Accept("rename", "to"):
		if moved.name.name = readName(&c).name; moved.kind == kindTable {
			s.renamed = append(s.renamed, moved.schema, s.object.name.name, moved.name.name)
		}
	case c.Accept("set", "schema"):
		moved.schema = c.Identifier()
	case moved.kind == kindFunction:
		if !c.Has("rename") {
			return adjustFunction
		}
	case moved.kind == kindTable && s.readTraits(c):
		return alterTable
	}
	if moved != s.object {
		s.made, s.removed = append(s.made, moved), append(s.removed, s.object)
	}
	return runAsWritten
}

// readTraits reads the clauses that follow a table's name, and reports whether it knows all that they do.
func (s *statement) readTraits(c sqlparse.Cursor) bool {
	for _, clause := range c.List() {
		switch {
		case acceptNewColumn(&clause):
			s.wanted = append(s.wanted, "column "+readName(&clause).name)
		case clause.Accept("drop", "column", "if", "exists"), clause.Accept("drop", "if", "exists"):
			s.unwanted = append(s.unwanted, "column "+readName(&clause).name)
		case clause.Accept("drop", "constraint", "if", "exists"):
			s.unwanted = append(s.unwanted, "constraint "+readName(&clause).name)
		case clause.Accept("owner", "to"):
			s.wanted = append(s.wanted, "owner to "+clause.Identifier())
		case clause.At("replica", "identity", "full"), clause.At("enable", "row"), clause.At("force", "row"):
			s.wanted = append(s.wanted, folded(spell(clause)))
		case clause.Accept("alter", "column"), clause.Accept("alter"):
			column := clause.Identifier()
			s.wanted = append(s.wanted, "alter "+column+" "+folded(spell(clause)))
		default:
			return false
		}
	}
	return true
}

func acceptNewColumn(c *sqlparse.Cursor) bool {
	return c.Accept("add", "column", "if", "not", "exists") || c.Accept("add", "if", "not", "exists")
}

// onlyAddsColumns recognises an ALTER TABLE that is made of ADD COLUMN IF NOT EXISTS, and so can run twice.
func (s *statement) onlyAddsColumns() bool {
	doesMore := func(trait string) bool { return !strings.HasPrefix(trait, "column ") }
	return s.action == alterTable && len(s.unwanted) == 0 && !slices.ContainsFunc(s.wanted, doesMore)
}

func (s *statement) isUnique() bool { return s.HasPrefix(dialect, "create", "unique") }
