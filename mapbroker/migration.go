package mapbroker

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// pending is what the migrations that are yet to run will do to the template's
// objects, so that the template's first pass can keep out of their way.
type pending struct {
	template *template
	variants []Variant

	// placed has each name that a migration creates or renames into place. If a
	// rename is the only way there, the value lists the relations it may come from.
	placed map[slot][]string

	// vacated has each name that a migration drops or renames away.
	vacated map[slot]bool

	// adjusted has each word of the grants, comments and ALTERs on functions.
	adjusted map[string]bool

	// views has the template's, and usesViews is set if a migration names one.
	views     map[string]bool
	usesViews bool

	// calls is set if a migration names one of the template's functions, which may read a view.
	calls bool

	// narrows is set if one drops a table or a part of one, which an older view may use.
	narrows bool

	// added has, for each column, the index of the first migration that adds it.
	added map[string]int
	count int

	// replaced has the index of the last migration that makes each replacement.
	replaced map[replacement]int

	symmetry symmetry
}

func newPending(t *template, variants []Variant) *pending {
	p := &pending{
		template: t, variants: variants, placed: map[slot][]string{}, vacated: map[slot]bool{},
		adjusted: map[string]bool{}, views: map[string]bool{}, added: map[string]int{}, replaced: map[replacement]int{},
		symmetry: newSymmetry(t.text, variants),
	}
	for _, s := range t.relations {
		p.views[s.object.name.name] = s.object.kind == kindView
	}
	return p
}

// add checks a migration, and takes note of what it does.
func (p *pending) add(m engine.Prepared) error {
	var mentions []mention
	seen := map[string]bool{}
	var tokens sqltext.Cursor
	for s, err := range m.Step.Statements {
		if err == nil {
			err = p.checkPlaceholders(s)
		}
		if err != nil {
			return err
		}
		for word := range objectNames(s) {
			p.usesViews = p.usesViews || p.views[word]
			p.calls = p.calls || p.template.byName[name{name: word}] != nil
			if !seen[word] && len(p.symmetry.readings(word)) > 0 {
				seen[word], mentions = true, append(mentions, mention{word, s})
			}
		}
		tokens = definitionTokens(s, tokens)
		for _, e := range effectsIn(tokens) {
			p.noteEffect(e)
		}
		for _, r := range replacementsIn(tokens) {
			p.replaced[r] = p.count
		}
		p.narrows = p.narrows || tokens.Has("table") && tokens.Has("drop")
		if tokens.At("do") && tokens.Has("execute") && tokens.Has("rename") {
			p.noteComputedRename(s)
		}
		if adjustsFunctions(tokens) {
			for _, token := range tokens {
				p.adjusted[token.Name()] = true
			}
		}
	}
	p.count++
	return p.symmetry.check(mentions, seen)
}

func (p *pending) checkPlaceholders(s sqltext.Statement) error {
	for _, key := range append(p.variants[0].keys(), prefixPlaceholder) {
		if !strings.Contains(s.SQL, key) {
			continue
		}
		for token := range deepTokens(s) {
			if strings.Contains(token.Text, key) {
				return faultAt(s, "a migration is not expanded, so it cannot hold "+key+": write the statement out for each prefix")
			}
		}
	}
	return nil
}

func (p *pending) noteEffect(e effect) {
	if e.removed {
		p.vacated[e.slot()] = true
		return
	}
	if _, again := p.added[e.name.name]; e.kind == kindColumn && !again {
		p.added[e.name.name] = p.count
	}
	earlier, chained := p.placed[slot{kindTable, e.from.name}]
	known, again := p.placed[e.slot()]
	if !e.kind.isRelation() || e.from.name == "" || e.from.schema != "" || chained && earlier == nil || again && known == nil {
		p.placed[e.slot()] = nil
		return
	}
	p.placed[e.slot()] = slices.Concat(known, earlier, []string{e.from.name})
}

// noteComputedRename is for a DO block that builds its names as it runs. Any
// relation whose name it spells, less the prefix, may be where a rename ends.
func (p *pending) noteComputedRename(s sqltext.Statement) {
	text := strings.ToLower(s.SQL)
	for _, relation := range p.template.relations {
		stem := strings.TrimPrefix(relation.object.name.name, p.variants[relation.variant].Prefix)
		if strings.Contains(text, strings.ToLower(stem)) {
			p.placed[relation.object.slot()] = nil
		}
	}
	for _, other := range p.template.statements {
		for _, e := range other.effects {
			if e.kind == kindColumn && strings.Contains(text, strings.ToLower(e.name.name)) {
				p.placed[e.slot()] = nil
			}
		}
	}
}

