package author

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// DiffOptions say which schema [Diff] should reach, and what it may do to get there.
type DiffOptions struct {
	// Name is the name of the new migration, in lowercase letters, digits and underscores.
	// The default is "changes".
	Name string

	// To is the wanted schema. Under mapbroker, leave To out, since the template is the
	// wanted schema. Set Against instead, to the last release, which has the old template.
	To      Wanted
	Against verify.Release

	// AllowDrop lets the migration drop a table or a column, or lose data in any other way.
	AllowDrop bool

	// Renames maps old names to new ones, as in "users" to "people" or "users.mail" to "email".
	Renames map[string]string

	// Values maps a column, such as "users.plan", to an SQL expression for the value that
	// existing rows get when the column is added, becomes required or changes its type.
	Values map[string]string

	// ConfirmRename is called when a table or column is dropped and one just like it is
	// added, to ask whether that is a rename. AskValue is called for a column that Values
	// lacks, and may return "". Either function may be nil.
	ConfirmRename func(from, to string) bool
	AskValue      func(column string) string

	// Ignore has patterns for objects to leave as they are. See [schema.Pattern].
	Ignore []string
}

// ErrLosesData means that the migration would lose data, and [DiffOptions].AllowDrop is not set.
var ErrLosesData = errors.New("the change loses data")

var validName = regexp.MustCompile(`^[a-z0-9_]+$`)

// Diff writes the next migration, which turns the schema that the directory builds into
// the wanted schema. It writes several migrations if a statement must wait for background
// work. An error that matches [ErrNotProved] names the objects that did not come out as
// wanted.
func Diff(ctx context.Context, config Config, options DiffOptions) (_ *Draft, err error) {
	options.Name = cmp.Or(options.Name, "changes")
	hasTemplate, hasWanted := config.Policy.broker != nil, options.To.statements != nil || options.To.url != ""
	switch {
	case !validName.MatchString(options.Name):
		return nil, fmt.Errorf("the name %q must be made of lowercase letters, digits and underscores", options.Name)
	case hasTemplate && (hasWanted || options.Against.Source == nil):
		return nil, errors.New("under mapbroker the wanted schema is the template: give only the last release")
	case !hasTemplate && (!hasWanted || options.Against.Source != nil):
		return nil, errors.New("give the wanted schema, and no release: it is compared with what the migrations build")
	}
	d := &diffing{DiffOptions: options, ignored: schema.NewPattern(options.Ignore...), answers: map[string]bool{}}
	d.Values = map[string]string{}
	maps.Copy(d.Values, options.Values)
	if options.To.statements != nil {
		if d.statements, err = options.To.statements(); err != nil {
			return nil, err
		}
	}
	if d.workshop, err = openWorkshop(ctx, config); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.server.Close(ctx)) }()

	write := d.writeIncremental
	if hasTemplate {
		write = d.writeForTemplate
	}
	if err := write(ctx); err != nil {
		return nil, err
	}
	return d.draft(ctx)
}

type diffing struct {
	*workshop
	DiffOptions
	statements []sqltext.Statement
	ignored    schema.Pattern

	// answers holds the questions that have been asked, so that a second attempt does not repeat them.
	answers map[string]bool

	// sql holds the options for writing statements. When an attempt fails because an option
	// is not set, the option is set for the next attempt.
	sql pgddl.Options

	migrations []*migration
	result     files
	notes      []string
	verified   *verify.Report

	// passedOver has a note for each kind of statement in the wanted schema that a diff does not carry over.
	passedOver []string

	// wantedRoles are the roles that came to exist while the wanted schema was loaded.
	wantedRoles []role

	// builtExtras are those of a database that has had the new migrations.
	wantedExtras, builtExtras pgcatalog.Extras

	// Under mapbroker, upgradedRows are those of that database. otherRows names the tables in which they differ.
	upgradedRows scratch.Rows
	otherRows    []string
}

func (d *diffing) snapshot(ctx context.Context, b *bench) (schema.Snapshot, error) {
	snapshot, err := b.Snapshot(ctx)
	if len(d.Ignore) > 0 {
		snapshot = snapshot.Without(d.ignored.Matches)
	}
	return snapshot, err
}

// after returns the schema as it would be after some steps.
func (d *diffing) after(ctx context.Context, b *bench, steps ...[]step) (snapshot schema.Snapshot, err error) {
	err = b.trying(ctx, slices.Concat(steps...), func() error {
		snapshot, err = d.snapshot(ctx, b)
		return err
	})
	return snapshot, err
}

const (
	notNullViolation     = "23502"
	unsafeUseOfEnumValue = "55P04"
)

// attempts calls attempt again for as long as the server's error suggests another way to
// write the SQL.
func (d *diffing) attempts(attempt func() error) error {
	for {
		d.migrations, d.notes, d.verified, d.result = nil, nil, nil, d.files
		switch err := attempt(); {
		case !errors.Is(err, ErrNotProved):
			return err
		case codeOf(err) == unsafeUseOfEnumValue && !d.sql.RebuildEnums:
			d.sql.RebuildEnums = true
		case lacksObject(err) && !d.sql.UncheckedBodies:
			d.sql.UncheckedBodies = true
		default:
			return err
		}
	}
}

