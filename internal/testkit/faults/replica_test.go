//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
)

// replicaVariable makes the test binary an application that migrates as it starts.
const replicaVariable = "PAWL_FAULTS_REPLICA"

// job is what a replica reads from its standard input.
type job struct {
	Policy, Client, URL string
	Migrations          []string
	IdleTimeout         time.Duration

	// Listens changes what is sent, since events need notices from the server.
	Listens bool

	// WorkRate, if it is set, has it do background work at so many rows a second, and not migrate.
	WorkRate int64

	// Exits has it go as soon as pawl returns. Otherwise its pool stays open.
	Exits bool
}

// claim is what a call of pawl said about the database.
type claim struct {
	Result engine.Result
	Error  string

	// Began is set for an engine.RunError, whose fields follow.
	Began              bool
	Version            int64
	Unchanged, Unknown bool

	Cancelled bool
}

func claimOf(result engine.Result, err error) claim {
	c := claim{
		Result:    result,
		Unknown:   errors.Is(err, engine.ErrOutcomeUnknown),
		Cancelled: errors.Is(err, context.Canceled),
	}
	if err != nil {
		c.Error = err.Error()
	}
	if failed, ok := errors.AsType[*engine.RunError](err); ok {
		c.Began, c.Version, c.Unchanged = true, failed.Version, failed.Unchanged
	}
	return c
}

func serveAsReplica() {
	var t outsideTest
	var j job
	require.NoError(t, json.NewDecoder(os.Stdin).Decode(&j))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		// The pipe closes however the test ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()

	var options []engine.Option
	if j.IdleTimeout > 0 {
		options = append(options, engine.WithIdleTimeout(j.IdleTimeout))
	}
	if j.Listens {
		options = append(options, engine.WithEvents(func(engine.Event) {}))
	}
	options = append(options, engine.WithWorkLimits(engine.WorkLimits{RowsPerSecond: j.WorkRate}))
	b := policyNamed(j.Policy).build(t, clientNamed(j.Client).Open(t, j.URL), j.Migrations, options...)

	if j.WorkRate > 0 {
		b.migrate = func(ctx context.Context) (result engine.Result, err error) {
			result.Work, err = b.startWork(ctx)
			return result, err
		}
	}

	out := json.NewEncoder(os.Stdout)
	require.NoError(t, out.Encode(claim{}))
	require.NoError(t, out.Encode(claimOf(b.migrate(ctx))))
	if !j.Exits {
		select {}
	}
}

// outsideTest lets a replica use the tests' helpers.
type outsideTest struct{ testing.TB }

func (outsideTest) Helper()                           {}
func (outsideTest) Cleanup(func())                    {}
func (outsideTest) Name() string                      { return "replica" }
func (outsideTest) Errorf(format string, args ...any) { log.Printf(format, args...) }
func (outsideTest) FailNow()                          { os.Exit(1) }

// replica is a process that has begun to migrate.
type replica struct {
	t       *testing.T
	process *os.Process
	output  *os.File
	claims  *json.Decoder
}

func startReplica(t *testing.T, j job) *replica {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), replicaVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	r := &replica{t, cmd.Process, output.(*os.File), json.NewDecoder(output)}
	require.NoError(t, json.NewEncoder(input).Encode(j))
	r.claim() // The first is empty, and says that it is about to start.
	return r
}

func (r *replica) signal(signal syscall.Signal) {
	r.t.Helper()
	require.NoError(r.t, r.process.Signal(signal))
}

func (r *replica) claim() (c claim) {
	r.t.Helper()
	require.NoError(r.t, r.output.SetReadDeadline(time.Now().Add(patience)))
	require.NoError(r.t, r.claims.Decode(&c), "the replica's report")
	return c
}

// freeze returns once the process has stopped, which a signal alone does not wait for.
func (r *replica) freeze() {
	r.t.Helper()
	r.signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(r.process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(r.t, err)
	require.False(r.t, status.Exited(), "the replica has exited")
}