// firstPass says whether a statement of the template runs before the migrations,
// and which relations, should they exist, keep it from doing so.
func (p *pending) firstPass(s *statement) (runs bool, unless []string) {
	// A migration may still need what the template drops, and a view would keep it
	// from changing a column's type. A rename cannot wait, or the table would be
	// made afresh under its new name.
	renames := slices.ContainsFunc(s.effects, func(e effect) bool { return e.from.name != "" })
	if s.destroys && !renames || s.object.kind == kindView && !p.wantsEarly(s) {
		return false, nil
	}
	for _, e := range s.effects {
		sources, placed := p.placed[e.slot()]
		switch {
		case e.kind == kindOther || e.removed:
		case placed && sources == nil, e.kind == kindFunction && p.vacated[e.slot()]:
			return false, nil
		default:
			unless = append(unless, sources...)
		}
	}
	return true, unless
}

// wantsEarly reports whether a view is worth making ahead of the migrations: for
// one that uses it, or so that it lets go of what one drops. With a * it would
// only take hold of that again.
func (p *pending) wantsEarly(view *statement) bool {
	switch {
	case p.usesViews:
		return true
	case view.HasPrefix(dialect, "create", "materialized"):
		return false
	case !p.narrows:
		return p.calls
	}
	for c := definitionTokens(view.Statement, nil); len(c) > 0; c.Next() {
		if c.At("select", "*") || c.At(".", "*") || c.At(",", "*") || c.At("distinct", "*") || c.At("table") {
			return false
		}
	}
	return true
}

// turn is the index of the migration before which a statement of the first pass
// runs. A trigger, and its function, wait for the one that adds a column which they
// use: until then they would fail any migration that changes rows.
func (p *pending) turn(s *statement) int {
	turn := p.afterReplacements(s)
	switch {
	case s.action == createFunction && s.fires:
		for token := range dialect.Tokens(s.body) {
			if token.IsName() {
				turn = max(turn, p.added[token.Name()])
			}
		}
	case s.action == define && p.template.byName[s.calls] != nil:
		for _, overload := range p.template.byName[s.calls].overloads {
			turn = max(turn, p.turn(overload))
		}
	}
	return turn
}

// afterReplacements is the first turn at which the statement's names mean what the
// template does. Any earlier, what it makes would follow a table or column that is
// set aside. A view, trigger, policy or standard body would also pin a column's type.
func (p *pending) afterReplacements(s *statement) int {
	if len(p.replaced) == 0 {
		return 0
	}
	tokens, words := definitionTokens(s.Statement, nil), map[string]bool{}
	for _, token := range tokens {
		words[token.Name()] = true
	}
	makes := func(kinds ...kind) bool {
		return slices.ContainsFunc(s.effects, func(e effect) bool { return slices.Contains(kinds, e.kind) })
	}
	pins := makes(kindView, kindTrigger) || s.action == createFunction && s.body == "" || s.action == runAsWritten && words["policy"]
	turn := 0
	for r, migration := range p.replaced {
		follows := r.aside && (makes(kindIndex) || s.action == createRelation && s.object.name.name != r.table &&
			(r.column == "" || words["select"] || words["like"] || references(tokens, r)))
		if (pins || follows) && words[r.table] && (r.column == "" || words[r.column] || words["*"]) {
			turn = max(turn, migration+1)
		}
	}
	return turn
}

// references reports whether a foreign key names the column, which a table's own
// column of that name does not.
func references(c sqltext.Cursor, r replacement) bool {
	for c.SkipPast("references") {
		if readName(&c).name == r.table && c.Accept("(") &&
			slices.ContainsFunc(c.List(), func(column sqltext.Cursor) bool { return column.Identifier() == r.column }) {
			return true
		}
	}
	return false
}

// formerTables are those of earlier releases, which a migration drops or renames.
func formerTables(migrations []engine.Prepared) ([]name, error) {
	var names []name
	var tokens sqltext.Cursor
	for _, m := range migrations {
		for s, err := range m.Step.Statements {
			if err != nil {
				return nil, err
			}
			tokens = definitionTokens(s, tokens)
			for _, e := range effectsIn(tokens) {
				if e.kind == kindTable && e.removed {
					names = append(names, e.name)
				}
			}
		}
	}
	return names, nil
}
