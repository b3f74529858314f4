package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const prefixPlaceholder = "__PREFIX__"

// placeholder finds a template's placeholder in a migration.
var placeholder = Rule{Name: "placeholder", Run: func(_ context.Context, pass *Pass) error {
	broker := pass.broker()
	keys := append([]string{prefixPlaceholder}, slices.Sorted(maps.Keys(broker.Variants()[0].Placeholders))...)
	for _, m := range pass.Directory.Migrations {
		for _, statement := range m.Up.Statements {
			if i := slices.IndexFunc(keys, func(key string) bool { return inCode(statement.SQL, key) }); i >= 0 {
				pass.Report(statement, "a migration is not expanded, so with "+keys[i]+" in it the upgrade is refused",
					"write the statement out for each prefix, or use --templated-migrations")
			}
		}
	}
	return nil
}}

// inCode reports whether sql has the text outside its comments.
func inCode(sql, text string) bool {
	if !strings.Contains(sql, text) {
		return false
	}
	return slices.ContainsFunc(tokenTexts(sql), func(token string) bool { return strings.Contains(token, text) })
}

// generated finds a schema_all.sql that differs from what the template generates.
var generated = Rule{Name: "generated", Run: func(_ context.Context, pass *Pass) error {
	src := pass.run.src
	broker := pass.broker()
	var want strings.Builder
	_, absent := fs.Stat(src, mapbroker.GeneratedFile)
	if err := broker.Generate(&want); errors.Is(err, errors.ErrUnsupported) && absent != nil {
		return notChecked("the template has variables")
	} else if err != nil {
		return pass.run.failureOf(&pass.run.build, freshFails, err)
	}
	const fix = "run pawl generate, and commit the result"
	at := sqltext.Statement{File: src.Path(mapbroker.GeneratedFile)}
	switch have, err := source.ReadText(src, mapbroker.GeneratedFile, math.MaxInt32); {
	case errors.Is(err, fs.ErrNotExist):
		pass.Report(at, "it is missing, so nobody can install the schema by hand", fix)
	case err != nil:
		pass.Report(at, err.Error(), fix)
	case have != want.String():
		haveLines, wantLines := strings.Split(have, "\n"), strings.Split(want.String(), "\n")
		shorter := min(len(haveLines), len(wantLines))
		for at.Line = 1; int(at.Line) < shorter && haveLines[at.Line-1] == wantLines[at.Line-1]; {
			at.Line++
		}
		pass.Report(at, "it is stale, so an install by hand would get another schema than the template gives", fix)
	}
	return nil
}}

// bothPrefixes finds variants that differ in more than their placeholders.
var bothPrefixes = Rule{Name: "both-prefixes", Run: func(ctx context.Context, pass *Pass) error {
	r := pass.run
	broker := pass.broker()
	// These waivers count as used, since the policy itself reads them, even for faults that
	// only a live database shows.
	for _, m := range pass.Directory.Migrations {
		for _, w := range r.waivers[m.Up.File] {
			w.used = w.used || w.rule == pass.rule && w.reason != ""
		}
	}
	if len(broker.Variants()) == 1 {
		return notChecked("there is only one variant")
	}
	fresh, err := r.fresh(ctx)
	if err != nil {
		return err
	}
	v := variants{list: broker.Variants(), pass: pass, fresh: fresh}
	if v.report(fresh); pass.found {
		return nil
	}

	// The policy itself refuses a migration that names the objects of only one variant.
	if added := pass.New(); len(added) > 0 {
		if err := broker.PlanFrom(ctx, io.Discard, added[0].Version-1); err != nil {
			return pass.claim(r.failureOf(&r.build, "the upgrade is refused", err))
		}
	}
	if pass.Previous != nil {
		outcome, err := r.upgrade(ctx)
		if err == nil {
			v.report(outcome.snapshot)
		}
		return err
	}
	outcome, err := r.replay(ctx)
	if err == nil && outcome.snapshot == nil {
		return notChecked("the migrations cannot be run again, and no earlier release was given")
	}
	v.report(outcome.snapshot)
	return err
}}

