package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// compatible finds changes that break the previous release while it still serves.
var compatible = Rule{Name: "compatible", eachRelease: true, Run: func(ctx context.Context, pass *Pass) error {
	upgrades, err := pass.upgradesOfExisting(ctx)
	if err != nil {
		return err
	}
	if pass.Previous == nil && len(pass.Directory.Others) > 0 {
		pass.Skip("what repeatable files make can be compared only with an earlier release")
	}
	// A template changes along with the release, so a pawl:min-build in any new migration
	// covers the template too.
	declaredAnywhere := pass.Previous != nil &&
		slices.ContainsFunc(pass.New(), func(m Migration) bool { return m.MinBuild > 0 })
	report := func(by *rehearsal.Statement, h hazard) {
		m := pass.Directory.find(by.Version)
		inMigration := m != nil && m.Up.File == by.File
		if inMigration && m.MinBuild > 0 || !inMigration && declaredAnywhere {
			return
		}
		pass.Report(by.Statement, h.message, h.fix)
	}

	for _, upgrade := range upgrades {
		j := newJudge(upgrade)
		j.dialect = pass.run.dialect()
		outcome := &pass.run.upgraded[pass.from].value
		j.unmet, j.recodings = outcome.unmet, outcome.recodings
		for _, change := range upgrade.Changes {
			for _, h := range j.hazards(change.Before, change.After) {
				report(j.culprit(change, h), h)
			}
		}
		for _, statement := range upgrade.Statements {
			for _, h := range j.dataHazards(statement) {
				report(statement, h)
			}
			// No build is safe from this one, so pawl:min-build does not excuse it.
			if old := j.gapBefore(statement); old != nil {
				pass.Report(statement.Statement,
					fmt.Sprintf("%v is dropped before this takes its place, so for a time the table has neither", old),
					"keep the old one until the new one is there: put both statements in one transaction, with no mark "+
						"and no CONCURRENTLY, and verify gives the steps")
			}
		}
	}
	return nil
}}

// needsDrain finds a pawl:min-build that shuts the previous release out.
var needsDrain = Rule{Name: "needs-drain", Run: func(_ context.Context, pass *Pass) error {
	if pass.nothingEarlier() {
		return errNoRelease
	}
	var previous int64
	if release := pass.run.previous(); release != nil {
		previous = release.version
	}
	for _, m := range pass.New() {
		if m.MinBuild > previous && previous > 0 {
			pass.Report(m.at(minBuildLine(&m)),
				fmt.Sprintf("pawl:min-build %d shuts out the previous release, which is version %d: "+
					"it may fail while it still runs, and cannot be rolled back to", m.MinBuild, previous),
				"release a build that no longer needs the old shape first, with a marker migration if it has no other, "+
					"and name its version; "+
					"or drain before this release, say so in its notes, and waive this")
		}
		if pass.Previous == nil {
			previous = m.Version
		}
	}
	return nil
}}

func minBuildLine(m *Migration) int {
	for _, directive := range m.Up.Directives {
		if directive.Name == "min-build" {
			return directive.Line
		}
	}
	return 1
}

func (r *run) shutsOut(release *build) bool {
	return slices.ContainsFunc(r.Migrations, func(m Migration) bool { return m.MinBuild > release.version })
}

// hazard is a way in which a change breaks the previous release.
type hazard struct{ message, fix string }

const (
	secondPhase = "; then do this in a later release, with -- pawl:min-build N, where N is the version of that build"
	stopUsing   = "release a build that no longer uses it" + secondPhase
	obeyFirst   = "release a build that already keeps to it" + secondPhase
	addBeside   = "add the new one beside it, and release a build that uses that" + secondPhase
)

