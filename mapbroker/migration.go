package mapbroker

import (
	"fmt"
	"maps"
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

	// literals are the names that the template spells out, which may look
	// prefixed and are not.
	literals map[string]bool
}

func newPending(t *template, variants []Variant) *pending {
	p := &pending{
		template: t, variants: variants, placed: map[slot][]string{}, vacated: map[slot]bool{},
		adjusted: map[string]bool{}, views: map[string]bool{}, literals: map[string]bool{},
	}
	for _, s := range t.relations {
		p.views[s.object.name.name] = s.object.kind == kindView
	}
	for token := range dialect.Tokens(t.text) {
		if isName(token) {
			p.literals[token.Name()] = true
		}
	}
	return p
}

// add checks a migration, and takes note of what it does.
func (p *pending) add(m engine.Prepared) error {
	mentions := make([]map[string]sqltext.Statement, len(p.variants))
	for i := range mentions {
		mentions[i] = map[string]sqltext.Statement{}
	}
	var tokens cursor
	for s, err := range m.Step.Statements {
		if err == nil {
			err = p.checkPlaceholders(s)
		}
		if err == nil {
			err = p.noteMentions(s, mentions)
		}
		if err != nil {
			return err
		}
		tokens = definitionTokens(s, tokens)
		for _, e := range tokens.effects() {
			p.noteEffect(e)
		}
		if tokens.at("do") && tokens.has("execute") && tokens.has("rename") {
			p.noteComputedRename(s)
		}
		if tokens.adjustsFunctions() {
			for _, token := range tokens {
				p.adjusted[token.Name()] = true
			}
		}
	}
	return p.checkSymmetry(mentions)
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

// noteMentions records, for each variant, the names that carry its prefix, with
// the placeholder in its stead.
func (p *pending) noteMentions(s sqltext.Statement, mentions []map[string]sqltext.Statement) error {
	namesColumn := false
	for token := range deepTokens(s) {
		if !isName(token) || token.Is("if") || token.Is("not") || token.Is("exists") {
			continue
		}
		word, isColumn := token.Name(), namesColumn
		namesColumn = token.Is("column")
		p.usesViews = p.usesViews || p.views[word]
		variant, pattern := p.unprefix(word)
		if variant < 0 || isColumn || p.literals[word] {
			continue
		}
		if len(word) > maxName {
			return faultAt(s, nameTooLong(word))
		}
		if _, seen := mentions[variant][pattern]; !seen {
			mentions[variant][pattern] = s
		}
	}
	return nil
}

// unprefix finds the longest prefix that starts the word or follows an underscore
// in it, as in idx_cf_map_state. The variant is -1 if there is none.
func (p *pending) unprefix(word string) (variant int, pattern string) {
	variant = -1
	for i, v := range p.variants {
		if v.Prefix == "" || variant >= 0 && len(v.Prefix) < len(p.variants[variant].Prefix) {
			continue
		}
		if rest, found := strings.CutPrefix(word, v.Prefix); found {
			variant, pattern = i, prefixPlaceholder+rest
		} else if before, after, found := strings.Cut(word, "_"+v.Prefix); found {
			variant, pattern = i, before+"_"+prefixPlaceholder+after
		}
	}
	return variant, pattern
}

func (p *pending) checkSymmetry(mentions []map[string]sqltext.Statement) error {
	for i, mentioned := range mentions {
		for _, pattern := range slices.Sorted(maps.Keys(mentioned)) {
			for j, other := range mentions {
				if _, found := other[pattern]; !found {
					return faultAt(mentioned[pattern], fmt.Sprintf("the migration names %s but not %s: make the same change under every prefix",
						p.variants[i].Expand(pattern), p.variants[j].Expand(pattern)))
				}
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
		for _, added := range other.columns {
			if strings.Contains(text, strings.ToLower(added)) {
				p.placed[column(added).slot()] = nil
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
	if s.destroys && !renames || s.object.kind == kindView && !p.usesViews {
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

// formerTables are the names that the template's tables had in earlier releases.
func formerTables(migrations []engine.Prepared) ([]name, error) {
	var names []name
	var tokens cursor
	for _, m := range migrations {
		for s, err := range m.Step.Statements {
			if err != nil {
				return nil, err
			}
			tokens = definitionTokens(s, tokens)
			for _, e := range tokens.effects() {
				if e.kind == kindTable && e.from.name != "" {
					names = append(names, e.from)
				}
			}
		}
	}
	return names, nil
}
