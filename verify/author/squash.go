package author

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// SquashOptions say how far to squash, and how to treat what cannot be proved.
type SquashOptions struct {
	// Through is the version of the last migration to replace.
	Through int64

	// Release names a release that still has the replaced migrations. If a database lacks
	// some of them, the error tells the user to run that release first.
	Release string

	// Freeze and Recompute say how to treat rows that depend on the clock, on chance or on
	// the environment. Each holds patterns such as users.created_at or *.created_at.
	//
	// For whatever Freeze matches, the file holds the values from one run. Besides a column, it
	// can match a table, a sequence, a setting, or a statement by its FILE:LINE. For a column that
	// Recompute matches, the file uses the column's default instead.
	Freeze, Recompute []string

	// FreezeVars writes the current values of variables and templates into the file.
	FreezeVars bool

	// Go says how to treat the migrations in Go.
	Go GoTreatment

	// Prologue is SQL to put at the top of the file. Use it for what the migrations do
	// outside the schema, such as creating a role.
	Prologue string
}

// Squash replaces the migrations up to a version with one file, which builds the same
// schema and the same rows. A database that runs the file records each of the replaced
// migrations, so builds from before and after the squash accept each other's databases.
func Squash(ctx context.Context, config Config, options SquashOptions) (_ *Draft, err error) {
	switch {
	case config.Policy.broker != nil:
		return nil, fmt.Errorf("a fresh install under mapbroker runs the template and no migration, "+
			"so there is nothing to squash: %w", errors.ErrUnsupported)
	case strings.ContainsAny(options.Release, "\r\n"):
		return nil, errors.New("the release's name must be one line")
	case !slices.Contains([]GoTreatment{RefuseGo, RunGo, SkipGo}, options.Go):
		return nil, fmt.Errorf("migrations in Go can be treated as %s or %s, and not as %q", RunGo, SkipGo, options.Go)
	}
	if config.Source == nil {
		return nil, errNoSource
	}
	names, err := config.Source.List(".")
	if err != nil {
		return nil, err
	}
	// The policy refuses a Go file whose function this program has not registered, even if
	// it comes after the squashed versions.
	config.Source = withoutGoFiles{config.Source}
	w, err := openWorkshop(ctx, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, w.server.Close(ctx)) }()

	s := &squashing{workshop: w, SquashOptions: options, history: files{}, recomputed: map[string]bool{}}
	if err := cmp.Or(s.selectHistory(), s.treatGo(names)); err != nil {
		return nil, err
	}
	original, err := s.build(ctx, s.history, place{})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkRepeatable(ctx, original), s.refuseConditions(original)); err != nil {
		return nil, err
	}
	squashed, err := s.writeProved(ctx, original, nil)
	if err != nil {
		return nil, err
	}
	return s.draft(squashed)
}

type squashing struct {
	*workshop
	SquashOptions
	replaced []verify.Migration

	// skipped are the replaced migrations in Go that this program lacks.
	skipped []engine.Replaced

	// history is a directory that holds only the replaced migrations. removed names their files.
	history files
	removed []string

	// The history also runs in a database that imitates another server. standIns holds the query that
	// replaces each catalog there, and differences are the ways in which its settings differ.
	standIns    map[string]string
	differences []difference

	// recomputed has the columns that leave some values to their default.
	recomputed map[string]bool
}

func (s *squashing) selectHistory() error {
	last := slices.IndexFunc(s.directory.Migrations, func(m verify.Migration) bool { return m.Version == s.Through })
	switch {
	case last < 0:
		return fmt.Errorf("%s has no file of version %d: the highest is %d", s.Source.Path("."), s.Through, s.version)
	case last == 0:
		return fmt.Errorf("version %d is the first file, so there is nothing to squash", s.Through)
	}
	s.replaced = s.directory.Migrations[:last+1]
	for _, m := range s.replaced {
		if err := s.refuseVariables(m); err != nil {
			return err
		}
	}
	owners := s.owners()
	for name, text := range s.files {
		version, isMigration := owners[name]
		if isMigration && version <= s.Through {
			s.removed = append(s.removed, name)
		}
		// A file that belongs to no migration may be part of a template, or hold a tool's settings.
		if !isMigration || version <= s.Through {
			s.history[name] = text
		}
	}
	return nil
}

// owners maps each file to the version that it belongs to. A repeatable file gets a
// version above all others.
func (s *squashing) owners() map[string]int64 {
	owners, folders := map[string]int64{}, map[string]int64{}
	for _, m := range s.directory.Migrations {
		for _, name := range m.Files {
			owners[name], owners[name+".conf"] = m.Version, m.Version
			if fileName.MatchString(name) && path.Dir(name) != "." {
				folders[path.Dir(name)] = m.Version
			}
		}
	}
	for name := range s.files {
		digits := name[:len(name)-len(strings.TrimLeft(name, "0123456789"))]
		version, err := strconv.ParseInt(digits, 10, 64)
		isRepeatable := func(script *sqltext.Script) bool { return script.File == s.Source.Path(name) }
		if _, known := owners[name]; known {
			continue
		} else if inFolder, found := folders[path.Dir(name)]; found {
			owners[name] = inFolder
		} else if slices.ContainsFunc(s.directory.Others, isRepeatable) {
			owners[name] = math.MaxInt64
		} else if err == nil && path.Dir(name) == "." && source.IsSQL(name) {
			owners[name] = version // This is a down that was never written.
		}
	}
	return owners
}

