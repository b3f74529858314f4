package stepwise

import (
	"context"
	"io"
)

// PlanTo writes a script that does what MigrateTo would do now.
func (m *Migrator) PlanTo(ctx context.Context, w io.Writer, version int64) error {
	if err := m.policy.checkVersion(version); err != nil {
		return err
	}
	return m.engine.Deciding(m.policy.decision(upToVersion(version), false)).Plan(ctx, w)
}

// PlanBetween is PlanTo for a database at a given version. Like PlanFrom, it needs no connection.
func (m *Migrator) PlanBetween(ctx context.Context, w io.Writer, from, to int64) error {
	if err := m.policy.checkVersion(to); err != nil {
		return err
	}
	return m.engine.Deciding(m.policy.decision(upToVersion(to), false)).PlanFrom(ctx, w, from)
}
