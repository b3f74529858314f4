package author

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// plan holds the steps that turn one schema into another.
type plan struct {
	// steps are all the statements. They start with those in renames, then those in labels, which add
	// labels to enums, and then those in expansion, which prepare each swap of a column. renames starts
	// with any new roles.
	steps, renames, labels, expansion []step

	// renamed is the schema as the renames leave it.
	renamed     schema.Snapshot
	renamesBack []step
}

// plan works out the steps from the current schema to the wanted one. It leaves the
// database unchanged.
func (d *diffing) plan(ctx context.Context, b *bench, current, wanted schema.Snapshot) (*plan, error) {
	d.sql.Schema = b.home
	p := &plan{renamed: current}
	roles, err := d.newRoles(ctx, b)
	if err != nil {
		return nil, err
	}
	p.renames = roles
	if err := d.rename(ctx, b, p, wanted); err != nil {
		return nil, err
	}
	steps, err := d.planWithValues(ctx, b, p, wanted)
	if err != nil {
		return nil, err
	}
	if err := d.checkLosses(steps, p.renamed, wanted); err != nil {
		return nil, err
	}
	p.labels, steps = cutLabels(steps)
	d.noteUncommittedLabels(p.labels, steps)
	if steps, err = d.swapColumns(ctx, b, p, steps, wanted); err != nil {
		return nil, err
	}
	d.noteTriggersFired(steps, wanted)
	p.steps = slices.Concat(p.renames, p.labels, p.expansion, steps)
	d.announce(p.steps)
	return p, nil
}

// rename carries out the renames that were asked for, and then the likely ones that the
// user confirms. Once a table is renamed, one of its columns may turn out to be a likely
// rename too.
func (d *diffing) rename(ctx context.Context, b *bench, p *plan, wanted schema.Snapshot) error {
	for renames := d.Renames; ; {
		if len(renames) > 0 {
			before := p.renamed
			changes, err := pgddl.Rename(before, wanted, renames, d.sql)
			if err != nil {
				return err
			}
			p.renames = append(p.renames, stepsOf(changes)...)
			if p.renamed, err = d.after(ctx, b, p.renames); err != nil {
				return err
			}
			p.renamesBack = append(d.inverse(changes, p.renamed, before), p.renamesBack...)
		}
		if renames = d.confirmRenames(p.renamed, wanted); len(renames) == 0 {
			return nil
		}
	}
}

func (d *diffing) confirmRenames(current, wanted schema.Snapshot) map[string]string {
	if d.ConfirmRename == nil {
		return nil
	}
	renames := map[string]string{}
	for _, likely := range pgddl.LikelyRenames(current, wanted) {
		from, to := shorten(likely.Left.Name, d.sql.Schema), shorten(likely.Right.Name, d.sql.Schema)
		question := from + "=" + to
		if _, asked := d.answers[question]; !asked {
			d.answers[question] = d.ConfirmRename(from, to)
		}
		if d.answers[question] {
			renames[likely.Left.Name] = likely.Right.Name
		}
	}
	return renames
}

// inverse returns the steps that undo renames. If it cannot write them it returns none,
// and the test of the down then fails.
func (d *diffing) inverse(renames []pgddl.Change, after, before schema.Snapshot) []step {
	back := map[string]string{}
	for _, change := range renames {
		if change.Before != nil {
			back[change.After.Name] = change.Before.Name
		}
	}
	changes, _ := pgddl.Rename(after, before, back, d.sql)
	return stepsOf(changes)
}

// withCasts finds each change of type for which the server has no cast. It converts those
// through text, which is the only way that the server accepts, and marks their steps as
// needing a value.
func (d *diffing) withCasts(ctx context.Context, b *bench, changes []pgddl.Change) []step {
	const cannotCoerce = "42846"
	steps := stepsOf(changes)
	for i, s := range steps {
		if s.Retype == nil || d.sql.Values[s.After.Name] != "" {
			continue
		}
		using := s.Retype.Using
		isOneCast := strings.HasPrefix(using, quotedLike(s.After)+"::") && strings.Count(using, "::") == 1
		if isOneCast && codeOf(b.exec(ctx, "SELECT NULL::"+s.Before.Type+"::"+s.After.Type)) == cannotCoerce {
			cast := strings.LastIndex(s.SQL, "::")
			steps[i].SQL = s.SQL[:cast] + "::text" + s.SQL[cast:]
			steps[i].NeedsValue = true
		}
	}
	return steps
}

