package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/gate"
)

const pollEvery = 250 * time.Millisecond

var checkVerb = Verb{
	Use:   "check",
	Group: Inspecting,
	Short: "Say whether this build can run on the database",
	Long: "The gate. It writes nothing, and waits for a migration in progress. Exits 1 if\n" +
		"the schema is missing, behind or too new.",
	Settings: append([]string{"standby-wait", "num-shards", "refuse-newer", "out-of-order", "adopted-table"},
		FleetSettings()...),
	Define: func(flags *pflag.FlagSet) Action {
		wait := flags.Duration("wait", 0, "keep trying this long for the server and the schema, such as 2m")
		return func(ctx context.Context, c *Call) (Report, error) {
			if c.IsFleet() {
				return c.fleetCheck(ctx, *wait)
			}
			return runCheck(ctx, c, *wait)
		}
	},
}

type checkReport struct {
	Ready bool  `json:"ready"`
	Build int64 `json:"build"`
}

func (r checkReport) WriteText(w io.Writer) error {
	if !r.Ready {
		return nil
	}
	return writeString(w, fmt.Sprintf("Ready: this build, version %d, can run on the database.\n", r.Build))
}

func runCheck(ctx context.Context, c *Call, wait time.Duration) (Report, error) {
	waiting := ctx
	if wait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	var (
		report checkReport
		answer error
		said   string
	)
poll:
	for {
		// Each try opens the database anew, since a file may have appeared.
		m, err := bind[Migrator](waiting, c, "check", Read)
		if err == nil {
			report.Build = m.Version()
			err = m.Check(waiting)
			c.close()
		} else if !isA[connectError](err) {
			return nil, err
		}
		// A try that the deadline cut short says less than the one before it.
		if answer == nil || err == nil || gate.IsVerdict(err) || !pastDeadline(waiting) {
			answer = err
		}
		if answer == nil || wait <= 0 || errors.Is(answer, engine.ErrSchemaTooNew) || waiting.Err() != nil {
			break
		}
		if kind := kindOf(answer); kind != said {
			said = kind
			message := describe(answer, c.name()).Message
			c.Say(fmt.Sprintf("waiting up to %v: %s", wait, strings.Join(strings.Fields(message), " ")))
		}
		select {
		case <-time.After(pollEvery):
		case <-waiting.Done():
			break poll
		}
	}

	switch {
	case ctx.Err() != nil:
		return report, ctx.Err()
	case answer == nil:
		report.Ready = true
		return report, nil
	case gate.IsVerdict(answer):
		answer = refusal{answer}
	}
	if waiting.Err() != nil {
		answer = fmt.Errorf("gave up after %v: %w", wait, answer)
	}
	return report, answer
}

// pastDeadline reports whether the context's deadline has passed. It reads the clock, since a
// socket's deadline can fire before the context's.
func pastDeadline(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}