func (s *squashing) write(original built, extras []step) (files, error) {
	options := pgddl.Options{Schema: original.home, Owners: true}
	var seeded []string
	for _, table := range original.contents.tables {
		seeded = append(seeded, table.name)
	}
	beforeRows, afterwards, err := pgddl.Build(original.schema, options, seeded...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotProved, err)
	}
	// Row security that is forced on the owner would keep the seeds out.
	var early, late []step
	for _, change := range stepsOf(beforeRows) {
		if strings.HasSuffix(change.SQL, " FORCE ROW LEVEL SECURITY") {
			late = append(late, change)
		} else {
			early = append(early, change)
		}
	}
	steps := slices.Concat(early, s.seeds(original, options), late, stepsOf(afterwards))
	steps = slices.DeleteFunc(steps, func(s step) bool {
		// The setup has made this, and the migrations have left it as it was.
		made := original.before[s.key()]
		return made != nil && s.After != nil && made.Same(s.After) && made.Owner == s.After.Owner &&
			(s.Action == pgddl.Creates || made.Kind != schema.Schema)
	})
	body := render(append(steps, extras...))
	if s.Prologue != "" {
		body = strings.TrimSpace(s.Prologue) + "\n;\n\n" + body
		body = strings.Replace(body, ";\n;\n\n", ";\n\n", 1)
	}

	heading := engine.Squash{Release: s.Release}
	for _, m := range s.replaced {
		if m.Squash != nil {
			heading.Replaced = append(heading.Replaced, m.Squash.Replaced...)
			continue
		}
		heading.Replaced = append(heading.Replaced,
			engine.Replaced{Version: m.Version, Name: m.Name, Checksum: m.Checksum, MinBuild: m.MinBuild})
	}
	heading.Replaced = append(heading.Replaced, s.skipped...)
	slices.SortFunc(heading.Replaced, func(a, b engine.Replaced) int { return cmp.Compare(a.Version, b.Version) })
	intro := fmt.Sprintf("-- This builds what the migrations up to %d did. Only an empty database runs it.\n", s.Through)
	return s.inLayout(intro + heading.Heading() + "\n" + body)
}

// fileName splits the name of a migration's file, in any layout, into what comes before
// and after its description.
var fileName = regexp.MustCompile(
	`^(V?\d[\d-]*?)(__|_|-|\.)?(?:[^\d-].*?)??(\.up\.sql|/migration\.sql|/up\.sql|\.sql)$`)

// inLayout returns the squashed file, named like the last migration that it replaces, and
// with the opening lines that the layout needs.
func (s *squashing) inLayout(text string) (files, error) {
	name := fmt.Sprintf("%d_%s.sql", s.Through, newfile.SquashedName)
	if last := s.replaced[len(s.replaced)-1]; len(last.Files) > 0 {
		if parts := fileName.FindStringSubmatch(last.Files[0]); parts != nil {
			name = parts[1] + cmp.Or(parts[2], "_") + newfile.SquashedName + parts[3]
		}
	}
	scaffold, err := s.Policy.next(s.history.source(), s.Through, newfile.SquashedName)
	if err != nil {
		return nil, err
	}
	opener, _, _ := strings.Cut(scaffold[(&migration{scaffold: scaffold}).upFile()], newfile.Scaffold)
	return files{name: opener + text}, nil
}

func (s *squashing) seeds(original built, options pgddl.Options) (steps []step) {
	for _, table := range original.contents.tables {
		if !table.copied {
			continue
		}
		for _, insert := range table.inserts(shorten(table.name, options.Schema)) {
			steps = append(steps, statement("%s", insert))
		}
	}
	for _, sequence := range original.contents.sequences {
		arguments := fmt.Sprintf("%s, %d", quoteValue(shorten(sequence.Name, options.Schema)), sequence.Value)
		if !sequence.Called {
			arguments += ", false"
		}
		steps = append(steps, statement("SELECT setval(%s)", arguments))
	}
	return steps
}

func (s *squashing) draft(squashed files) (*Draft, error) {
	draft := &Draft{Removed: slices.Sorted(slices.Values(s.removed))}
	kept := maps.Clone(s.files)
	for _, name := range s.removed {
		if delete(kept, name); path.Ext(name) == ".go" {
			draft.Notes = append(draft.Notes, fmt.Sprintf("%s is removed, so remove its stepwise.WithGo too.", name))
		}
	}
	all := kept.with(squashed).sealed()
	if _, err := s.read(all.source()); err != nil {
		return nil, fmt.Errorf("%w: the squashed directory does not load: %w", ErrNotProved, err)
	}
	draft.Files = all.changedSince(kept)
	draft.Notes = append(draft.Notes, fmt.Sprintf("A database below version %d must first be migrated with %s.",
		s.Through, cmp.Or(s.Release, "a release from before the squash")))
	return draft, nil
}
