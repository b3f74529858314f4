package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// rollback finds a previous release that does not start on the new schema, or a new build
// that does not start again after such a rollback.
var rollback = Rule{Name: "rollback", eachRelease: true, Run: func(ctx context.Context, pass *Pass) error {
	if pass.Previous == nil {
		return errNoRelease
	}
	outcome, err := pass.upgrade(ctx)
	if err == nil && pass.from == pass.run.previous() && pass.run.shutsOut(pass.from) {
		return notChecked("pawl:min-build shuts the previous release out")
	}
	if pass.run.config.OldQueries != nil && pass.run.dialect() != sqltext.Postgres {
		pass.Skip("OldQueries needs PostgreSQL")
	}
	for _, finding := range outcome.rollback {
		pass.report(finding)
	}
	return err
}}

// rollBack starts a release on an upgraded database, and then this
// build again. Its findings are about the build as a whole, since the statement
// that fails is seldom the one to change.
func (r *run) rollBack(
	ctx context.Context, db *scratch.Database, previous *build, upgraded schema.Snapshot,
) (findings []Finding, _ error) {
	const keepWorking = "keep what that release needs until a later one, and then shut it out with -- pawl:min-build"
	add := func(message, fix string) { findings = append(findings, Finding{Message: message, Fix: fix}) }

	if r.config.OldQueries != nil && previous == r.previous() && db.Conn() != nil {
		conn, err := pgx.ConnectConfig(ctx, db.Conn().Config())
		if err != nil {
			return nil, err
		}
		if err := r.config.OldQueries(ctx, conn); err != nil {
			add(fmt.Sprintf("the queries of %s fail on the new schema: %v", previous.name, err), keepWorking)
		}
		if err := errors.Join(ctx.Err(), conn.Close(ctx)); err != nil {
			return nil, err
		}
	}

	changed, err := restart(ctx, db, previous)
	if err != nil {
		add(fmt.Sprintf("%s does not start on the new schema, so there is no way back: %v", previous.name, err), keepWorking)
		return findings, ctx.Err()
	}
	if !changed {
		return findings, nil
	}
	rolledBack, err := db.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	parts := rolledBack.Parts()
	for _, function := range parts[""] {
		if function.Function == nil || function.Function.RowsOf == "" {
			continue
		}
		now := upgraded[function.Key()]
		isPutBack := now == nil || now.Function.Body != function.Function.Body
		if isPutBack && returnsTooFew(function, parts[function.Function.RowsOf]) {
			add(fmt.Sprintf("when %s starts again it puts back its %v, "+
				"which lists fewer columns than %s now has, so every call fails",
				previous.name, function, function.Function.RowsOf),
				"first release a function that selects the whole row, and add the column in a later release")
		}
	}

	if _, err := restart(ctx, db, &r.build); err != nil {
		add(fmt.Sprintf("this build does not start again after a rollback to %s: %v", previous.name, err),
			"make the template cope with what the earlier one puts back")
		return findings, ctx.Err()
	}
	forward, err := db.Snapshot(ctx)
	for _, d := range schema.Diff(upgraded, forward) {
		// A function that only the earlier template has is harmless.
		if d.Left != nil || d.Right.Kind != schema.Function {
			add(describeDifference(d, "an upgraded database", "one that went back to "+previous.name+" and forward again"),
				"make the template restore it")
		}
	}
	return findings, err
}

// restart starts a build twice: as a process that migrates, and as one that only checks
// the version.
func restart(ctx context.Context, db *scratch.Database, b *build) (changed bool, _ error) {
	migrator, err := b.migrator()
	if err != nil {
		return false, err
	}
	ctx = tap.Route(ctx, db.Driver())
	result, err := migrator.Migrate(ctx)
	if err != nil {
		return false, err
	}
	return result.Changed, migrator.Check(ctx)
}
