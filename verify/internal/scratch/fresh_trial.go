package scratch

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// freshTrial is the end of a fresh install, which runs and is then rolled back.
type freshTrial struct {
	// kept is the last version that stays.
	kept int64

	added    bool
	snapshot schema.Snapshot
}

// InstallAndTry calls install, which makes a fresh install in one transaction. The migrations after a
// version run as a part of it, but are rolled back before the commit. So one database shows that the
// install works, and is then ready for the upgrade from that version.
//
// It returns the schema that the install reached, or nil if the upgrade is bound to reach the same.
// Any failure is [ErrUnforeseen], since only an install of its own can say which file is at fault.
func (db *Database) InstallAndTry(kept int64, install func() error) (schema.Snapshot, error) {
	trial := &freshTrial{kept: kept}
	db.trying = trial
	defer func() { db.trying = nil }()
	if err := install(); err != nil {
		return nil, ErrUnforeseen
	}
	return trial.snapshot, nil
}

// addFreshTrial turns the later migrations into a trial. It fails if they are spread over several transactions.
func (db *Database) addFreshTrial(parts []part) (ok bool) {
	t := db.trying
	for i, p := range parts {
		parts[i].changes = slices.DeleteFunc(slices.Clone(p.changes), func(c driver.Change) bool {
			return c.Record.Version > t.kept
		})
		first := slices.IndexFunc(p.steps, func(s step) bool { return s.Version > t.kept })
		if first < 0 {
			continue
		} else if t.added || p.bare {
			return false
		}
		t.added = true
		tried := p.steps[first:]
		parts[i].steps = slices.Concat(p.steps[:first],
			[]step{{statements: []sqltext.Statement{own(noteSequences), own(beginTrial)}}},
			afterFile(tried, runDeferred),
			[]step{db.lookAtTrial(tried), {statements: []sqltext.Statement{own(endTrial), own(rewindAllSequences)}}})
	}
	return true
}

const (
	eventTriggers = "SELECT FROM pg_catalog.pg_event_trigger"

	// storedDDL gives a row if writing rows may change the schema.
	storedDDL = eventTriggers + ` UNION ALL SELECT FROM pg_catalog.pg_proc
		WHERE oid >= 16384 AND pronamespace <> 'pawl_verify'::pg_catalog.regnamespace
			AND prosrc ~* '\m(create|alter|drop|grant|revoke|comment|execute)\M'`
)

// lookAtTrial returns the step that reads the schema, if the upgrade could build another. A commit can decide
// whether the server's own DDL fails, but not what it builds. Only code can do that.
func (db *Database) lookAtTrial(tried []step) step {
	var decides, writesRows bool
	for _, s := range tried {
		for _, statement := range s.statements {
			words := sqlwords.Of(statement)
			decides = decides || words.RunsCode() && !words.StartsWith("with")
			writesRows = writesRows || !words.StartsWith("create", "alter", "drop", "comment", "grant", "revoke", "set")
		}
	}
	if !decides && !writesRows {
		// A step in Go makes the driver take precautions that cost more than most migrations.
		return step{statements: []sqltext.Statement{own("INSERT INTO pawl_verify.refusals " + eventTriggers)}}
	}
	return step{Step: driver.Step{Func: func(ctx context.Context, _ any) (err error) {
		if !decides {
			if tag, err := db.conn.Exec(ctx, storedDDL); err != nil || tag.RowsAffected() == 0 {
				return err
			}
		}
		db.trying.snapshot, err = db.Snapshot(ctx)
		return err
	}}}
}
