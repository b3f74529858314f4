package sqlwork

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Catalog is what the database says of its objects, by their names in lower case.
//
// MySQL cannot undo DDL, and SQLite has one lock for everything, so neither can
// report what a migration has touched. Every name in a statement therefore
// counts, along with all that the catalog shows it to lead to. A column that has
// the name of a table can make a migration wait, and never makes it go wrong.
type Catalog struct {
	// exists holds every table, view, routine, trigger and index. lasting holds the tables that have no
	// transactions.
	exists, lasting map[string]bool

	// code has the text of views and routines, which is empty if the role may not see it. Another database
	// counts as such code, under its name and a dot, and so does the catalog itself.
	// triggers has the text of each table's triggers, at least from the event onwards.
	// tableOf has the table of each index and trigger.
	code, triggers map[string][]string
	tableOf        map[string]string

	// cascades has the tables that a foreign key's action changes along with a table.
	// related has those at the other end of any of its foreign keys.
	cascades, related map[string][]string

	// OnDelete has a row for each column of a foreign key that acts on a delete:
	// the parent table, the child table, the child's column, and the action.
	OnDelete driver.Rows

	// OnUpdate has the same for an update, with the parent's column in place of the action.
	OnUpdate driver.Rows

	// CheckedAtEnd has the foreign keys that are checked once a statement has changed all its rows:
	// the parent table, the child table, and the action on a delete.
	CheckedAtEnd driver.Rows

	// HidesTriggers is set if the role may not see the triggers.
	HidesTriggers bool
}

// NewCatalog takes rows of a kind, a name and a detail. The kinds are "table" and "lasting"; "code"
// and "trigger", with the text; "part", with its table; and "cascade" and "key", with the child table.
func NewCatalog(rows driver.Rows) *Catalog {
	c := &Catalog{
		exists: map[string]bool{}, lasting: map[string]bool{}, tableOf: map[string]string{},
		code: map[string][]string{}, triggers: map[string][]string{},
		cascades: map[string][]string{}, related: map[string][]string{},
	}
	for _, row := range rows {
		kind, name, other := row[0], strings.ToLower(row[1]), strings.ToLower(row[2])
		c.exists[name] = true
		switch kind {
		case "lasting":
			c.lasting[name] = true
		case "code":
			c.code[name] = append(c.code[name], row[2])
		case "trigger":
			c.triggers[name] = append(c.triggers[name], row[2])
		case "part":
			c.tableOf[name] = other
		case "cascade":
			c.cascades[name] = append(c.cascades[name], other)
			fallthrough
		case "key":
			c.related[name], c.related[other] = append(c.related[name], other), append(c.related[other], name)
		}
	}
	return c
}

// reach is all that a statement may use.
type reach struct {
	names map[string]bool

	// texts are the statement's own, and then the stored code behind it.
	texts []string

	// unseen is set if the statement may use more objects, which cannot be listed.
	unseen bool
}

// reachOf follows a text through views and routines. If it may write rows, it also follows triggers and cascades.
func (s Site) reachOf(c *Catalog, text string, writes bool) reach {
	r := reach{names: map[string]bool{}, texts: []string{text}, unseen: writes && c.HidesTriggers}
	var visit func(name string)
	visit = func(name string) {
		if r.names[name] {
			return
		}
		r.names[name], r.texts = true, append(r.texts, c.code[name]...)
		if table, found := c.tableOf[name]; found {
			visit(table)
		}
		if writes {
			r.texts = append(r.texts, c.triggers[name]...)
			for _, child := range c.cascades[name] {
				visit(child)
			}
		}
	}
	for i := 0; i < len(r.texts); i++ {
		r.unseen = r.unseen || r.texts[i] == ""
		previous := ""
		for token := range s.Tokens(r.texts[i]) {
			// SQLite takes a string for a name, and so does MySQL under ANSI_QUOTES.
			if token.IsName() || token.Kind == sqltext.String {
				previous = strings.ToLower(token.Value())
				visit(previous)
			} else if token.Is(".") {
				visit(previous + ".")
			}
			r.unseen = r.unseen || writes && s.Dialect == sqltext.MySQL && token.Is("execute")
		}
	}
	return r
}

// touches reports whether a statement that is about to run may use what a job uses.
func (r reach) touches(job driver.Job) bool {
	return r.unseen || job.Opaque || slices.ContainsFunc(job.Tables, func(name string) bool { return r.names[name] })
}

// withRelated adds the tables that foreign keys make a write check.
func (r reach) withRelated(c *Catalog) reach {
	var more []string
	for name := range r.names {
		more = append(more, c.related[name]...)
	}
	for _, name := range more {
		r.names[name] = true
	}
	return r
}

// readsTable reports whether a text has a table's name where SQL expects a table. It ignores the
// name at the offsets of the tokens in except.
func (s Site) readsTable(text, table string, except ...sqltext.Token) bool {
	var (
		earlier, previous sqltext.Token

		// inList says, for each bracket that is open, whether a list of tables is being read.
		inList = []bool{false}
	)
	for token := range s.Tokens(text) {
		listing := &inList[len(inList)-1]
		atTable := previous.IsAny("from", "join", "straight_join", "in") || *listing && previous.IsAny(",", "(") ||
			*listing && previous.Is(".") && strings.EqualFold(earlier.Value(), s.Schema)
		switch {
		case token.Is("("):
			inList = append(inList, atTable && !previous.Is("in"))
		case token.Is(")") && len(inList) > 1:
			inList = inList[:len(inList)-1]
		case token.Is("from"):
			*listing = true
		case token.IsAny("select", "where", "group", "order", "having", "set", "update"):
			*listing = false
		case atTable && strings.EqualFold(token.Value(), table) && !slices.Contains(except, token):
			return true
		}
		earlier, previous = previous, token
	}
	return false
}
