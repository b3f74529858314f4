package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"

	"github.com/spf13/pflag"
)

var planVerb = Verb{
	Use:      "plan",
	Group:    Inspecting,
	Short:    "Print a script for psql that does what up would",
	Long:     "The script takes the lock, records the versions, and stops if the database has\nmoved since. plan itself writes nothing.",
	Settings: append([]string{"lock-max-wait"}, workSettings...),
	Define: func(flags *pflag.FlagSet) Action {
		from := versionFlag(flags, "from", "plan from this `version` with no database; 0 is an empty one")
		return func(ctx context.Context, c *Call) (Report, error) {
			access := Read
			if from.given {
				access = Offline
			}
			m, err := bind[Migrator](ctx, c, "plan", access)
			if err != nil {
				return nil, err
			}
			// Half a script must never reach psql, so none is printed until all is there.
			var report planReport
			if from.given {
				err = m.PlanFrom(ctx, &report, from.number)
			} else {
				err = m.Plan(ctx, &report)
			}
			if err != nil {
				return nil, err
			}
			return &report, nil
		}
	},
}

// planReport holds a script in pieces, where one buffer would double as it grew.
type planReport struct{ pieces [][]byte }

const pieceSize = 64 << 10

func (r *planReport) Write(text []byte) (int, error) {
	if last := len(r.pieces) - 1; last >= 0 && len(r.pieces[last])+len(text) <= pieceSize {
		r.pieces[last] = append(r.pieces[last], text...)
	} else {
		r.pieces = append(r.pieces, bytes.Clone(text))
	}
	return len(text), nil
}

func (r *planReport) WriteText(w io.Writer) error {
	for _, piece := range r.pieces {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (r *planReport) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"script": string(bytes.Join(r.pieces, nil))})
}
