package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

var planVerb = Verb{
	Use:   "plan",
	Group: Inspecting,
	Short: "Print a script for psql that does what up would",
	Long: "The script takes the lock, records the versions, and stops if the database has\n" +
		"moved since. plan itself writes nothing.",
	Settings: append([]string{"lock-max-wait"}, workSettings...),
	Define: func(flags *pflag.FlagSet) Action {
		from := versionFlag(flags, "from", "plan from this `version` with no database; 0 is an empty one")
		to := versionFlag(flags, "to", "stepwise: stop at this `version`")
		return func(ctx context.Context, c *Call) (Report, error) {
			// Half a script must never reach psql, so none is printed until all is there.
			var report planReport
			c.closers = append(c.closers, report.discard)
			if err := c.plan(ctx, &report, from, to); err != nil {
				return nil, err
			}
			return &report, nil
		}
	},
}

type targetPlanner interface {
	Migrator
	PlanTo(ctx context.Context, w io.Writer, version int64) error
	PlanBetween(ctx context.Context, w io.Writer, from, to int64) error
}

func (c *Call) plan(ctx context.Context, w io.Writer, from, to *version) error {
	access := Read
	if from.given {
		access = Offline
	}
	if to.given {
		switch m, err := bind[targetPlanner](ctx, c, "plan --to", access); {
		case err != nil:
			return err
		case from.given:
			return m.PlanBetween(ctx, w, from.number, to.number)
		default:
			return m.PlanTo(ctx, w, to.number)
		}
	}
	switch m, err := bind[Migrator](ctx, c, "plan", access); {
	case err != nil:
		return err
	case from.given:
		return m.PlanFrom(ctx, w, from.number)
	default:
		return m.Plan(ctx, w)
	}
}

// planReport holds a script: its start in memory, and the rest, if it is long,
// in a temporary file.
type planReport struct {
	start bytes.Buffer
	rest  *os.File
}

const planInMemory = 8 << 20

func (r *planReport) Write(text []byte) (n int, err error) {
	if r.rest == nil && r.start.Len()+len(text) <= planInMemory {
		return r.start.Write(text)
	}
	if r.rest == nil {
		if r.rest, err = os.CreateTemp("", "pawl-plan-"); err != nil {
			return 0, fmt.Errorf("a long script needs a temporary file, so set TMPDIR to a folder that can be written: %w", err)
		}
		// Where the system lets an open file be removed, nothing is then left behind, however the process ends.
		_ = os.Remove(r.rest.Name())
	}
	return r.rest.Write(text)
}

func (r *planReport) discard() {
	if r.rest != nil {
		_ = r.rest.Close()
		_ = os.Remove(r.rest.Name())
	}
}

func (r *planReport) WriteText(w io.Writer) error {
	_, err := w.Write(r.start.Bytes())
	if err == nil && r.rest != nil {
		_, err = io.Copy(w, io.NewSectionReader(r.rest, 0, math.MaxInt64))
	}
	return err
}

func (r *planReport) MarshalJSON() ([]byte, error) {
	var script strings.Builder
	if err := r.WriteText(&script); err != nil {
		return nil, err
	}
	return json.Marshal(map[string]string{"script": script.String()})
}
