package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
)

// Verb is one of the command's verbs.
type Verb struct {
	// Use is the name, and then the argument if there is one: "baseline N". An
	// argument that ends in "..." can be several words, and one in brackets is optional.
	Use string

	Group                Group
	Short, Long, Example string

	// Settings lists, by the names of their flags, the settings that this verb takes in addition to
	// those of every verb.
	Settings []string

	// Define adds the verb's own flags, and returns what the verb does.
	Define func(flags *pflag.FlagSet) Action

	// suits reports whether a policy has the verb. It is nil if every policy does.
	suits       func(Policy) bool
	writesFiles bool
}

// Group is the heading under which help lists a verb.
type Group string

// The headings. A verb under Changing writes to the database, and so will not guess its target.
const (
	Writing    Group = "Write migrations:"
	Changing   Group = "Change the database:"
	Inspecting Group = "Look at the database:"
)

// Action is what a verb does. It can return a report as well as an error, such
// as [ErrNo].
type Action func(ctx context.Context, call *Call) (Report, error)

// Report is a verb's result. With --json it is marshalled, and must give an object.
type Report interface {
	// WriteText writes the result for a person.
	WriteText(w io.Writer) error
}

// ErrNo is the error that an [Action] returns to give exit code 1. Its report should say why.
var ErrNo = errors.New("the answer is no")

func (cfg Config) command(verb Verb) *cobra.Command {
	cmd := &cobra.Command{
		Use:               verb.Use,
		GroupID:           string(verb.Group),
		Short:             verb.Short,
		Long:              strings.TrimSpace(verb.Short + ".\n\n" + verb.Long),
		Example:           verb.Example,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		SilenceErrors:     true,
		SilenceUsage:      true,
	}
	act := verb.Define(cmd.Flags())
	cfg.addSettings(cmd, cmd.Flags(), verb.Settings)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, argument, _ := strings.Cut(verb.Use, " ")
		if err := errors.Join(checkArguments(argument, args), checkFlags(cmd)); err != nil {
			return refuse(cmd, err)
		}
		out := outputOf(cmd)
		call := &Call{
			cfg: cfg, cmd: cmd, args: args, progress: screen.NewProgress(out.stderr),
			flagged: cfg.offered(slices.Concat(commonSettings, verb.Settings)),
		}
		out.command = call.name()
		ctx, stop := call.watchSignals(cmd.Context(), out)
		defer stop()
		defer call.close()

		report, err := act(ctx, call)
		call.progress.Pause()
		return out.finish(report, err)
	}
	return cmd
}

// echoWithin is how soon a second signal counts as a copy of the first. timeout(1)
// and some supervisors signal both the process and its group.
const echoWithin = 250 * time.Millisecond

// watchSignals cancels the context at the first Ctrl-C or SIGTERM, and ends the
// process at the second.
func (c *Call) watchSignals(ctx context.Context, out *output) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	signals, done := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	arrives := func() bool {
		select {
		case <-signals:
			return true
		case <-done:
			return false
		}
	}
	go func() {
		if !arrives() {
			return
		}
		c.Say("cancelling; interrupt again to exit at once")
		cancel()
		for first := time.Now(); arrives(); {
			if time.Since(first) > echoWithin {
				c.progress.Pause()
				out.abandon()
				os.Exit(exitFailed)
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(done)
		cancel()
	}
}
