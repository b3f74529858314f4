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
	*links
	template *template
	variants []Variant

	// placed has each name that a migration creates or renames into place. If a
	// rename is the only way there, the value lists the relations it may come from.
	placed map[slot][]string

	// vacated has each name that a migration drops or renames away.
	vacated map[slot]bool

	// adjusted has each word of the grants, comments and ALTERs on functions.
	adjusted map[string]bool

	// added has, for each column, the index of the first migration that adds it.
	added map[string]int

	// replaced has each migration's replacements.
	replaced [][]replacement

	// handled has what each migration creates or removes.
	handled map[moment]bool

	// needed is what the migrations are seen to use, and feared what they may use.
	needed, feared *demand

	symmetry symmetry
}

// moment is a name at the index of a pending migration.
type moment struct {
	name      string
	migration int
}

func newPending(t *template, variants []Variant) *pending {
	links := newLinks(t)
	return &pending{
		links: links, template: t, variants: variants, placed: map[slot][]string{}, vacated: map[slot]bool{},
		adjusted: map[string]bool{}, added: map[string]int{}, handled: map[moment]bool{},
		needed: newDemand(links), feared: newDemand(links),
		symmetry: newSymmetry(t.text, variants),
	}
}

// add checks a migration, and takes note of what it does.
func (p *pending) add(m engine.Prepared) error {
	var mentions []mention
	seen := map[string]bool{}
	index := len(p.replaced)
	p.replaced = append(p.replaced, nil)
	var tokens sqltext.Cursor
	for s, err := range m.Step.Statements {
		if err == nil {
			err = p.checkPlaceholders(s)
		}
		if err != nil {
			return err
		}
		for word := range objectNames(s) {
			if !seen[word] && len(p.symmetry.readings(word)) > 0 {
				seen[word], mentions = true, append(mentions, mention{word, s})
			}
		}
		tokens = definitionTokens(s, tokens)
		for _, e := range effectsIn(tokens) {
			p.noteEffect(e, index)
		}
		p.replaced[index] = append(p.replaced[index], replacementsIn(tokens)...)
		p.needed.add(p.reachOf(s), index)
		if tokens.At("do") && tokens.Has("execute") && tokens.Has("rename") {
			p.noteComputedRename(s)
		}
		if adjustsFunctions(tokens) {
			for _, token := range tokens {
				p.adjusted[token.Name()] = true
			}
		}
	}
	p.fearReleases(index)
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

func (p *pending) noteEffect(e effect, migration int) {
	if e.kind != kindColumn {
		p.handled[moment{e.name.name, migration}] = true
	}
	if e.removed {
		p.vacated[e.slot()] = true
		return
	}
	if _, again := p.added[e.name.name]; e.kind == kindColumn && !again {
		p.added[e.name.name] = migration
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
