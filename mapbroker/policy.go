package mapbroker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

type policy struct {
	settings
	template
	files      *engine.Files
	migrations []*engine.Migration

	// versionTables has a name for each variant. So has shardTables, if a number of shards is set.
	versionTables, shardTables []name
}

func (p *policy) build() int64 { return int64(len(p.migrations)) + 1 }

// Ledger has a lock for each prefix. Builds from before pawl know only the component's lock. A run normally
// takes that one in shared mode, which keeps those builds out but lets runs for other prefixes in.
func (p *policy) Ledger() driver.Ledger {
	ledger := driver.Ledger{Probes: p.probes(), StayInSchema: true}
	var keys []int64
	for _, table := range p.versionTables {
		ledger.Tables = append(ledger.Tables, driver.Table{Name: table.name, Layout: driver.SingleRow})
		keys = append(keys, engine.LockKey("pawl:"+table.name))
	}
	slices.Sort(keys) // so that builds whose variants overlap cannot deadlock
	if component := engine.LockKey(p.lockName); slices.ContainsFunc(p.statements, p.isShared) {
		ledger.LockKey, ledger.MoreLockKeys = component, keys
	} else {
		ledger.LockKey, ledger.MoreLockKeys, ledger.SharedLocks = keys[0], keys[1:], []int64{component}
	}
	return ledger
}

// records returns each variant's row. One that is absent, or was seeded with a
// version below 1, has version 0.
func records(state driver.State) []driver.Record {
	rows := make([]driver.Record, len(state.Tables))
	for i, table := range state.Tables {
		if len(table.Records) > 0 {
			rows[i] = table.Records[0]
			rows[i].Version = max(0, rows[i].Version)
		}
	}
	return rows
}

// versionsIn returns each variant's version, or the floor if that is higher.
func versionsIn(state driver.State, floor int64) (versions []int64) {
	for _, row := range records(state) {
		versions = append(versions, max(row.Version, floor))
	}
	return versions
}

func (p *policy) Version(state driver.State) int64 { return slices.Min(versionsIn(state, 0)) }

func (p *policy) Decide(ctx context.Context, view engine.View) (engine.Work, error) {
	if err := p.shutOut(view.State); err != nil {
		return engine.Work{}, err
	}
	found := p.read(view.State)
	if err := p.checkShardCount(found, p.reshardFrom); err != nil && !p.reshard {
		return engine.Work{}, err
	}
	switch lowest := p.Version(view.State); {
	case lowest < p.build(), len(p.wanting(view.State, found)) > 0, !p.hasShardRows(found) && found.mayChange,
		lowest == p.build() && found != nil && found.mayChange && p.raisesMinBuild(view.State):
		return p.plan(ctx, view)
	case !p.hasShardRows(found):
		// A role that may not run DDL can do this.
		unit := driver.Unit{Steps: []driver.Step{ownStep(p.shardGuards(), p.shardWrites())}}
		return engine.Work{Units: []engine.Unit{{Unit: unit, Version: lowest}}}, nil
	}
	return engine.Work{}, nil
}

// raisesMinBuild reports whether a min-build has been added to a migration since it
// ran. A file that cannot be read counts too, so that the run reports it.
func (p *policy) raisesMinBuild(state driver.State) bool {
	declared, err := p.declaredMinBuild(p.build())
	return err != nil || declared > engine.MinBuild(state)
}

// shutOut refuses a database that is too new for this build.
func (p *policy) shutOut(state driver.State) error {
	highest := slices.Max(versionsIn(state, 0))
	switch minBuild := engine.MinBuild(state); {
	case minBuild > p.build():
		return engine.Admit(highest, p.build(), minBuild)
	case p.refuseNewer && highest > p.build():
		return fmt.Errorf("%w: it is at version %d, and this build, of version %d, refuses a newer one: "+
			"deploy a newer build", engine.ErrSchemaTooNew, highest, p.build())
	}
	return nil
}

