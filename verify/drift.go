package verify

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/libpq"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Drift compares a live database with the schema that the files build at the version that
// the database records. The database is the one at liveURL, or Config.LiveDriver, and is
// only read. If the files cannot build that version, Drift uses a release in
// Config.Against that can.
//
// It leaves out the objects that match an ignore pattern: see [schema.Pattern]. If the
// version table is in a schema other than public, it also leaves out the schemas in which
// the files create nothing.
func Drift(ctx context.Context, config Config, liveURL string, ignore ...string) (_ *DriftReport, err error) {
	var checker DriftChecker
	defer func() { err = errors.Join(err, checker.Close(ctx)) }()
	return checker.Drift(ctx, config, liveURL, ignore...)
}

// Drift does the same as the function [Drift], but reuses what earlier calls have built.
// From one call to the next, only the live database and the policy's schema may differ.
func (c *DriftChecker) Drift(
	ctx context.Context, config Config, liveURL string, ignore ...string,
) (*DriftReport, error) {
	r, err := loadedRun(config, "drift", liveURL)
	if err != nil {
		return nil, err
	}
	live, err := r.readLiveWith(ctx, liveURL, func(conn *pgx.Conn, live liveDatabase) (schema.Snapshot, error) {
		if !r.isTenant(live) {
			return pgcatalog.ReadAs(ctx, conn.PgConn(), live.role)
		}
		ref, err := c.reference(ctx, r, live, false)
		if err != nil {
			return nil, err
		}
		home := live.status.Schema
		return pgcatalog.ReadSchemas(ctx, conn.PgConn(), live.role, schemasOf(ref.in(home), home))
	})
	if err != nil {
		return nil, err
	}
	// A reference that was built for another tenant is enough to show that nothing differs.
	// If something does, the comparison is repeated with a reference built for this tenant.
	for exact := false; ; exact = true {
		ref, err := c.reference(ctx, r, live, exact)
		if err != nil {
			return nil, err
		}
		built, timed := ref.in(live.status.Schema), live
		built, timed.snapshot = ref.earlier.withFixedTimes(built, live.snapshot)
		report := r.compare(built, timed, ignore)
		report.Notes = append(report.Notes, ref.earlier.notes()...)
		if !report.OK() && ref.home != live.status.Schema {
			continue
		}
		if scratch := c.scratchMajor(); config.LiveDriver == nil && scratch != live.major {
			report.Notes = append(report.Notes, fmt.Sprintf("The database is PostgreSQL %d and the scratch "+
				"server %d, which word some definitions and default grants differently: "+
				"use a scratch server of the same version.", live.major, scratch))
		}
		return report, nil
	}
}

func (r *run) isTenant(live liveDatabase) bool {
	return live.status.Schema != "public" && r.config.LiveDriver == nil
}

// buildLike builds the version that a database has recorded, with its version table in the same schema.
func (r *run) buildLike(ctx context.Context, live liveDatabase) (reference, error) {
	b, err := r.buildFor(live.status)
	if err != nil {
		return reference{}, err
	}
	if r.setup = append(live.setup, r.setup...); r.isTenant(live) {
		home := live.status.Schema
		setPath := "SELECT set_config('search_path', " + sqltext.Postgres.QuoteText(live.searchPath) + ", false)"
		r.setup = append(r.setup, sqltext.Statement{SQL: setPath})
		if !createsSchema(b.Directory, home) {
			r.setup = append(r.setup, sqltext.Statement{SQL: "CREATE SCHEMA IF NOT EXISTS " + sqltext.Postgres.QuoteName(home)})
		}
	}
	defer func(own build) { r.build = own }(r.build)
	r.build = b
	built, err := r.fresh(ctx)
	if err != nil {
		return reference{}, err
	}
	return reference{built, live.status.Schema, r.buildEarlier(ctx, built)}, ctx.Err()
}

