package mapbroker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	prefixPlaceholder = "__PREFIX__"

	// maxName is the length in bytes at which PostgreSQL cuts a name, with only a
	// notice. Two long names can then become one, and IF NOT EXISTS skips the second.
	maxName = 63
)

// Variant is one copy of the template.
type Variant struct {
	// Prefix stands for __PREFIX__. It is made of lowercase letters, digits and
	// underscores, so that it reads the same in a name and in a string. A lone
	// variant may have none.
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
func (v Variant) Expand(template string) string { return v.replacer().Replace(template) }

func (v Variant) replacer() *strings.Replacer {
	pairs := []string{prefixPlaceholder, v.Prefix}
	for _, key := range v.keys() {
		pairs = append(pairs, key, v.Placeholders[key])
	}
	return strings.NewReplacer(pairs...)
}

// keys are longest first, so that none hides another that starts with it.
func (v Variant) keys() []string {
	return slices.SortedFunc(maps.Keys(v.Placeholders), func(a, b string) int {
		return cmp.Or(len(b)-len(a), cmp.Compare(a, b))
	})
}

func (v Variant) versionTable() string { return v.Prefix + "schema_version" }

func validateVariants(variants []Variant) error {
	if len(variants) == 0 {
		return errors.New("there must be at least one variant")
	}
	for i, v := range variants {
		switch {
		case v.Prefix == "" && len(variants) > 1:
			return errors.New("each of several variants needs a prefix")
		case !isPrefix(v.Prefix):
			return fmt.Errorf("the prefix %q cannot start a bare name: use lowercase letters, digits and underscores, and no digit first", v.Prefix)
		case len(v.versionTable()) > maxName:
			return errors.New(nameTooLong(v.versionTable()))
		case slices.ContainsFunc(variants[:i], func(other Variant) bool { return other.Prefix == v.Prefix }):
			return fmt.Errorf("two variants have the prefix %q: give each its own", v.Prefix)
		case !slices.Equal(v.keys(), variants[0].keys()):
			return fmt.Errorf("the variant %s has the placeholders %q, and %s has %q: give all the same ones", variants[0].Prefix, variants[0].keys(), v.Prefix, v.keys())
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

func isPrefix(prefix string) bool {
	return strings.Trim(prefix, "abcdefghijklmnopqrstuvwxyz0123456789_") == "" && strings.IndexAny(prefix, "0123456789") != 0
}

func nameTooLong(name string) string {
	return fmt.Sprintf("the name %s has %d bytes, and PostgreSQL would cut it at %d: shorten the prefix or the name", name, len(name), maxName)
}

// checkNameLengths looks at the raw template, so that it also sees the names
// within function bodies and strings.
func (v Variant) checkNameLengths(file, template string) error {
	replacer := v.replacer()
	for end := 0; ; {
		at := strings.Index(template[end:], prefixPlaceholder)
		if at < 0 {
			return nil
		}
		start := end + at
		for end = start; end < len(template) && inName(template[end]); {
			end++
		}
		for start > 0 && inName(template[start-1]) {
			start--
		}
		if name := replacer.Replace(template[start:end]); len(name) > maxName {
			return fmt.Errorf("%s:%d: %s", file, 1+strings.Count(template[:start], "\n"), nameTooLong(name))
		}
	}
}

func inName(c byte) bool {
	return c == '_' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}
