// Package engine has what all of pawl's policies share: their options, results, errors and events, and the run
// that carries out their decisions.
//
// # For an application
//
// An application gets its migrator from a policy, which is package stepwise, sqlqueue or mapbroker. It never
// needs an [Engine], and uses only these parts of this package:
//
//	migrator, err := stepwise.New(pgxdriver.New(pool), files, engine.WithLogger(logger))
//	...
//	result, err := migrator.Migrate(ctx)
//
// Options, which every policy takes:
//
//   - to see what happens: [WithLogger], [WithEvents] and [WithListener];
//   - to say where and what: [WithSchema], [WithVars] and [WithBuildName];
//   - for background work: [WithBackground] and [WithWorkLimits];
//   - to change a limit: [WithLockBudget], [WithIdleTimeout], [WithStandbyWait] and [WithMaxFileSize].
//
// What a migrator's methods return:
//
//   - [Result] from Migrate, and [WorkResult] from Work;
//   - [Versions] from Gate;
//   - [Status] from Status, with a [MigrationStatus] for each migration and a [JobStatus] for each job.
//
// Errors, to be matched with [errors.Is] or [errors.As]:
//
//   - from the gate: [ErrSchemaMissing], [ErrSchemaBehind] and [ErrSchemaTooNew];
//   - from a run that changed nothing: [ErrNoConnection], [ErrChecksumMismatch] and [ErrDeclined];
//   - from a run that had begun: [RunError], which says where the database stands. It may wrap a
//     [LockTimeoutError] or a [driver.StatementError], or match [ErrOutcomeUnknown];
//   - from background work: [WorkError] and [ErrWorkPaused].
//
// A listener gets each [Event]. A [Confirm] lets a person approve a baseline, a repair or a down.
//
// # For the author of a policy
//
// A [Policy] looks at a [View] of the database, and decides what [Work] it needs. An [Engine] does the rest, in
// three steps, each of which a driver can do in one round trip:
//
//  1. Read the state with no lock. If the policy has nothing to do, return.
//  2. Take the lock, read the state again, and let the policy decide again.
//  3. Apply the work, record it and commit, within the [LockBudget].
//
// A policy's constructor calls [Configure] and then [New], whose example is a whole policy. Beyond that:
//
//   - [PolicyOption] makes an option of the policy's own, and [LockKey] names its lock;
//   - [Files] reads and checks SQL files, and [NewAudit] finds those that were edited after they ran;
//   - [Admit] is the usual gate;
//   - [Assumer], [Preloader] and [JobOwner] are optional interfaces of a policy.
//
// docs/extending.md in the repository walks through a policy.
package engine
