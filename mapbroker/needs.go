package mapbroker

import (
	"math"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// never is the index of no migration. What waits for it is left to the second pass.
const never = math.MaxInt

// reach is what a statement brings into play when it runs, or when what it makes is used.
// It errs towards too much, which only keeps the template ahead of a migration.
type reach struct {
	// names are those of the template's that it has, even in strings and bodies.
	names []string

	// writes is set if it may change rows, and so fire triggers.
	writes bool

	// hidden is set if it may use objects that it does not name.
	hidden bool
}

// links are the ways in which the template's statements depend on one another.
type links struct {
	outlines map[*statement]outline

	// about has, for each name, the statements that create, alter or seed it.
	about map[string][]*statement

	// users has, for each name, the statements that reach it.
	users map[string][]*statement

	// copiers are the statements that may carry rows from one table to another.
	copiers []*statement
}

// outline is what a statement of the template has to do with the others.
type outline struct {
	reach

	// subjects are the names that it creates or alters.
	subjects []string

	// words are its tokens, but for a function's quoted body.
	words map[string]bool

	// takesAllColumns is set if it has a * that stands for columns.
	takesAllColumns bool
}

func newLinks(t *template) *links {
	l := &links{outlines: map[*statement]outline{}, about: map[string][]*statement{}, users: map[string][]*statement{}}
	for _, s := range t.statements {
		o := newOutline(s)
		for _, subject := range o.subjects {
			l.about[subject] = append(l.about[subject], s)
		}
		l.outlines[s] = o
	}
	for _, s := range t.statements {
		o := l.outlines[s]
		o.reach = l.reachOf(s.Statement)
		for _, name := range o.names {
			l.users[name] = append(l.users[name], s)
		}
		switch {
		case !o.movesRows(s):
		case len(o.names) == 1 && t.byName[name{name: o.names[0]}] == nil:
			l.about[o.names[0]] = append(l.about[o.names[0]], s)
		case len(o.names) > 0:
			l.copiers = append(l.copiers, s)
		}
		l.outlines[s] = o
	}
	return l
}

func newOutline(s *statement) outline {
	tokens := definitionTokens(s.Statement, nil)
	o := outline{words: map[string]bool{}, subjects: subjectsIn(tokens)}
	for i, token := range tokens {
		o.words[token.Name()] = true
		o.takesAllColumns = o.takesAllColumns || token.Is("*") && !tokens[i-1].Is("(")
	}
	return o
}

// movesRows reports whether running the statement, rather than using what it makes, may write rows.
func (o outline) movesRows(s *statement) bool {
	if s.makes(kindTable) && o.words["select"] && !s.HasPrefix(dialect, "do") {
		return !o.words["no"] || !o.words["data"]
	}
	return len(o.words) == 0 || s.HasPrefix(dialect, "do") && (o.writes || o.words["perform"] || o.words["call"])
}

// generatedSuffixes end the names that the server gives to a table's sequences and indexes.
var generatedSuffixes = []string{"_seq", "_pkey", "_key", "_idx"}

func (l *links) reachOf(s sqltext.Statement) reach {
	var r reach
	note := func(name string) {
		if l.about[name] != nil && !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
	}
	var previous sqltext.Token
	descend(s.SQL, bodyAndItsStrings, func(token sqltext.Token) bool {
		word := token.Name()
		switch {
		case previous.Is("execute"):
			r.hidden = r.hidden || !slices.Contains([]string{"function", "procedure", "on"}, word)
		case previous.Is("all"):
			r.hidden = r.hidden || word == "tables" || word == "sequences"
		case !previous.Is("on"):
			r.writes = r.writes || slices.Contains([]string{"insert", "update", "delete", "merge", "truncate", "copy"}, word)
		}
		note(word)
		if slices.ContainsFunc(generatedSuffixes, func(suffix string) bool { return strings.HasSuffix(word, suffix) }) {
			for i := strings.LastIndex(word, "_"); i > 0; i = strings.LastIndex(word[:i], "_") {
				note(word[:i])
			}
		}
		previous = token
		return true
	})
	return r
}

// demand has the first migration that needs each statement of the template, directly
// or through others. The migrations are added in order.
type demand struct {
	*links
	first   map[*statement]int
	reached map[use]bool
	fired   map[string]bool

	// hiddenFrom is the first migration that may need anything at all.
	hiddenFrom int
}

type use struct {
	name    string
	written bool
}

// newDemand starts with the copiers, since any migration may change the rows that they read.
func newDemand(l *links) *demand {
	d := &demand{links: l, first: map[*statement]int{}, reached: map[use]bool{}, fired: map[string]bool{}, hiddenFrom: never}
	for _, s := range l.copiers {
		d.require(s, true, 0)
	}
	return d
}

func (d *demand) of(s *statement) int {
	if migration, needed := d.first[s]; needed {
		return migration
	}
	return never
}

func (d *demand) add(r reach, migration int) {
	if r.hidden {
		d.hiddenFrom = min(d.hiddenFrom, migration)
	}
	for _, name := range r.names {
		if u := (use{name, r.writes}); !d.reached[u] {
			d.reached[u] = true
			for _, s := range d.about[name] {
				d.require(s, r.writes, migration)
			}
		}
	}
	if r.writes {
		d.fire(r.names, migration)
	}
}

func (d *demand) require(s *statement, written bool, migration int) {
	d.first[s] = min(d.of(s), migration)
	r := d.outlines[s].reach
	r.writes = r.writes || written
	d.add(r, migration)
}

// fire requires what a write to the tables sets off: their triggers and rules, and
// those of the tables to which a foreign key or inheritance may carry it.
func (d *demand) fire(tables []string, migration int) {
	for _, table := range tables {
		if d.fired[table] {
			continue
		}
		d.fired[table] = true
		for _, s := range d.users[table] {
			switch o := d.outlines[s]; {
			case s.makes(kindTrigger), o.words["create"] && o.words["rule"] && o.words["do"]:
				d.require(s, true, migration)
			case o.words["references"], o.words["partition"], o.words["inherits"]:
				d.fire(o.subjects, migration)
			}
		}
	}
}
