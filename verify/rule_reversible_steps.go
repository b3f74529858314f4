package verify

import (
	"context"
	"errors"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// stepper takes a scratch database up and down, a migration at a time. On SQLite and MySQL every
// down needs real commits, and a run of the policy for each would read the whole version table each
// time. So there the stepper sends plain files itself.
type stepper struct {
	*run
	db       *scratch.Database
	migrator reverter

	// applied is the index of the last migration that has gone up, or -1.
	// unrecorded is set if the version table does not have that one yet.
	applied    int
	unrecorded bool
}

func (r *run) newStepper(db *scratch.Database, applied int) (*stepper, error) {
	opened, err := r.migrator()
	migrator, ok := opened.(reverter)
	if err != nil || !ok {
		return nil, errors.Join(err, errors.New("the policy cannot revert a migration"))
	}
	return &stepper{run: r, db: db, migrator: migrator, applied: applied}, nil
}

// needsPolicy reports whether the policy does more for a migration than send its statements and record it.
func (s *stepper) needsPolicy(m Migration) bool {
	dialect, isGo := s.dialect(), len(m.Files) == 0
	if dialect == sqltext.Postgres || dialect == sqltext.SQLite && !m.isAtomic || isGo || m.Version == s.version {
		return true
	}
	statements := m.Up.Statements
	if m.Down != nil {
		statements = slices.Concat(statements, m.Down.Statements)
	}
	return slices.ContainsFunc(statements, func(statement sqltext.Statement) bool {
		return statement.Mark > 0 ||
			!statement.StartsWith(dialect, "create", "alter", "drop", "rename", "insert", "update", "delete")
	})
}

// upTo applies the migrations as far as the one at an index.
func (s *stepper) upTo(ctx context.Context, index int) error {
	due := s.Migrations[s.applied+1 : index+1]
	if s.applied < 0 || slices.ContainsFunc(due, s.needsPolicy) {
		if err := s.record(ctx); err != nil {
			return err
		}
		s.applied = index
		return s.migrate(ctx)
	}
	var ups []*sqltext.Script
	for _, m := range due {
		ups = append(ups, m.Up)
	}
	s.applied, s.unrecorded = index, true
	_, err := s.db.ApplyFiles(ctx, ups...)
	return err
}

// cycle runs the last migration's down, and then its up. If either fails, it says which.
func (s *stepper) cycle(ctx context.Context) (failed string, err error) {
	m := s.Migrations[s.applied]
	if !s.needsPolicy(m) {
		done, err := s.db.ApplyFiles(ctx, m.Down, m.Up)
		if done == 0 {
			return downFails, err
		}
		return upFailsAgain, err
	}
	if err := s.revert(ctx); err != nil {
		return downFails, err
	}
	return upFailsAgain, s.migrate(ctx)
}

// recover goes on after a migration whose down or second up has failed, provided that the
// schema is still the one that the migration built. That is the case after an empty down, and
// a history may have many of those.
func (s *stepper) recover(ctx context.Context) (sound bool, _ error) {
	if sound, err := s.db.IsAsBeforeWatch(ctx); !sound || !s.needsPolicy(s.Migrations[s.applied]) {
		return sound, err
	}
	err := s.db.Pretend(func() error {
		// This finishes a down that failed halfway. If it was the up that failed, the call is refused.
		_ = s.revert(ctx)
		return s.migrate(ctx)
	})
	return err == nil, s.db.Lost(ctx)
}

// record brings the version table up to date.
func (s *stepper) record(ctx context.Context) error {
	if !s.unrecorded {
		return nil
	}
	s.unrecorded = false
	return s.db.Pretend(func() error { return s.migrate(ctx) })
}

func (s *stepper) migrate(ctx context.Context) error {
	if err := s.db.Release(ctx); err != nil {
		return err
	}
	_, err := s.migrator.MigrateTo(tap.Route(ctx, s.db.Driver()), s.Migrations[s.applied].Version)
	return err
}

func (s *stepper) revert(ctx context.Context) error {
	if err := s.db.Release(ctx); err != nil {
		return err
	}
	var below int64
	if s.applied > 0 {
		below = s.Migrations[s.applied-1].Version
	}
	_, err := s.migrator.DownTo(tap.Route(ctx, s.db.Driver()), below, nil)
	return err
}
