package mapbroker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// template is schema.sql, expanded for each variant in turn.
type template struct {
	// text is the file, with its placeholders.
	path, text  string
	fingerprint string
	statements  []*statement
	longNames   longNames

	// relations are the statements whose tables, indexes, views and sequences the probe looks for.
	relations []*statement

	// functions are the names of the functions that have statements of their own, in order. signatures has those
	// statements, unless the template drops the function again. givers has them all, and the DO blocks too.
	functions          []name
	signatures, givers map[name][]*statement
}

func (p *policy) readTemplate() error {
	var checksums []string
	for i, variant := range p.variants {
		expanded := variant.Expand(p.text)
		script, err := p.files.Parse(p.path, expanded)
		if err != nil {
			return err
		}
		checksums = append(checksums, dialect.Checksum(expanded))
		for _, directive := range script.Directives {
			if directive.Name == "min-build" {
				return source.Errorf(p.path, directive.Line, "pawl:min-build belongs to a version: %w",
					advice.Of("put it in a migration"))
			}
		}
		statements, err := script.InOneTransaction()
		if err != nil {
			return err
		}
		for _, parsed := range statements {
			s := classify(parsed)
			if err := cmp.Or(s.checkInTemplate(), p.longNames.check(parsed)); err != nil {
				return err
			}
			s.variant, s.place = i, len(p.statements)+1
			p.statements = append(p.statements, s)
		}
	}
	if len(p.statements) == 0 {
		return source.Errorf(p.path, 0, "the template is empty: %w",
			advice.Of("write the whole schema there, as a fresh install gets it"))
	}
	p.fingerprint = digest(strings.Join(checksums, " "))
	p.listRelations()
	p.listFunctions()
	p.postponeDrops()
	return p.checkCollisions()
}

func (s *statement) checkInTemplate() error {
	switch {
	case s.Rows != nil:
		return s.Refuse("a COPY would add its rows again each time the template runs").
			Advise("write INSERT … ON CONFLICT DO NOTHING")
	case s.action == createRelation && s.object.kind == kindIndex && s.object.name.name == "":
		return s.Refuse("an index with no name would be built again each time the template runs").
			Advise("name it")
	case !s.StartsWith(dialect, "create", "do") && slices.Contains(s.Settings(), "search_path"):
		return s.Refuse(
			"the template cannot set search_path, since pawl looks for its objects beside the version table").
			Advise("use WithSchema (--schema), or qualify the names")
	}
	return nil
}

func (s *statement) createsRelation() bool {
	return s.action == createRelation || s.action == define && s.object.kind == kindView
}

// listRelations works out which relations exist once the template has run.
func (t *template) listRelations() {
	created := map[name]*statement{}
	for _, s := range t.statements {
		for _, o := range s.removed {
			if o.kind != "" && o.kind != kindFunction && o.kind != kindTrigger && o.kind != kindRule {
				delete(created, o.name)
			}
		}
		if s.createsRelation() {
			created[s.object.name] = s
		}
	}
	t.relations = slices.DeleteFunc(slices.Clone(t.statements), func(s *statement) bool {
		// The index of a table that is not the template's may lie in another schema.
		isElsewhere := s.object.kind == kindIndex && created[name{s.object.schema, s.object.table}] == nil
		return created[s.object.name] != s || isElsewhere
	})
}

func (t *template) listFunctions() {
	t.signatures, t.givers = map[name][]*statement{}, map[name][]*statement{}
	for _, s := range t.statements {
		for _, o := range s.made {
			if o.kind == kindFunction {
				t.givers[o.name] = append(t.givers[o.name], s)
			}
		}
		switch signatures, known := t.signatures[s.object.name]; {
		case s.action == createFunction:
			if t.signatures[s.object.name] = append(signatures, s); !known {
				t.functions = append(t.functions, s.object.name)
			}
		case known && len(s.removed) > 0 && s.object.kind == kindFunction:
			t.signatures[s.object.name] = slices.DeleteFunc(signatures, s.mayDrop)
		}
	}
}

// mayDrop reports whether a DROP FUNCTION has as many parameters as a CREATE, or lists none.
func (s *statement) mayDrop(create *statement) bool {
	return s.function.parameters == "" || s.function.inputs == create.function.inputs
}

// postponeDrops finds each DROP that only makes room for a later definition of the same view,
// trigger or function. A DROP does not qualify if it removes more than that object, or if a
// statement in between runs as written, since that statement may count on the object being gone.
func (t *template) postponeDrops() {
	ahead, later := map[object]bool{}, map[object]*statement{}
	for _, s := range slices.Backward(t.statements) {
		isDrop := s.HasPrefix(dialect, "drop")
		for _, o := range s.removed {
			if later[o] != nil && isDrop {
				later[o].dropped = true
			}
		}
		switch {
		case s.action == define:
			ahead[s.object], later[s.object] = true, s
		case s.action == createFunction && s == t.givers[s.object.name][0]:
			ahead[s.object] = true
		case isDrop && len(s.removed) == 1 && ahead[s.object] && !t.dropsMore(s):
			s.action = dropToDefine
		case s.action == runAsWritten || s.destroys:
			clear(ahead)
		}
	}
}

// dropsMore reports whether a DROP cascades, or means an overload that the template does not give.
func (t *template) dropsMore(drop *statement) bool {
	if drop.object.kind == kindFunction {
		return drop.action != dropFunction || !slices.ContainsFunc(t.signatures[drop.object.name], drop.mayDrop)
	}
	return drop.object.kind == kindView && namesIn(drop.SQL)["cascade"]
}

// findTable finds a table that the template creates. If there is none, it returns what the name would be.
func (t *template) findTable(unquoted string) (table name, found bool) {
	table.name = stored(folded(unquoted))
	for _, s := range t.statements {
		for _, o := range s.made {
			if o.kind == kindTable && folded(o.name.name) == folded(table.name) {
				table, found = o.name, true
			}
		}
	}
	return table, found
}

// isShared reports whether a statement is not about its own prefix's objects, as
// with CREATE EXTENSION. Other installs may be changing the same thing.
func (p *policy) isShared(s *statement) bool {
	about := s.SQL
	if s.object.kind != "" {
		// The prefix may have lost its last underscore, to be a table's name by itself.
		about = s.object.name.name + "_ " + s.object.table + "_"
	}
	return s.Kind != sqltext.Setting && !strings.Contains(folded(about), stored(folded(p.variants[s.variant].Prefix)))
}

// checkCollisions refuses prefixes under which two different names become one, as app_ + bin_log
// and app_bin_ + log do. A name that the template spells out is one that the variants are meant to share.
func (p *policy) checkCollisions() error {
	first := map[object]*statement{}
	for _, s := range p.statements {
		id := object{name: s.object.name}
		if s.action == createFunction {
			id.kind = kindFunction
		} else if !s.createsRelation() {
			continue
		}
		other := cmp.Or(first[id], s)
		if first[id] = other; other.variant != s.variant && other.Line != s.Line && !strings.Contains(p.text, id.name.name) {
			return s.Refuse(fmt.Sprintf("under the prefix %s, %v is also what line %d creates under %s",
				p.variants[s.variant].Prefix, s.object, other.Line, p.variants[other.variant].Prefix)).
				Advise("rename one, or change a prefix")
		}
	}
	return nil
}
