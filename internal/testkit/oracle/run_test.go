//go:build unix

package oracle

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/replica"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
)

// fault is what goes wrong in a run.
type fault string

const (
	noFault fault = "no fault"
	typo    fault = "a typo"
	cancel  fault = "a cancellation"
	cut     fault = "a cut connection"

	// To a server, a kill is the end of all of a client's connections at once.
	// A proxy can do that after any message, and costs less than a process.
	// SQLite has no server, so there a real process is killed.
	kill fault = "a kill"
)

// errNoAccount marks the end of a killed process or of a script. Neither says
// where it has left the database.
var errNoAccount = errors.New("it stopped")

// budget is short, so that a lock holder causes retries and costs little time.
var budget = engine.WithLockBudget(engine.LockBudget{FirstWait: 2 * time.Millisecond})

// holdFor is how long a lock holder stays once pawl has gone quiet. Some work
// waits without a limit, so the holder cannot always stay until a retry.
const holdFor = 60 * time.Millisecond

// run is one start of a build.
type run struct {
	// pending are the last of the files.
	files, pending []file
	fault          fault

	// byPlan has the shell run the output of Plan.
	byPlan bool

	// hold is what another session does before the run, if anything.
	hold []string

	// A cut or a kill comes after message, or if that is 0 while pawl waits for
	// the holder. A cancellation comes at delay after the start of the n-th file.
	message, nthFile int
	delay            time.Duration

	// random is the run's own, so that timing does not shift the trial's choices.
	random *rand.Rand

	// struck is whether the fault came before the run's end.
	struck bool
}

func (tr *trial) planRun(build int, disturbed bool) *run {
	random := rand.New(rand.NewPCG(tr.random.Uint64(), 0))
	r := &run{files: slices.Clone(tr.files[:build]), fault: noFault, random: random}
	if chance(random, 40) {
		r.hold = pick(random, tr.holds)
	}
	if disturbed && chance(random, 55) {
		faults := []fault{typo, cancel}
		if tr.route.messagesPerStatement > 0 {
			faults = append(faults, cut, kill, kill)
		} else if tr.policy == "stepwise" {
			faults = append(faults, kill)
		}
		r.fault = pick(random, faults)
	}

	if (r.fault == noFault || r.fault == typo) && !tr.account.unfinished && disturbed && chance(random, 15) {
		r.byPlan, r.hold = true, nil
	}

	r.pending = r.files[tr.account.done.files:]
	statements := 0
	for _, f := range r.pending {
		statements += len(f.statements)
	}
	if r.hold == nil || r.fault == cut || chance(random, 50) {
		const preamble = 5
		r.message = 1 + random.IntN((preamble+statements)*max(tr.route.messagesPerStatement, 1))
	}
	r.nthFile, r.delay = 1+random.IntN(len(r.pending)), time.Duration(random.Int64N(int64(3*time.Millisecond)))

	// A typo in a file that has begun would be an edit of what has run.
	if r.fault == typo && r.nthFile == 1 && tr.account.unfinished {
		r.fault = noFault
	} else if r.fault == typo {
		r.pending[r.nthFile-1] = r.pending[r.nthFile-1].withTypo(random)
	}
	return r
}

// explains is whether the run's fault accounts for an error.
func (r *run) explains(err error) bool {
	switch {
	case r.byPlan && slices.ContainsFunc(r.pending, rebuilds):
		// A script cannot choose a way for each transaction as up does, so it may stop where up goes on.
		return true
	case r.fault == typo:
		return strings.Contains(err.Error(), "misspelt")
	case r.fault == cancel:
		return errors.Is(err, context.Canceled)
	default:
		return r.struck
	}
}

// perform makes a run, and returns once the server has finished with it.
func (tr *trial) perform(t *testing.T, r *run) (err error) {
	tr.note("run with %d files, %s, holder %q, by plan = %t", len(r.files), r.fault, r.hold, r.byPlan)
	for i, f := range r.files {
		if f.text() != tr.files[i].text() {
			tr.note("-- %s with its typo\n%s", fileName(i), f.text())
		}
	}
	// The subtest's end closes the run's pool.
	passed := t.Run("run", func(t *testing.T) {
		switch {
		case r.byPlan:
			err = tr.runPlan(t, r)
		case r.fault == kill && tr.route.messagesPerStatement == 0:
			err = tr.killProcess(t, r)
		default:
			err = tr.migrate(t, r)
		}
	})
	tr.note("  it returned: %v", err)
	if !passed {
		t.FailNow()
	}
	tr.counts.add("runs")
	if err != nil && r.fault != noFault && r.explains(err) {
		tr.counts.add("runs stopped by " + string(r.fault))
	}
	if tr.route.busySQL != "" {
		eventually(t, "the run's statements and locks have ended", func() bool {
			return tr.subject.lines(t, tr.route.busySQL)[0] == "0"
		})
	}
	return err
}

