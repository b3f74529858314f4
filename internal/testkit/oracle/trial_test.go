//go:build unix

package oracle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// trial takes one history through pawl on the subject database, and through the
// shell on the reference.
type trial struct {
	backend
	random             *rand.Rand
	subject, reference database
	counts             *tally

	// start is an index into starts.
	start  int
	files  []file
	policy string
	route  route

	// account is what pawl last said of the subject, and state is what it then held.
	account account
	state   snapshot

	// mistyped is set while the work in doubt is of a text that had a typo.
	mistyped bool

	// shellAt is how far the shell has taken the reference, and shellStates is
	// what that held at each position so far.
	shellAt     position
	shellStates map[position]snapshot

	// diary is printed if the trial fails.
	diary []string
}

// account is how much of a history pawl says has run. Between done and atMost
// lies work whose outcome it does not know.
type account struct {
	done, atMost position
	unfinished   bool
}

type migrator interface {
	Migrate(context.Context) (engine.Result, error)
	Status(context.Context) (engine.Status, error)
	Plan(context.Context, io.Writer) error
}

func newTrial(t *testing.T, b backend, random *rand.Rand, subject, reference database, counts *tally) *trial {
	tr := &trial{backend: b, random: random, subject: subject, reference: reference, counts: counts, policy: "stepwise"}
	if b.hasSQLQueue && chance(random, 25) {
		tr.policy = "sqlqueue"
	}
	tr.start = random.IntN(len(b.starts))
	tr.files = b.generate(random, tr.policy == "sqlqueue")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(tr.describe(t))
		}
	})
	tr.reset(t, subject)
	tr.reset(t, reference)
	tr.route = b.chooseRoute(t, subject, random)
	tr.state = b.snapshot(t, subject)
	tr.shellStates = map[position]snapshot{{}: tr.state}
	return tr
}

func (tr *trial) reset(t *testing.T, db database) {
	tr.empty(t, db)
	db.exec(t, tr.starts[tr.start])
}

// play makes runs until the history is applied or refused.
func (tr *trial) play(t *testing.T) {
	tr.counts.add("histories")
	tr.counts.add("histories under " + tr.policy)
	disturbances, build := 3, 0
	for tr.account.done.files < len(tr.files) {
		// A build never loses a file that an earlier one had.
		least := max(build, tr.account.done.files+1)
		build = least + tr.random.IntN(len(tr.files)-least+1)
		r := tr.planRun(build, disturbances > 0)
		if r.fault != noFault || r.byPlan {
			disturbances--
		}
		before := tr.account
		err := tr.perform(t, r)
		tr.checkAccount(t, r, err)
		tr.mistyped = tr.account.done != tr.account.atMost && (tr.mistyped || r.fault == typo)

		switch refusal := tr.refusalIn(err, before, r.pending); {
		case refusal == "" && err != nil && !r.explains(err):
			t.Fatalf("the run failed for no good reason: %v", err)
		case refusal == "":
		case refusal == unknownOutcome && tr.settle(t):
		case refusal == lostAction && tr.policy == "sqlqueue" && len(r.pending) > 1:
			// The files may be fine in runs of their own.
			build = 0
		default:
			tr.counts.add("histories that ended in a refusal")
			tr.counts.add("refusals: " + refusal)
			return
		}
	}
	if differences := tr.state.differences(tr.shellState(t, position{files: len(tr.files)})); differences != "" {
		t.Fatalf("pawl reported success, and the database is not the shell's:%s", differences)
	}
	tr.counts.add("histories that ended as in the shell")
}

// The kinds of refusal.
const (
	unknownOutcome = "a statement's outcome is unknown"
	lostSession    = "the file's session has ended"
	lostAction     = "a rebuild would lose a key's action"
	needsSession   = "the client cannot keep a session behind a pooler"
)

// refusalIn names the kind of refusal, if err is one that pawl may make of a
// database with the given account.
func (tr *trial) refusalIn(err error, before account, pending []file) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, stepwise.ErrInterrupted) && before.done != before.atMost:
		return unknownOutcome
	case strings.Contains(err.Error(), "finished just as pawl interrupted it"):
		// On MySQL a handler may have caught the interrupt, so pawl stops and asks.
		return unknownOutcome
	case errors.Is(err, driver.ErrSessionLost) && before.unfinished:
		return lostSession
	case strings.Contains(err.Error(), "ROW_COUNT would") && before.unfinished &&
		strings.Contains(pending[0].statements[before.done.statements], "ROW_COUNT"):
		// The statement whose rows it counts ran in the earlier session.
		return lostSession
	case strings.Contains(err.Error(), "needs foreign keys") && slices.ContainsFunc(pending, rebuilds):
		return lostAction
	case strings.Contains(err.Error(), "behind a pooler") && tr.route.pooled && tr.policy == "stepwise":
		return needsSession
	}
	return ""
}