// wanting returns the reasons why a database with no pending migration needs the template,
// or the template's functions, to be run. It is empty if there is nothing to do.
func (p *policy) wanting(state driver.State, found *findings) []string {
	var reasons []string
	for i, row := range records(state) {
		if reason := p.wantingIn(state, i, row, found); reason != "" && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (p *policy) wantingIn(state driver.State, variant int, row driver.Record, found *findings) string {
	newer, last := row.Version > p.build(), parseNote(row.Note)
	switch {
	case newer && p.keepNewer:
		return ""
	case found == nil:
		return "a table is missing"
	}
	unchanged := last["by"] == p.fingerprint && last.hasFunctions(found.digests)
	ownFunctions := unchanged && (last["exact"] == "t" || !p.restoreAll)
	if newer {
		// Where someone else runs the DDL, an old node must still be able to restart.
		if ownFunctions || !found.mayChange && len(found.uncallable) == 0 && !p.restoreAll {
			return ""
		}
		return "the database is newer, and its functions are another build's"
	}
	isWanted := func(s *statement) bool { return s.variant == variant && !p.isBeingBuilt(state, s) }
	if i := slices.IndexFunc(found.missing, isWanted); i >= 0 {
		return found.missing[i].object.String() + " is missing"
	}
	switch {
	case row.Checksum == "" && found.goodEnough, row.Checksum == p.fingerprint && (ownFunctions || found.goodEnough):
		return ""
	case row.Checksum == "":
		return "no template is recorded"
	case row.Checksum != p.fingerprint:
		return "the template differs from the one that last ran"
	}
	return "the functions are not the template's"
}

func (p *policy) Admit(state driver.State) error {
	lowest := p.Version(state)
	if err := cmp.Or(p.shutOut(state), engine.AdmitState(state, lowest, p.build())); err != nil {
		return err
	}
	found := p.read(state)
	if err := p.checkShardCount(found, 0); err != nil {
		return fmt.Errorf("%w: %w", engine.ErrSchemaBehind, err)
	}
	if lack := p.lack(state, found); lack != "" {
		return fmt.Errorf("%w: it is at version %d, but lacks %s: "+
			"start a build that runs EnsureSchema, or run pawl up, first", engine.ErrSchemaBehind, lowest, lack)
	}
	return nil
}

// lack names something missing without which this build's queries would fail, or returns "". An index
// that is not unique does not count, and nor does anything that a newer database has removed.
func (p *policy) lack(state driver.State, found *findings) string {
	if found == nil || !p.hasShardRows(found) {
		return "the shard rows"
	}
	rows := records(state)
	for _, s := range slices.Concat(found.missing, found.uncallable) {
		if rows[s.variant].Version == p.build() && (s.object.kind != kindIndex || s.isUnique()) && !p.isBeingBuilt(state, s) {
			return fmt.Sprintf("%v as line %d of %s gives it", s.object, s.Line, TemplateFile)
		}
	}
	return ""
}

func (p *policy) Describe(_ context.Context, view engine.View) (engine.Status, error) {
	lowest, highest := p.Version(view.State), slices.Max(versionsIn(view.State, 0))
	found := p.read(view.State)
	status := engine.Status{Build: p.build()}
	add := func(version int64, name string, pending bool) {
		migration := engine.MigrationStatus{Version: version, Name: name, State: engine.Applied}
		if pending {
			migration.State = engine.Pending
		}
		status.Migrations = append(status.Migrations, migration)
	}

	if lowest >= p.build() {
		status.Notes = p.wanting(view.State, found)
	}
	add(1, TemplateFile, lowest < p.build() || len(status.Notes) > 0)
	if row := records(view.State)[0]; status.Migrations[0].State == engine.Applied {
		// A variant has one row, which describes the last run, and every run ends with the template.
		status.Migrations[0].AppliedAt, status.Migrations[0].Account = row.AppliedAt, row.Account
	}
	for _, m := range p.migrations {
		add(m.Version, m.File, m.Version > lowest)
	}
	if highest > p.build() {
		status.Migrations = append(status.Migrations, engine.MigrationStatus{Version: highest, State: engine.Unknown})
	}

	if lowest != highest {
		for i, row := range records(view.State) {
			status.Notes = append(status.Notes, fmt.Sprintf("%s records version %d", p.versionTables[i], row.Version))
		}
	}
	if err := p.checkShardCount(found, 0); err != nil {
		status.Notes = append(status.Notes, err.Error())
	} else if found != nil && !p.hasShardRows(found) {
		status.Notes = append(status.Notes, "shard rows are missing")
	}
	return status, nil
}

func (p *policy) Assume(version int64) (driver.State, error) {
	if version < 0 || version > p.build() {
		return driver.State{}, fmt.Errorf("there is no version %d: this build has 1 to %d, and 0 is an empty database",
			version, p.build())
	}
	var table driver.TableState
	if version > 0 {
		table = driver.TableState{Exists: true, Records: []driver.Record{{Version: version}}}
	}
	return driver.State{Tables: slices.Repeat([]driver.TableState{table}, len(p.variants))}, nil
}

func (p *policy) baseline(state driver.State, version int64) (engine.Work, error) {
	if version < 1 || version > p.build() {
		return engine.Work{}, fmt.Errorf("there is no version %d: this build has 1 to %d", version, p.build())
	}
	if highest := slices.Max(versionsIn(state, 0)); highest > version {
		return engine.Work{}, fmt.Errorf("the database is already at version %d, and a baseline never goes back", highest)
	}
	minBuild, err := p.declaredMinBuild(version)
	if err != nil {
		return engine.Work{}, err
	}
	var work engine.Work
	unit := engine.Unit{Version: version}
	for i, row := range records(state) {
		if row.Version < version {
			record := driver.Record{Version: version, MinBuild: max(row.MinBuild, minBuild)}
			unit.Changes = append(unit.Changes, driver.Change{Table: i, Action: driver.Update, Record: record})
			work.Summary = append(work.Summary,
				fmt.Sprintf("record version %d in %s, without running anything", version, p.versionTables[i]))
		}
	}
	if len(unit.Changes) > 0 {
		work.Units = []engine.Unit{unit}
	}
	return work, nil
}

// declaredMinBuild is the highest pawl:min-build of the migrations up to a version.
func (p *policy) declaredMinBuild(version int64) (highest int64, err error) {
	for _, m := range p.migrations[:version-1] {
		declared, err := m.MinBuild()
		if err != nil {
			return 0, err
		}
		highest = max(highest, declared)
	}
	return highest, nil
}
