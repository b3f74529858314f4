package verify

import (
	"cmp"
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Rule is one check.
type Rule struct {
	// Name is one word, which findings and waivers use.
	Name string

	// Run reports to the pass. It should return an error from the pass as it is:
	// the rule is then listed as not checked. Any other error ends the whole run.
	Run func(ctx context.Context, pass *Pass) error

	// beforeLoading is for the rules that report why the files do not load.
	beforeLoading bool

	// eachRelease has the rule run once for each release that is given, as if that were the previous one.
	eachRelease bool
}

// Pass is what a rule works with. Rehearsals are run when first asked for, and
// are shared by all rules, which must not change them.
type Pass struct {
	// Directory is as it is now. Previous is the previous release's, or nil.
	Directory, Previous *Directory

	// from is the release that Previous belongs to.
	from *build

	run            *run
	rule           string
	found, skipped bool
}

// New returns the migrations that the previous release does not have, or all of
// them if none was given.
func (p *Pass) New() []Migration {
	return slices.DeleteFunc(slices.Clone(p.Directory.Migrations), func(m Migration) bool {
		return p.Previous.find(m.Version) != nil
	})
}

// Fresh returns the schema of a fresh install.
func (p *Pass) Fresh(ctx context.Context) (schema.Snapshot, error) { return p.run.fresh(ctx) }

// Upgrades returns what the new migrations did: one upgrade from the previous
// release, or with none given, one for each migration.
func (p *Pass) Upgrades(ctx context.Context) ([]rehearsal.Upgrade, error) {
	outcome, err := p.upgrade(ctx)
	return outcome.upgrades, err
}

func (p *Pass) upgrade(ctx context.Context) (upgradeOutcome, error) {
	return p.run.upgradeFrom(ctx, p.from)
}

// nothingEarlier reports whether there is neither a release nor an earlier version to compare with.
func (p *Pass) nothingEarlier() bool {
	return p.Previous == nil && (!p.run.policy.Incremental || len(p.Directory.Migrations)+len(p.Directory.Others) < 2)
}

// upgradesOfExisting is Upgrades for a rule about what was there before them.
func (p *Pass) upgradesOfExisting(ctx context.Context) ([]rehearsal.Upgrade, error) {
	if p.nothingEarlier() {
		return nil, errNoRelease
	}
	return p.Upgrades(ctx)
}

// Report adds a finding at a statement, unless it is waived. The message says
// what would go wrong in production, and fix gives the safe way.
func (p *Pass) Report(at sqltext.Statement, message, fix string) {
	p.report(Finding{File: at.File, Line: int(at.Line), Message: message, Fix: fix})
}

func (p *Pass) report(finding Finding) {
	finding.Rule, finding.File, finding.Line = p.rule, cmp.Or(finding.File, p.run.mainFile()), max(1, finding.Line)
	if p.run.waivers.cover(finding) || p.run.reported[finding] {
		return
	}
	p.found, p.run.reported[finding] = true, true
	if p.from != p.run.previous() {
		finding.Message = "in an upgrade straight from " + p.from.name + ", " + finding.Message
	}
	p.run.report.Findings = append(p.run.report.Findings, finding)
}

// Skip lists the rule as not checked, because it could not look at everything.
func (p *Pass) Skip(reason string) {
	p.skipped = true
	if entry := (NotChecked{p.rule, reason}); !slices.Contains(p.run.report.NotChecked, entry) {
		p.run.report.NotChecked = append(p.run.report.NotChecked, entry)
	}
}

// notChecked is the error of a rule that has nothing to look at.
type notChecked string

func (reason notChecked) Error() string { return string(reason) }

const errNoRelease notChecked = "no earlier release was given"