func (d *diffing) checkLosses(steps []step, from, wanted schema.Snapshot) error {
	var losses []string
	for _, s := range steps {
		if s.Loses != "" && !slices.Contains(losses, s.Loses) {
			losses = append(losses, s.Loses)
		}
	}
	if len(losses) == 0 {
		return nil
	}
	list := "\n  " + strings.Join(losses, "\n  ")
	if d.AllowDrop {
		d.notes = append(d.notes, "This loses:"+list+"\n"+fmt.Sprintf(releasesOfADrop, d.version))
		return nil
	}
	advice := []string{"pass --allow-drop if that is meant"}
	if slices.ContainsFunc(steps, func(s step) bool { return s.Loses != "" && (s.Retype != nil || s.Uses != nil) }) {
		advice = append(advice, "a --value that reads the column and ends in a cast to its new type")
	}
	for _, likely := range pgddl.LikelyRenames(from, wanted) {
		name := shorten(likely.Left.Name, d.sql.Schema)
		advice = append(advice, fmt.Sprintf("--rename %s=%s to keep the rows", name, likely.Right.Local))
	}
	return fmt.Errorf("%w, so nothing was written:%s\n%s", ErrLosesData, list, strings.Join(advice, ", or "))
}

const releasesOfADrop = `That takes two releases:
  1. One with version %[1]d, which no longer uses what is lost. If a released build of version %[1]d still
     does, first add a migration that is only a comment, so that this release has a version of its own.
  2. One with this migration, whose pawl:min-build %[1]d keeps older builds from starting.`

// announce says, in the file and in the notes, which statements block a table, fail
// unless its rows meet a condition, or may leave rows in the wrong partition.
func (d *diffing) announce(steps []step) {
	for i, s := range steps {
		switch {
		case s.NeedsValue && s.Retype != nil:
			steps[i].comment = sentence("There is no cast between these types, so this fails unless each value's text fits. " +
				"It blocks the application while it " + s.Blocks)
			d.notes = append(d.notes, fmt.Sprintf("There is no cast from %s to %s, so existing rows will need a value: "+
				"pass --value %s=SQL.", s.Before.Type, s.After.Type, shorten(s.After.Name, d.sql.Schema)))
		case s.NeedsValue:
			name := shorten(s.After.Name, d.sql.Schema)
			steps[i].comment = "Existing rows need a value, so this fails unless the table is empty."
			d.notes = append(d.notes, fmt.Sprintf("%s is required and has no default, so existing rows will need a value, "+
				"and the migration fails unless the table is empty. Give it a default, or pass --value %[1]s=SQL.", name))
		case len(s.Outdates) > 0:
			steps[i].comment = d.outdated(s)
			d.notes = append(d.notes, steps[i].comment)
		case s.Blocks != "":
			steps[i].comment = sentence("This blocks the application while it " + s.Blocks)
			firstLine, _, _ := strings.Cut(s.SQL, "\n")
			d.notes = append(d.notes, firstLine+"\n  "+steps[i].comment)
		case s.Recomputes && s.ComputesWith != nil && s.comment == "":
			steps[i].comment = s.whyRecomputed(d.sql.Schema)
		case s.Loses != "" && s.comment == "":
			steps[i].comment = sentence("This loses " + s.Loses)
		}
	}
}

func (s step) whyRecomputed(home string) string {
	if s.Action == pgddl.Alters {
		return "" // It validates the constraint that the statement before has added.
	}
	return shorten(s.After.Name, home) + " depends on a function that has changed, so it is computed again."
}

// outdated leaves the rows to the author, since moving them sets off triggers and foreign keys.
func (d *diffing) outdated(s step) string {
	names := make([]string, len(s.Outdates))
	for i, o := range s.Outdates {
		names[i] = shorten(o.Name, d.sql.Schema)
	}
	return fmt.Sprintf("The rows of %s stay in the partitions that the old %s chose. If its results change, "+
		"add statements that delete those rows and insert them again.",
		strings.Join(names, ", "), shorten(s.After.Name, d.sql.Schema))
}

// noteTriggersFired warns of a backfill that will fire the table's triggers as if every
// row had changed.
func (d *diffing) noteTriggersFired(steps []step, wanted schema.Snapshot) {
	parts := sync.OnceValue(wanted.Parts)
	for _, s := range steps {
		if s.After == nil || s.After.Column == nil || !strings.HasPrefix(s.SQL, "UPDATE ") {
			continue
		}
		for _, o := range parts()[s.After.Parent] {
			if o.Trigger != nil && o.Trigger.Fires() && strings.Contains(o.Trigger.SQL, " UPDATE ON ") {
				d.notes = append(d.notes,
					fmt.Sprintf("Filling %s fires the trigger %s for each row.", shorten(s.After.Name, d.sql.Schema), o.Local))
			}
		}
	}
}

// noteUncommittedLabels warns of a failure that a scratch database cannot show, since it depends on the rows.
func (d *diffing) noteUncommittedLabels(labels, steps []step) {
	mayYieldOne := func(s step) bool {
		return slices.ContainsFunc(s.Uses, pgddl.Use.IsComputed) || s.Retype != nil && s.Retype.Using != ""
	}
	if len(labels) > 0 && !d.Policy.verify.CommitsEach && slices.ContainsFunc(steps, mayYieldOne) {
		d.notes = append(d.notes, "A run is one transaction, which cannot use an enum value that it has added. "+
			"So the run fails if it computes one for an existing row.\n"+
			"If it may, release the ALTER TYPE ... ADD VALUE first, by itself.")
	}
}

func sentence(text string) string { return strings.TrimSuffix(text, ".") + "." }
