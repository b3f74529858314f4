package author

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/mapbroker"
)

// forEachVariant expands the placeholders in names and their values.
func forEachVariant(templates map[string]string, variants []mapbroker.Variant) map[string]string {
	expanded := map[string]string{}
	for name, value := range templates {
		for _, variant := range variants {
			expanded[variant.Expand(name)] = variant.Expand(value)
		}
	}
	return expanded
}

// withPlaceholders turns each set of statements that differ only by variant into one
// statement with placeholders.
func withPlaceholders(steps []step, variants []mapbroker.Variant) (templates []step, _ error) {
	left := map[string]int{}
	for _, s := range steps {
		left[strings.ToLower(s.SQL)]++
	}
	for _, s := range steps {
		for _, candidate := range templatesOf(s.SQL, variants) {
			expansions := map[string]bool{}
			for _, variant := range variants {
				expansions[strings.ToLower(variant.Expand(candidate))] = true
			}
			if slices.ContainsFunc(slices.Collect(maps.Keys(expansions)), func(sql string) bool { return left[sql] == 0 }) {
				continue
			}
			for sql := range expansions {
				left[sql]--
			}
			s.SQL, s.comment = candidate, withPrefixPlaceholder(s.comment, variants[0])
			templates = append(templates, s)
			break
		}
	}
	for _, s := range steps {
		if left[strings.ToLower(s.SQL)] > 0 {
			return nil, fmt.Errorf("%w, so nothing was written: "+
				"no one statement with placeholders stands for this in every variant: %s",
				ErrNotProved, s.SQL)
		}
	}
	return templates, nil
}

func withPrefixPlaceholder(text string, variant mapbroker.Variant) string {
	if variant.Prefix == "" {
		return text
	}
	return strings.ReplaceAll(text, strings.ToLower(variant.Prefix), "__PREFIX__")
}

// templatesOf returns the templates that would expand to a statement of the first
// variant, the simplest first.
func templatesOf(sql string, variants []mapbroker.Variant) []string {
	templates := []string{withPrefixPlaceholder(sql, variants[0])}
	namesIt := func(variant mapbroker.Variant) bool { return withPrefixPlaceholder(sql, variant) != sql }
	if !namesIt(variants[0]) && slices.ContainsFunc(variants, namesIt) {
		return nil
	}
	for _, placeholder := range sortedKeys(variants[0].Placeholders) {
		value := variants[0].Placeholders[placeholder]
		replacer := strings.NewReplacer(value, placeholder, strings.ToLower(value), placeholder)
		for _, template := range templates {
			templates = append(templates, replacer.Replace(template))
		}
	}
	return templates
}
