package stepwise

import (
	"context"
	"io"

	"github.com/pawlmigrate/pawl/engine"
)

// PlanTo writes a script that does what MigrateTo would do now.
func (m *Migrator) PlanTo(ctx context.Context, w io.Writer, version int64) error {
	if err := m.policy.checkVersion(version); err != nil {
		return err
	}
	return m.engine.Deciding(m.policy.upToVersion(version)).Plan(ctx, w)
}

// PlanBetween is PlanTo for a database at a given version. Like PlanFrom, it needs no connection.
func (m *Migrator) PlanBetween(ctx context.Context, w io.Writer, from, to int64) error {
	if err := m.policy.checkVersion(to); err != nil {
		return err
	}
	return m.engine.Deciding(m.policy.upToVersion(to)).PlanFrom(ctx, w, from)
}

// upToVersion is the decision for a script that stops after a version.
func (p *policy) upToVersion(version int64) engine.Decision {
	return func(ctx context.Context, view engine.View) (engine.Work, error) {
		return p.decide(ctx, view, func(p *planner, ctx context.Context) error { return p.up(ctx, version) }, false)
	}
}
