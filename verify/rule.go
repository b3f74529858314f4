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
	// Name is one word that identifies the rule in findings and waivers.
	Name string

	// Run checks the files, and reports its findings to the pass. If a method of the pass
	// fails, Run should return that error unchanged: the rule is then listed as not checked.
	// Any other error ends the whole run.
	Run func(ctx context.Context, pass *Pass) error

	// beforeLoading is set for a rule that runs even if the files do not load, since it reports why.
	beforeLoading bool

	// eachRelease makes the rule run once for each release in Config.Against, as if that
	// were the previous release.
	eachRelease bool
}

// Pass gives a rule the files and the rehearsals, and collects its findings. A rehearsal
// runs when a rule first asks for it. All rules share its outcome, and must not change
// it.
type Pass struct {
	// Directory holds the current files. Previous holds the previous release's files, or is
	// nil if no release was given.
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

// Upgrades returns what the new migrations did. If a previous release was given, there is
// one upgrade, from that release. Otherwise there is one for each migration.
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

// upgradesOfExisting is like Upgrades, but returns errNoRelease if there is no earlier
// schema for the migrations to harm.
func (p *Pass) upgradesOfExisting(ctx context.Context) ([]rehearsal.Upgrade, error) {
	if p.nothingEarlier() {
		return nil, errNoRelease
	}
	return p.Upgrades(ctx)
}

// Report adds a finding at a statement, unless the finding is waived. message says what
// would go wrong in production, and fix says how to make the change safely.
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
	finding.Message = p.run.current.conceal(finding.Message)
	p.run.report.Findings = append(p.run.report.Findings, finding)
}

// Skip lists the rule as not checked. Call it when the rule could not check everything.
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