func (tr *trial) runPlan(t *testing.T, r *run) error {
	var script strings.Builder
	if err := tr.newMigrator(t, tr.newDriver(tr.subject.DB), r.files).Plan(t.Context(), &script); err != nil {
		return err
	}
	if err := tr.runShell(t, tr.subject, script.String()); err != nil {
		tr.counts.add("plans that stopped")
		return fmt.Errorf("%w: %w", errNoAccount, err)
	}
	tr.counts.add("plans that ran to their end")
	return nil
}

func (tr *trial) killProcess(t *testing.T, r *run) error {
	texts := make([]string, len(r.files))
	for i, f := range r.files {
		texts[i] = f.text()
	}
	// A process that ends by itself has an error that only its text tells of,
	// so it too counts as killed, and the next run meets that error again.
	process := replica.Start(t, 1, tr.route.url, replica.Dir(t, texts...))[0]
	if r.struck = process.KillMidway(r.random) || process.Wait() != nil; r.struck {
		return errNoAccount
	}
	return nil
}

func (tr *trial) migrate(t *testing.T, r *run) error {
	url := tr.route.url
	var proxy *wiretap.Proxy
	if r.fault == cut || r.fault == kill {
		var err error
		proxy, err = wiretap.Start(url)
		require.NoError(t, err)
		defer proxy.Close()
		url = proxy.URL()
	}
	drv, session := tr.route.open(t, url)
	var sessionBefore string
	if proxy == nil {
		sessionBefore = session()
	}

	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	var helpers sync.WaitGroup
	events, started := make(chan engine.Event, 1000), 0
	m := tr.newMigrator(t, drv, r.files, budget, engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.Started); ok {
			if started++; started == r.nthFile && r.fault == cancel && r.message > 0 {
				time.AfterFunc(r.delay, stop)
			}
		}
		select {
		case events <- event:
		default:
		}
	}))
	strike := sync.OnceFunc(func() {
		if r.struck = true; r.fault == kill {
			_ = proxy.Close()
		}
		stop()
	})

	if r.hold != nil {
		release := tr.hold(t, r.hold)
		helpers.Go(func() {
			tr.awaitStall(ctx, events)
			if r.message == 0 && (r.fault == kill || r.fault == cancel) && ctx.Err() == nil {
				strike()
			}
			release()
		})
	}
	if proxy != nil {
		proxy.Reset()
	}
	switch r.fault {
	case cut:
		proxy.CutAfter(r.message)
	case kill:
		proxy.FreezeAfter(r.message)
		helpers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if proxy.Frozen() {
					strike()
				}
			}
		})
	}

	_, err := m.Migrate(ctx)
	require.NotErrorIs(t, ctx.Err(), context.DeadlineExceeded, "the run hung: %v", err)
	stop()
	helpers.Wait()
	if r.fault == cut {
		r.struck = proxy.Cuts() > 0
	}
	// A cancellation may cost a lone connection its life.
	if proxy == nil && (r.fault != cancel || !tr.route.loneConnection) {
		assert.Equal(t, sessionBefore, session(), "the run left something in the pool's session")
	}
	return err
}

// hold opens a transaction on the test's own connection.
func (tr *trial) hold(t *testing.T, statements []string) (release func()) {
	conn, err := tr.subject.Conn(t.Context())
	require.NoError(t, err)
	run := func(statements []string) {
		for _, statement := range statements {
			_, err := conn.ExecContext(t.Context(), statement)
			assert.NoError(t, err, statement)
		}
	}
	run(statements)
	return func() {
		run(tr.release)
		assert.NoError(t, conn.Close())
	}
}

// awaitStall returns when the run has stepped aside, gone quiet or ended.
func (tr *trial) awaitStall(ctx context.Context, events <-chan engine.Event) {
	for {
		select {
		case event := <-events:
			if _, ok := event.(engine.Retrying); ok {
				tr.counts.add("holders that caused a retry")
				return
			}
		case <-time.After(holdFor):
			tr.counts.add("holders that were waited for")
			return
		case <-ctx.Done():
			return
		}
	}
}