// checkAccount holds what pawl says after a run to what the database has.
func (tr *trial) checkAccount(t *testing.T, r *run, err error) {
	before := tr.state
	tr.account, tr.state = tr.readAccount(t), tr.snapshot(t, tr.subject)
	tr.note("  pawl says that %v have run, and at most %v", tr.account.done, tr.account.atMost)
	if err == nil {
		require.Equal(t, position{files: len(r.files)}, tr.account.done, "the run reported success")
		return
	}

	failure, began := errors.AsType[*engine.RunError](err)
	if !errors.Is(err, errNoAccount) && (!began || failure.Unchanged && !failure.Unknown) {
		if differences := tr.state.differencesMidway(before); differences != "" {
			t.Fatalf("the error says that nothing changed, which is untrue:%s", differences)
		}
	}
	if began && !failure.Unknown {
		// An unfinished file may count as the version, or not.
		finished := int64(tr.account.done.files)
		if failure.Version != finished && (!tr.account.unfinished || failure.Version != finished+1) {
			t.Fatalf("the error says version %d, which is untrue", failure.Version)
		}
	}

	least := tr.shellState(t, tr.account.done)
	if tr.account.done == tr.account.atMost {
		if differences := tr.state.differencesMidway(least); differences != "" {
			t.Fatalf("the database is not the shell's after %v:%s", tr.account.done, differences)
		}
		return
	}
	most := tr.shellState(t, tr.account.atMost)
	require.Empty(t, least.journal().minus(tr.state), "rows are missing that pawl says were written")
	require.Empty(t, tr.state.journal().minus(most), "rows are there that pawl says were not written")
}

// readAccount takes the files from the status, and the statements from the
// unfinished file's note, whose format is documented.
func (tr *trial) readAccount(t *testing.T) account {
	status, err := tr.newMigrator(t, tr.newDriver(tr.subject.DB), tr.files).Status(t.Context())
	require.NoError(t, err)
	var a account
	for _, m := range status.Migrations {
		if m.State == engine.Applied {
			a.done.files++
		}
		a.unfinished = a.unfinished || m.State == engine.Interrupted
	}
	a.atMost = a.done
	if !a.unfinished {
		return a
	}

	var note struct {
		Done    int
		Running struct{ Done int }
	}
	query := fmt.Sprintf("SELECT note FROM %s WHERE version = %d", stepwise.DefaultTable, a.done.files+1)
	require.NoError(t, json.Unmarshal([]byte(tr.subject.lines(t, query)[0]), &note))
	a.done.statements, a.atMost.statements = note.Done, max(note.Done, note.Running.Done)
	return a
}

// settle does what pawl asks of an operator: it looks at the database, and says
// what became of the interrupted work. It reports false if that was half done.
func (tr *trial) settle(t *testing.T) bool {
	var outcome stepwise.Outcome
	switch {
	case tr.state.differencesMidway(tr.shellState(t, tr.account.done)) == "":
		outcome = stepwise.HadNoEffect
	case !tr.mistyped && tr.state.differencesMidway(tr.shellState(t, tr.account.atMost)) == "":
		outcome = stepwise.TookEffect
	default:
		return false
	}
	m, err := stepwise.New(tr.newDriver(tr.subject.DB), sourceOf(tr.files))
	require.NoError(t, err)
	_, err = m.Settle(t.Context(), outcome, nil)
	require.NoError(t, err)
	tr.note("repair, with took effect = %t", outcome == stepwise.TookEffect)
	tr.counts.add("repairs")
	tr.account, tr.mistyped = tr.readAccount(t), false
	require.Equal(t, tr.account.done, tr.account.atMost, "the repair left the outcome open")
	return true
}

// shellState returns what the shell leaves after a prefix of the history.
func (tr *trial) shellState(t *testing.T, at position) snapshot {
	if state, ok := tr.shellStates[at]; ok {
		return state
	}
	// The shell cannot go back, nor go on with a file whose session has ended.
	if tr.shellAt.statements > 0 || tr.shellAt.files > at.files {
		tr.reset(t, tr.reference)
		tr.shellAt = position{}
	}
	files := slices.Clone(tr.files[tr.shellAt.files:at.files])
	if at.statements > 0 {
		last := tr.files[at.files]
		files = append(files, file{last.shape, last.statements[:min(at.statements, len(last.statements))]})
	}
	require.NoError(t, tr.runShell(t, tr.reference, tr.shellScript(tr.reference, files)),
		"the generated history is wrong, since the shell refuses it")
	tr.shellAt, tr.shellStates[at] = at, tr.snapshot(t, tr.reference)
	return tr.shellStates[at]
}

func (tr *trial) newMigrator(t *testing.T, drv driver.Driver, files []file, options ...engine.Option) migrator {
	if tr.policy == "sqlqueue" {
		m, err := sqlqueue.New(drv, sourceOf(files), options...)
		require.NoError(t, err)
		return m
	}
	m, err := stepwise.New(drv, sourceOf(files), options...)
	require.NoError(t, err)
	return m
}

func sourceOf(files []file) source.Source {
	dir := fstest.MapFS{}
	for i, f := range files {
		dir[fileName(i)] = &fstest.MapFile{Data: []byte(f.text())}
	}
	return source.FS(dir, ".")
}

func (tr *trial) note(format string, args ...any) {
	tr.diary = append(tr.diary, fmt.Sprintf(format, args...))
}

func (tr *trial) describe(t *testing.T) string {
	var text strings.Builder
	test, number, _ := strings.Cut(t.Name(), "/")
	fmt.Fprintf(&text, "To replay: PAWL_SEED=%d PAWL_HISTORIES=%d go test -run '%s/^%s$' ./internal/testkit/oracle\n",
		seed, histories, test, number)
	fmt.Fprintf(&text, "%s through %s, from start %d\n", tr.policy, tr.route.name, tr.start)
	for i, f := range tr.files {
		fmt.Fprintf(&text, "\n-- %s\n%s", fileName(i), f.text())
	}
	return text.String() + "\n" + strings.Join(tr.diary, "\n")
}