func (r *run) compare(built schema.Snapshot, live liveDatabase, ignore []string) *DriftReport {
	isTenant, used := r.isTenant(live), schemasOf(built, live.status.Schema)
	ignored := schema.NewPattern(ignore...)
	foreign := schema.NewPattern(slices.Concat(r.policy.Foreign, live.adopted)...)
	// The database may have run an earlier text of a pending repeatable file, and that text
	// is no longer available.
	pending := pendingRepeatables(r.Others, live.status)
	repeated := namesIn(pending)
	drop := func(o *schema.Object) bool {
		return ignored.Matches(o) || isTenant && !slices.Contains(used, o.Schema) ||
			built[o.Key()] == nil && (o.Parent == "" && foreign.Matches(o) || o.Kind != schema.Column && repeated[o.Local])
	}
	compared := schema.Diff(built.Without(drop), live.snapshot.Without(drop))
	differences := slices.DeleteFunc(compared, func(d schema.Difference) bool {
		return slices.ContainsFunc(live.work, func(job driver.Job) bool { return isDueTo(job, d, built, r.dialect()) })
	})
	report := newDriftReport(live.status.Version, differences)
	for _, job := range live.work {
		report.Notes = append(report.Notes, fmt.Sprintf(
			"The background work of %s:%d is unfinished, so what it changes is left out.",
			job.Statement.File, job.Statement.Line))
	}
	for _, m := range live.status.Migrations {
		if m.State == engine.Changed || m.State == engine.Interrupted {
			note := fmt.Sprintf("The migration %s is %s, and is compared as the files have it now.", m.Name, m.State)
			report.Notes = append(report.Notes, note)
		}
	}
	if i := slices.IndexFunc(live.status.Migrations, isUnknown); i >= 0 && r.buildsFromFiles(live.status) {
		report.Notes = append(report.Notes, fmt.Sprintf("The database has migrations that the files lack, such as "+
			"%d, so a difference may be their work.", live.status.Migrations[i].Version))
	}
	for _, script := range pending {
		report.Notes = append(report.Notes, fmt.Sprintf("%s is pending, so what it makes is left out.", script.File))
	}
	return report
}

func createsSchema(directory *Directory, name string) bool {
	return slices.ContainsFunc(directory.Migrations, func(m Migration) bool {
		return slices.ContainsFunc(m.Up.Statements, func(s sqltext.Statement) bool {
			return sqlwords.Of(s).HasPhrase("create", "schema", name)
		})
	})
}

var urlScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+]*:`)

func loadedRun(config Config, verb, liveURL string) (*run, error) {
	scheme := urlScheme.FindString(liveURL)
	if config.LiveDriver == nil && (config.ScratchDriver != nil && liveURL != "" ||
		scheme != "" && scheme != "postgres:" && scheme != "postgresql:") {
		return nil, fmt.Errorf("%s takes a URL only for PostgreSQL, so set Config.LiveDriver: %w",
			verb, errors.ErrUnsupported)
	}
	r, err := newRun(config)
	if err != nil {
		return nil, err
	}
	if r.load(); r.unloaded != nil {
		return nil, r.unloaded
	}
	return r, nil
}

type liveDatabase struct {
	status     engine.Status
	snapshot   schema.Snapshot
	searchPath string
	major      int
	adopted    []string
	work       []driver.Job

	// role runs the migrations. It is empty for the role that is reading.
	role string

	// isOwn selects the policy's own objects.
	isOwn func(*schema.Object) bool

	// setup is the SQL that configures a scratch database like the live one.
	setup []sqltext.Statement
}

// readLiveWith reads the schema and the version of the live database. If that is PostgreSQL,
// it leaves it to read to get the snapshot.
func (r *run) readLiveWith(
	ctx context.Context, url string, read func(*pgx.Conn, liveDatabase) (schema.Snapshot, error),
) (live liveDatabase, _ error) {
	if r.config.LiveDriver != nil || r.config.ScratchDriver != nil {
		return r.readLiveDriver(ctx)
	}
	config, err := libpq.ParseConfig(url)
	if err != nil {
		return live, fmt.Errorf("the database URL: %w", err)
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return live, fmt.Errorf("connect to the database: %w", err)
	}
	defer func() { _ = conn.Close(ctx) }()
	live.major = scratch.Major(conn.PgConn())
	// The search_path setting cannot be copied as it is: its value is not SQL, and "$user"
	// would mean another role on the scratch server.
	const pathSQL = `SELECT coalesce(string_agg(quote_ident(name), ', '), '""') FROM unnest(current_schemas(false)) name`
	if err := conn.QueryRow(ctx, pathSQL, pgx.QueryExecModeExec).Scan(&live.searchPath); err != nil {
		return live, err
	}

	err = r.readAtOneVersion(ctx, &live, pgxdriver.FromConn(conn), func(ledger driver.Ledger) (err error) {
		// The migrations run as the role that created the version table, which may not be the
		// role that is reading now.
		const roleSQL = `SELECT coalesce(min(nullif(relowner::regrole::text, quote_ident(current_user))), '')
			FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = ANY ($2)`
		tables := scratch.VersionTables(ledger)
		err = conn.QueryRow(ctx, roleSQL, pgx.QueryExecModeExec, live.status.Schema, tables).Scan(&live.role)
		if err == nil {
			live.snapshot, err = read(conn, live)
		}
		return err
	})
	return live, err
}

// readAtOneVersion reads the version that a database records, calls readCatalog to fill
// in the snapshot, and removes the policy's own objects from the snapshot.
func (r *run) readAtOneVersion(
	ctx context.Context, live *liveDatabase, drv driver.Driver, readCatalog func(driver.Ledger) error,
) error {
	var ledger driver.Ledger
	var state driver.State
	onRead := func(l driver.Ledger, s driver.State) { ledger, state = l, s }
	drv = tap.Driver{Driver: drv, OnRead: onRead}
	ctx = tap.Route(ctx, drv)
	migrator, err := r.migrator()
	if err != nil {
		return err
	}
	if live.status, err = migrator.Status(ctx); err != nil {
		return err
	}
	if live.work, err = unfinishedDDL(ctx, drv, ledger, state); err != nil {
		return err
	}
	own := schema.NewPattern(r.policy.Ignore...)
	live.isOwn = func(o *schema.Object) bool { return own.Matches(o) || scratch.IsVersionTable(ledger, o) }
	if err := readCatalog(ledger); err != nil {
		return err
	}
	if after, err := migrator.Status(ctx); err != nil {
		return err
	} else if after.Version != live.status.Version {
		return errors.New("the database was migrated while it was being read: try again")
	}

	if r.policy.adopted != nil {
		live.adopted = r.policy.adopted(state)
	}
	live.snapshot = live.snapshot.Without(live.isOwn)
	return nil
}

func isUnknown(m engine.MigrationStatus) bool { return m.State == engine.Unknown && !m.Repeatable }

// buildsFromFiles reports whether a database is compared with today's migrations. They may lack some
// of its older ones, as after another tool's squash. A release of its version is then preferred.
func (r *run) buildsFromFiles(status engine.Status) bool {
	hasRelease := slices.ContainsFunc(r.releases, func(b build) bool { return b.version == status.Version })
	return r.policy.Incremental &&
		(!slices.ContainsFunc(status.Migrations, isUnknown) || r.find(status.Version) != nil && !hasRelease)
}

// buildFor returns the files that build what a database has recorded.
func (r *run) buildFor(status engine.Status) (build, error) {
	isRecorded := func(m engine.MigrationStatus) bool { return m.State != engine.Pending }
	if status.Version == 0 && !slices.ContainsFunc(status.Migrations, isRecorded) {
		return build{}, fmt.Errorf("%w: no version is recorded, so there is nothing to compare with: "+
			"run pawl up first, or for a schema that is already there pawl adopt or pawl baseline", engine.ErrSchemaMissing)
	}
	if r.buildsFromFiles(status) {
		recorded := map[int64]bool{}
		for _, m := range status.Migrations {
			if !m.Repeatable {
				recorded[m.Version] = isRecorded(m)
			}
		}
		var pending []string
		for _, script := range pendingRepeatables(r.Others, status) {
			pending = append(pending, filepath.Base(script.File))
		}
		return r.without(r.name, func(m Migration) bool { return !recorded[m.Version] }, pending...), nil
	}
	for _, b := range slices.Backward(append(slices.Clone(r.releases), r.build)) {
		if b.version == status.Version && (b.Directory != r.Directory || !r.policy.Incremental) {
			return b, nil
		}
	}
	return build{}, fmt.Errorf("the database is at version %d, which these files, at version %d, cannot build: "+
		"give the release that has it as an earlier release (--against)",
		status.Version, r.version)
}

func pendingRepeatables(repeatables []*sqltext.Script, status engine.Status) []*sqltext.Script {
	return slices.DeleteFunc(slices.Clone(repeatables), func(script *sqltext.Script) bool {
		name := strings.TrimSuffix(filepath.Base(script.File), filepath.Ext(script.File))
		return !slices.ContainsFunc(status.Migrations, func(m engine.MigrationStatus) bool {
			return m.Repeatable && m.Name == name && m.State == engine.Pending
		})
	})
}

func namesIn(scripts []*sqltext.Script) map[string]bool {
	names := map[string]bool{}
	for _, script := range scripts {
		for _, statement := range script.Statements {
			for _, word := range sqlwords.Of(statement) {
				names[word] = true
			}
		}
	}
	return names
}
