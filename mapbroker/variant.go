package mapbroker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const prefixPlaceholder = "__PREFIX__"

// Variant is one copy of the template.
type Variant struct {
	// Prefix stands for __PREFIX__. It must be able to start a name that has no
	// quotes, in which PostgreSQL folds capitals. A lone variant may have none.
	Prefix string

	// Placeholders maps each further placeholder, such as "__DATA_TYPE__", to the
	// SQL that stands for it.
	Placeholders map[string]string
}

// DefaultVariants returns cf_map_ with JSONB for __DATA_TYPE__, and
// cf_binary_map_ with BYTEA.
func DefaultVariants() []Variant {
	return []Variant{
		{Prefix: "cf_map_", Placeholders: map[string]string{"__DATA_TYPE__": "JSONB"}},
		{Prefix: "cf_binary_map_", Placeholders: map[string]string{"__DATA_TYPE__": "BYTEA"}},
	}
}

// Expand replaces the placeholders in a template, wherever they stand. A value
// is not searched for further placeholders.
func (v Variant) Expand(template string) string {
	pairs := []string{prefixPlaceholder, v.Prefix}
	for _, key := range v.keys() {
		pairs = append(pairs, key, v.Placeholders[key])
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

// keys returns the placeholders, longest first, so that a short one never matches the start of a longer one.
func (v Variant) keys() []string {
	return slices.SortedFunc(maps.Keys(v.Placeholders), func(a, b string) int {
		return cmp.Or(len(b)-len(a), cmp.Compare(a, b))
	})
}

func validateVariants(variants []Variant) error {
	if len(variants) == 0 {
		return errors.New("there must be at least one variant")
	}
	for i, v := range variants {
		switch {
		case v.Prefix == "" && len(variants) > 1:
			return errors.New("each of several variants needs a prefix")
		case !unquotedName.MatchString(v.Prefix):
			return fmt.Errorf("the prefix %q cannot start an unquoted name: use letters, digits and underscores, "+
				"and no digit first", v.Prefix)
		case slices.Contains(prefixesOf(variants[:i]), folded(v.Prefix)):
			return fmt.Errorf("two variants have the prefix %q: give each its own", v.Prefix)
		case !slices.Equal(v.keys(), variants[0].keys()):
			return fmt.Errorf("the variant %s has the placeholders %q, and %s has %q: give all the same ones",
				variants[0].Prefix, variants[0].keys(), v.Prefix, v.keys())
		}
		for _, key := range v.keys() {
			switch {
			case key == "" || key == prefixPlaceholder:
				return fmt.Errorf("the variant %s cannot have the placeholder %q: leave it out", v.Prefix, key)
			case strings.ContainsAny(v.Placeholders[key], "\r\n\x00"):
				return fmt.Errorf("the value of %s in the variant %s must be text on one line", key, v.Prefix)
			}
		}
	}
	return nil
}

// unquotedName allows one dollar sign, since two could end a function's body.
var unquotedName = regexp.MustCompile(`^([A-Za-z_[:^ascii:]][\w[:^ascii:]]*\$?[\w[:^ascii:]]*)?$`)