// judge finds the hazards in the changes of one upgrade.
type judge struct {
	rehearsal.Upgrade
	dialect sqltext.Dialect

	partsBefore, partsAfter map[string][]*schema.Object
	namesBefore, namesAfter map[string]bool

	// functions holds the functions that exist after the upgrade, by schema and name.
	functions map[[2]string][]*schema.Object
	returning map[string][]*schema.Object

	// bodies holds, by name, the bodies of the functions that the upgrade has created or mentioned.
	bodies map[string][]string

	swaps swaps

	// unmet is the result of [unmetByDefaults].
	unmet map[demand]bool

	recodings map[reencoding]scratch.Recoding
}

func newJudge(upgrade rehearsal.Upgrade) *judge {
	j := &judge{
		Upgrade: upgrade, partsBefore: upgrade.Before.Parts(), partsAfter: upgrade.After.Parts(),
		namesBefore: namesOf(upgrade.Before), namesAfter: namesOf(upgrade.After),
		functions: map[[2]string][]*schema.Object{}, returning: map[string][]*schema.Object{},
	}
	j.bodies, j.swaps = map[string][]string{}, swapsIn(upgrade)
	for _, object := range j.partsAfter[""] {
		if object.Kind == schema.Function {
			j.bodies[object.Local] = append(j.bodies[object.Local], object.Function.Body)
			key := [2]string{object.Schema, object.Local}
			j.functions[key] = append(j.functions[key], object)
			j.returning[object.Function.RowsOf] = append(j.returning[object.Function.RowsOf], object)
		}
	}
	return j
}

func namesOf(snapshot schema.Snapshot) map[string]bool {
	names := map[string]bool{}
	for key := range snapshot {
		names[key.Name] = true
	}
	return names
}

// culprit returns the statement that introduced a hazard: the first one after which the
// object always had it.
func (j *judge) culprit(change rehearsal.Change, h hazard) *rehearsal.Statement {
	i := len(change.Edits) - 1
	for i > 0 && slices.Contains(j.hazards(change.Before, change.Edits[i-1].Object), h) {
		i--
	}
	return change.Edits[i].Statement
}

func (j *judge) hazards(before, after *schema.Object) []hazard {
	object := cmp.Or(before, after)
	if object == nil || object.Derived || !j.standsAlone(object) {
		return nil
	}
	switch object.Kind {
	case schema.Column:
		return j.columnHazards(before, after)
	case schema.Constraint, schema.Index:
		return j.constraintHazards(before, after)
	case schema.Function:
		return j.functionHazards(before, after)
	case schema.Grant, schema.RowPolicy, schema.Trigger:
		return j.accessHazards(before, after)
	case schema.RewriteRule, schema.Statistics, schema.Other,
		schema.DefaultPrivileges, schema.Publication, schema.Published, schema.EventTrigger:
		return nil
	}
	return j.objectHazards(before, after)
}

// standsAlone reports whether an object's change needs a finding of its own. It does not
// if the object was only created, dropped or replaced along with its parent or its
// schema.
func (j *judge) standsAlone(object *schema.Object) bool {
	for _, container := range j.partsBefore[""] {
		if container.Kind != schema.Schema {
			break // schemas come first
		}
		if container.Local == object.Schema && container != object && !j.namesAfter[container.Name] {
			return false
		}
	}
	if object.Parent == "" {
		return true
	}
	return j.namesBefore[object.Parent] && j.namesAfter[object.Parent] &&
		!replaced(j.Before.Relation(object.Parent), j.After.Relation(object.Parent))
}

func replaced(before, after *schema.Object) bool {
	return before != nil && after != nil &&
		before.Kind == schema.Table && after.Kind == schema.Table && before.Root != after.Root
}

// vanished returns the hazard of an object that was dropped or renamed.
func vanished(before, after *schema.Object) []hazard {
	switch {
	case after == nil:
		return []hazard{{fmt.Sprintf("%v is dropped, and the previous release may still use it", before), stopUsing}}
	case after.Name != before.Name:
		message := fmt.Sprintf("%v becomes %s, and the previous release still uses the old name", before, after.Name)
		return []hazard{{message, addBeside}}
	}
	return nil
}