func (d *diffing) failed(err error) error {
	if codeOf(err) == notNullViolation {
		err = fmt.Errorf("%w: the rows that the migrations insert need a value: pass --value TABLE.COLUMN=SQL", err)
	}
	return fmt.Errorf("%w, so nothing was written: it fails on a scratch database: %w", ErrNotProved, err)
}

func (d *diffing) compare(got, wanted schema.Snapshot) error {
	if differences := pgddl.Unmet(got, wanted, d.sql); len(differences) > 0 {
		return notProved("what the migrations would build", "the wanted schema", differences)
	}
	return nil
}

// compareExtras names the differences that no plan would show. An object that joins an extension
// leaves the model, so the plan would have dropped it.
func (d *diffing) compareExtras() error {
	for _, e := range d.wantedExtras.Beyond(d.builtExtras) {
		if e.Extension != "" {
			return fmt.Errorf("%w, so nothing was written: the wanted schema has %s: "+
				"first write a migration that creates it and runs ALTER EXTENSION ... ADD", ErrNotProved, e.About)
		} else if e.Table == "" {
			d.notes = append(d.notes, "This is not written, so add it to a migration yourself: "+e.About+".")
		}
	}
	for _, e := range d.builtExtras.Beyond(d.wantedExtras) {
		if e.Table == "" {
			d.notes = append(d.notes, "The wanted schema lacks this, and it is left as it is: "+e.About+".")
		}
	}
	return nil
}

// arrange cuts steps into migrations, and adds their files to the result.
func (d *diffing) arrange(steps []step) error {
	d.migrations, d.result = cutIntoMigrations(steps), d.files
	version := d.version
	for i, m := range d.migrations {
		name := d.Name
		if m.swaps() {
			name += "_swap"
		} else if i > 0 {
			name += fmt.Sprintf("_part_%d", i+1)
		}
		if i > 0 && d.migrations[i-1].leavesWork() {
			m.directives = append(m.directives, fmt.Sprintf("-- pawl:after %d", version))
		}
		if slices.ContainsFunc(m.up, func(s step) bool { return s.Loses != "" }) && d.version > 0 {
			m.directives = append(m.directives, fmt.Sprintf("-- pawl:min-build %d", d.version))
		}
		var err error
		if m.scaffold, err = d.Policy.next(d.result.source(), version, name); err != nil {
			return err
		}
		d.result = d.result.with(m.files())
		if version, err = d.versionOf(d.result.source()); err != nil {
			return err
		}
	}
	return nil
}

func (d *diffing) draft(ctx context.Context) (*Draft, error) {
	if err := d.compareExtras(); err != nil {
		return nil, err
	}
	draft := &Draft{Files: []File{}, Notes: append(d.notes, d.passedOver...), OtherRows: d.otherRows}
	if len(d.migrations) == 0 {
		draft.Files = append(draft.Files, d.result.changedSince(d.files)...)
		return draft, nil
	}
	draft.Files = d.result.sealed().changedSince(d.files)
	var texts []string
	for _, m := range d.migrations {
		text := m.upText()
		if len(d.migrations) > 1 {
			text = "-- " + m.upFile() + "\n" + text
		}
		texts = append(texts, text)
	}
	draft.SQL = strings.Join(texts, "\n")

	if d.verified == nil {
		if err := d.verify(ctx, nil); err != nil {
			return nil, err
		}
	}
	draft.Verified = d.verified
	return draft, nil
}

// verify runs package verify on the new migrations. installed is a database that has all
// the earlier migrations, or nil.
func (d *diffing) verify(ctx context.Context, installed *scratch.Database) (err error) {
	config := verify.Config{Policy: d.Policy.verify, Source: d.resultSource(), Setup: d.Setup, Client: d.Client}
	offer := scratch.Offer{Server: d.server}
	if d.Against.Source != nil {
		config.Against = []verify.Release{d.Against}
	} else if !d.isEmpty() {
		config.Against = []verify.Release{{Name: fmt.Sprint("version ", d.version), Source: d.Source}}
		offer.Installed, offer.Settled = installed, d.isSettled()
	}
	d.verified, err = verify.Run(offer.Within(ctx), config)
	return err
}

var addsEnumValue = regexp.MustCompile(`(?is)\btype\b.*\badd\b.*\bvalue\b`)

// isSettled reports whether the history leaves nothing that waits for a commit. A run fires deferred
// triggers and cleans the session after each file, so only a new value of an enum does.
func (d *diffing) isSettled() bool {
	mayAddValue := func(s sqltext.Statement) bool {
		return strings.Contains(strings.ToLower(s.SQL), "value") && addsEnumValue.MatchString(s.SQL)
	}
	return !slices.ContainsFunc(d.directory.Migrations, func(m verify.Migration) bool {
		return slices.ContainsFunc(m.Up.Statements, mayAddValue)
	})
}

func (d *diffing) resultSource() source.Source { return named{d.result.source(), d.Source} }

// named is a copy of a directory that reports each file under the path that it will have
// once it is written.
type named struct {
	source.Source
	original source.Source
}

func (n named) Path(name string) string { return n.original.Path(name) }

func sortedKeys(m map[string]string) []string { return slices.Sorted(maps.Keys(m)) }