type variants struct {
	list  []mapbroker.Variant
	pass  *Pass
	fresh schema.Snapshot
}

// report compares each variant with the first.
func (v variants) report(snapshot schema.Snapshot) {
	first, realFirst := v.of(snapshot, 0)
	for i := 1; i < len(v.list); i++ {
		other, realOther := v.of(snapshot, i)
		for _, d := range schema.Diff(first, other) {
			left, right := realFirst[d.Left], realOther[d.Right]
			if d.LeftOrder == nil && left != nil && right != nil && v.differOnlyInPlaceholders(d, i, left, right) {
				continue
			}
			at := placesIn(v.pass).of(cmp.Or(right, left), true)
			v.pass.Report(at, describeDifference(d, v.list[0].Prefix, v.list[i].Prefix),
				"make the same change under every prefix")
		}
	}
}

// of returns one variant's objects, renamed so that the names are the same for every
// variant. It also returns a map from each renamed object to the real one.
func (v variants) of(snapshot schema.Snapshot, variant int) (schema.Snapshot, map[*schema.Object]*schema.Object) {
	const longestName = 63
	prefix := v.list[variant].Prefix
	byLength := func(a, b mapbroker.Variant) int { return len(a.Prefix) - len(b.Prefix) }
	longest := len(slices.MaxFunc(v.list, byLength).Prefix)
	shared, actual := schema.Snapshot{}, map[*schema.Object]*schema.Object{}
	parts := snapshot.Parts()

	var add func(object *schema.Object, name, parent string)
	add = func(object *schema.Object, name, parent string) {
		c := object.Rewrite(func(text string) string { return strings.ReplaceAll(text, prefix, prefixPlaceholder) })
		c.Name, c.Parent = strings.ReplaceAll(name, prefix, prefixPlaceholder), parent
		shared[c.Key()], actual[c] = c, object
		for _, part := range parts[object.Name] {
			// The server truncates the names that it generates, and where it cuts depends on the
			// prefix's length.
			if object.Kind != schema.Constraint && len(part.Local)+longest-len(prefix) < longestName {
				add(part, strings.Replace(part.Name, object.Name, name, 1), c.Name)
			}
		}
	}
	for _, object := range parts[""] {
		switch {
		case v.owner(object.Local) != variant || object.Derived:
		case object.Kind == schema.Function:
			add(object, fmt.Sprintf("%s.%s with %d arguments", object.Schema, object.Local, len(object.Function.Arguments)), "")
		default:
			add(object, object.Name, "")
		}
	}
	return shared, actual
}

// owner returns the index of the variant whose prefix is in the name, or -1. If several
// match, the longest prefix wins.
func (v variants) owner(name string) int {
	owner := -1
	for i, variant := range v.list {
		if strings.Contains("_"+name, "_"+variant.Prefix) && (owner < 0 || len(variant.Prefix) > len(v.list[owner].Prefix)) {
			owner = i
		}
	}
	return owner
}

// differOnlyInPlaceholders reports whether a difference between two variants is due to
// their placeholders. The server may respell a placeholder's value, so any difference
// that a fresh install also has is accepted. An object that refers to the first variant's
// objects is never accepted.
func (v variants) differOnlyInPlaceholders(d schema.Difference, variant int, left, right *schema.Object) bool {
	if slices.ContainsFunc(wordsOf(right.Describe()), func(word string) bool { return v.owner(word) == 0 }) {
		return false
	}
	asFresh := func(object *schema.Object) bool {
		return v.fresh[object.Key()] != nil && v.fresh[object.Key()].Same(object)
	}
	if asFresh(left) && asFresh(right) {
		return true
	}
	a, b := d.Sides()
	for key, value := range v.list[0].Placeholders {
		ownValue := v.list[variant].Placeholders[key]
		either := regexp.MustCompile(`(?i)\b(` + regexp.QuoteMeta(value) + `|` + regexp.QuoteMeta(ownValue) + `)\b`)
		a, b = either.ReplaceAllLiteralString(a, key), either.ReplaceAllLiteralString(b, key)
	}
	return a == b
}
