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

func (p *policy) Version(state driver.State) int64 { return p.readRows(state).lowest }

func (p *policy) Decide(ctx context.Context, view engine.View) (engine.Work, error) {
	db := p.read(view.State)
	if err := db.shutOut(); err != nil {
		return engine.Work{}, err
	}
	if err := db.checkShardCount(p.reshardFrom); err != nil && !p.reshard {
		return engine.Work{}, err
	}
	switch {
	case db.lowest < p.build(), len(db.wanting()) > 0, db.mayChange && (db.lacksShardRows() || db.lacksMinBuild()):
		return db.plan(ctx, view)
	case db.lacksShardRows():
		// A role that may not run DDL can do this.
		unit := driver.Unit{Steps: []driver.Step{ownStep(p.shardGuards(), p.shardWrites())}}
		return engine.Work{Units: []engine.Unit{{Unit: unit, Version: db.lowest}}}, nil
	}
	return engine.Work{}, nil
}

// lacksMinBuild reports whether a min-build has been added to a migration since it
// ran. A file that cannot be read counts too, so that the run reports it.
func (db *database) lacksMinBuild() bool {
	if db.lowest > db.build() {
		return false
	}
	declared, err := db.declaredMinBuild(db.build())
	return err != nil || declared > engine.MinBuild(db.state)
}

// shutOut refuses a database that is too new for this build.
func (db *database) shutOut() error {
	switch minBuild := engine.MinBuild(db.state); {
	case minBuild > db.build():
		return engine.Admit(db.highest, db.build(), minBuild)
	case db.refuseNewer && db.highest > db.build():
		return fmt.Errorf("%w: it is at version %d, and this build, of version %d, refuses a newer one: "+
			"deploy a newer build", engine.ErrSchemaTooNew, db.highest, db.build())
	}
	return nil
}

func (db *database) isNewer(variant int) bool { return db.rows[variant].Version > db.build() }

// keeps reports whether this build leaves a variant wholly alone.
func (db *database) keeps(variant int) bool { return db.isNewer(variant) && db.keepNewer }

// wanting returns the reasons why a database with no pending migration needs the template,
// or the template's functions, to be run. It is empty if there is nothing to do.
func (db *database) wanting() (reasons []string) {
	for variant := range db.rows {
		if reason := db.wantingIn(variant); reason != "" && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (db *database) wantingIn(variant int) string {
	checksum, last := db.rows[variant].Checksum, parseNote(db.rows[variant].Note)
	ownFunctions := last["by"] == db.fingerprint && last.hasFunctions(db.digests) &&
		(last["exact"] == "t" || !db.restoreAll)
	missing := slices.IndexFunc(db.missing, func(s *statement) bool { return s.variant == variant && !db.isBuilding(s) })
	switch {
	case db.keeps(variant):
		return ""
	case !db.probed:
		return "a table is missing"
	case db.isNewer(variant):
		// Where someone else runs the DDL, an old node must still be able to restart.
		if ownFunctions || !db.mayChange && len(db.uncallable) == 0 && !db.restoreAll {
			return ""
		}
		return "the database is newer, and its functions are another build's"
	case missing >= 0:
		return db.missing[missing].object.String() + " is missing"
	case checksum == "" && !db.goodEnough:
		return "no template is recorded"
	case checksum != "" && checksum != db.fingerprint:
		return "the template differs from the one that last ran"
	case !ownFunctions && !db.goodEnough:
		return "the functions are not the template's"
	}
	return ""
}

func (p *policy) Admit(state driver.State) error {
	db := p.read(state)
	if err := cmp.Or(db.shutOut(), engine.AdmitState(state, db.lowest, p.build())); err != nil {
		return err
	}
	if err := db.checkShardCount(0); err != nil {
		return fmt.Errorf("%w: %w", engine.ErrSchemaBehind, err)
	}
	if lack := db.lack(); lack != "" {
		return fmt.Errorf("%w: it is at version %d, but lacks %s: "+
			"start a build that runs EnsureSchema, or run pawl up, first", engine.ErrSchemaBehind, db.lowest, lack)
	}
	return nil
}

// lack names something missing without which this build's queries would fail, or returns "". An index
// that is not unique does not count, and nor does anything that a newer database has removed.
func (db *database) lack() string {
	if !db.probed || db.lacksShardRows() {
		return "the shard rows"
	}
	for _, s := range slices.Concat(db.missing, db.uncallable) {
		if !db.isNewer(s.variant) && (s.object.kind != kindIndex || s.isUnique()) && !db.isBuilding(s) {
			return fmt.Sprintf("%v as line %d of %s gives it", s.object, s.Line, TemplateFile)
		}
	}
	return ""
}

func (p *policy) Describe(_ context.Context, view engine.View) (engine.Status, error) {
	db, status := p.read(view.State), engine.Status{Build: p.build()}
	if db.lowest >= p.build() {
		status.Notes = db.wanting()
	}
	template := engine.MigrationStatus{Version: 1, Name: TemplateFile, State: engine.Pending}
	if db.lowest >= p.build() && len(status.Notes) == 0 {
		// A variant has one row, which describes the last run, and every run ends with the template.
		template.State, template.AppliedAt, template.Account = engine.Applied, db.rows[0].AppliedAt, db.rows[0].Account
	}
	status.Migrations = append(status.Migrations, template)
	for _, m := range p.migrations {
		migration := engine.MigrationStatus{Version: m.Version, Name: m.File, State: engine.Applied}
		if m.Version > db.lowest {
			migration.State = engine.Pending
		}
		status.Migrations = append(status.Migrations, migration)
	}
	if db.highest > p.build() {
		status.Migrations = append(status.Migrations, engine.MigrationStatus{Version: db.highest, State: engine.Unknown})
	}

	if db.lowest != db.highest {
		for i, row := range db.rows {
			status.Notes = append(status.Notes, fmt.Sprintf("%s records version %d", p.versionTables[i], row.Version))
		}
	}
	if err := db.checkShardCount(0); err != nil {
		status.Notes = append(status.Notes, err.Error())
	} else if db.lacksShardRows() {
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

func (db *database) baseline(version int64) (work engine.Work, err error) {
	if version < 1 || version > db.build() {
		return work, fmt.Errorf("there is no version %d: this build has 1 to %d", version, db.build())
	}
	if db.highest > version {
		return work, fmt.Errorf("the database is already at version %d, and a baseline never goes back", db.highest)
	}
	minBuild, err := db.declaredMinBuild(version)
	if err != nil {
		return work, err
	}
	unit := engine.Unit{Version: version}
	for i, row := range db.rows {
		if row.Version < version {
			record := driver.Record{Version: version, MinBuild: max(row.MinBuild, minBuild)}
			unit.Changes = append(unit.Changes, driver.Change{Table: i, Action: driver.Update, Record: record})
			work.Summary = append(work.Summary,
				fmt.Sprintf("record version %d in %s, without running anything", version, db.versionTables[i]))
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
