package mapbroker

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// expand yields a migration's statements: once if it spells out its prefixes, and
// otherwise once for each of the variants.
func (p *policy) expand(m engine.Prepared, variants ...Variant) iter.Seq2[sqltext.Statement, error] {
	if !p.templated {
		return m.Step.Statements
	}
	return func(yield func(sqltext.Statement, error) bool) {
		for _, variant := range variants {
			for s, err := range m.Step.Statements {
				if err == nil {
					// A placeholder within a variable's value is data.
					s = s.Unbound()
					s.SQL = variant.Expand(s.SQL)
					if s.Rows != nil {
						s.Rows = &sqltext.Rows{Text: variant.Expand(s.Rows.Text), Line: s.Rows.Line}
					}
					s, err = p.files.Bind(s)
				}
				if !yield(s, err) {
					return
				}
			}
		}
	}
}

// migrationStep runs a pending migration for a variant. A step has a session of its own,
// so no variant meets the temporary tables or settings that another has left.
func (r *run) migrationStep(m engine.Prepared, variant Variant, strangers []string) driver.Step {
	step := m.Step
	step.Scope = r.scopeOf(variant)
	step.Statements = func(yield func(sqltext.Statement, error) bool) {
		if !yield(sqltext.Statement{File: m.Step.Name, SQL: r.call("expect_own_names", text(folded(r.versionTable)),
			textArray(prefixesOf(r.variants)), textArray(prefixesOf(DefaultVariants())), textArray(strangers))}, nil) {
			return
		}
		pathSet := false
		for parsed, err := range r.expand(m, variant) {
			s := classify(parsed)
			for _, sent := range r.migrate(s, pathSet) {
				if !yield(sent, err) {
					return
				}
			}
			pathSet = pathSet || s.action != createFunction && slices.Contains(parsed.Settings(), "search_path")
		}
	}
	return step
}

// migrate returns the SQL that runs a migration's statement. If the statement fails for lack
// of something in the template, the server supplies that. The template's functions are created
// and dropped as they are in the template, so that no call fails and no grant is lost.
func (r *run) migrate(s *statement, pathSet bool) []sqltext.Statement {
	if s.Kind == sqltext.Setting || s.HasPrefix(dialect, "copy") {
		return []sqltext.Statement{s.Statement}
	}
	written := s.Statement
	if s.StartsWith(dialect, "select", "with") && strings.Contains(folded(s.SQL), "into") {
		// EXECUTE refuses a text that ends with a SELECT INTO.
		written.SQL, written.Wraps = s.SQL+"; SELECT", &s.Statement
	}
	guarded := written
	if s.action == dropFunction || s.action == createFunction && r.template.byName[s.object.name] != nil {
		guarded = r.guard(s, inMigration)
	}
	if !s.StartsWith(dialect, "create", "alter", "drop", "comment", "grant", "revoke") {
		guarded = r.wrap(guarded, "write")
	}
	sent := []sqltext.Statement{r.wrap(guarded, "insist", "0", "'{}'")}
	putBack := r.call("put_back", textArray(namesOf(s.removed)), textArray(s.swept))
	if pathSet {
		// In another schema the statement's names mean other things, and pawl's routines are out of reach.
		sent[0].SQL = "DO " + sqltext.DollarQuote(" BEGIN IF to_regclass(quote_ident(current_schema()) || "+
			text("."+r.own("pawl_run_marks"))+") IS NULL THEN EXECUTE "+sqltext.DollarQuote(written.SQL)+
			"; ELSE "+sent[0].SQL+"; "+putBack+"; END IF; END ")
		return sent
	}
	for _, names := range s.renamed {
		check := r.call("expect_renamed", text(names[0].schema), text(names[0].name), text(names[1].name))
		sent = append(sent, s.onBehalf(check))
	}
	return append(sent, s.onBehalf(putBack))
}

// checkNames refuses a migration that names an object under only some of the prefixes.
// It returns the names that are not the template's, and so may be another install's.
func (r *run) checkNames(m engine.Prepared) (strangers []string, err error) {
	waived, quoted := waivedLines(m), map[string]bool{}
	long, named, unwaived := maps.Clone(r.template.longNames), map[string]bool{}, map[string]sqltext.Statement{}
	for s, err := range r.expand(m, r.variants...) {
		if err := cmp.Or(err, r.checkPlaceholders(s), checkExpanded(s, long)); err != nil {
			return nil, err
		}
		for word := range objectNames(deepTokens(s)) {
			named[word] = true
			if _, seen := unwaived[word]; !seen && !slices.Contains(waived, s.Line) {
				unwaived[word] = s
			}
		}
		if !slices.Contains(waived, s.Line) {
			maps.Copy(quoted, namesInStrings(s))
		}
	}

	// A name that the template spells out may look prefixed, and is not.
	literals, own := namesIn(r.template.text), namesIn(r.variants[0].Expand(r.template.text))
	for _, word := range slices.Sorted(maps.Keys(unwaived)) {
		if twin := missingTwin(word, prefixesOf(r.variants), named); twin != "" && !literals[word] {
			return nil, unwaived[word].Refuse("the migration names " + word + " but not " + twin + ": make the same change " +
				"under every prefix, or put \"-- pawl:allow both-prefixes\" and a reason above the statement")
		}
		if !own[word] {
			strangers = append(strangers, "_"+word) // so that the driver takes none for a keyword
		}
	}
	for _, word := range slices.Sorted(maps.Keys(quoted)) {
		if !own[word] {
			strangers = append(strangers, "?"+word)
		}
	}
	return strangers, nil
}

// waivedLines returns the first line of each statement that stands below a "--
// pawl:allow both-prefixes" with a reason.
func waivedLines(m engine.Prepared) (lines []int32) {
	for _, directive := range m.Directives {
		words := strings.Fields(folded(directive.Argument))
		if directive.Name != "allow" || len(words) < 2 || strings.TrimSuffix(words[0], ":") != "both-prefixes" {
			continue
		}
		for s := range m.Step.Statements {
			if int(s.Line)+strings.Count(s.SQL, "\n") > directive.Line {
				lines = append(lines, s.Line)
				break
			}
		}
	}
	return lines
}

func (p *policy) checkPlaceholders(s sqltext.Statement) error {
	for _, key := range append(p.variants[0].keys(), prefixPlaceholder) {
		if p.templated || !strings.Contains(s.SQL, key) {
			continue
		}
		for token := range deepTokens(s) {
			if strings.Contains(token.Text, key) {
				return s.Refuse("a migration is not expanded, so it cannot hold " + key + ": write the statement out " +
					"for each prefix, or use WithTemplatedMigrations (--templated-migrations)")
			}
		}
	}
	return nil
}
