package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// recentApplied is how many applied migrations the table shows without --all.
const recentApplied = 20

var statusVerb = Verb{
	Use:      "status",
	Group:    Inspecting,
	Short:    "List what is applied, pending, changed or unknown",
	Long:     "It writes nothing and takes no lock. It exits 0 whatever it finds, unless\n--exit-code is given.",
	Settings: slices.Concat(workSettings, FleetSettings()),
	Define: func(flags *pflag.FlagSet) Action {
		all := flags.Bool("all", false, fmt.Sprintf("list every applied migration, not just the last %d", recentApplied))
		exitCode := flags.Bool("exit-code", false, "exit 1 unless the database is current")
		return func(ctx context.Context, c *Call) (Report, error) {
			if c.IsFleet() {
				return c.fleetStatus(ctx, *all, *exitCode)
			}
			m, err := bind[Migrator](ctx, c, "status", Read)
			if err != nil {
				return nil, err
			}
			status, err := m.Status(ctx)
			if err != nil {
				return nil, err
			}
			report := newStatusReport(status, *all, c.name())
			if *exitCode && !report.Current {
				return report, ErrNo
			}
			return report, nil
		}
	},
}

type statusReport struct {
	// Ready is what check would say.
	Ready bool `json:"ready"`

	// Current is set if Ready is, nothing is pending, changed or interrupted, and no background work is left.
	Current bool `json:"current"`

	Reason string `json:"reason,omitempty"`
	engine.Status

	counts  map[engine.State]int
	all     bool
	command string
}

func newStatusReport(status engine.Status, all bool, command string) *statusReport {
	r := &statusReport{
		Ready: status.Gate == nil, Status: status, counts: map[engine.State]int{}, all: all, command: command,
	}
	if !r.Ready {
		r.Reason = calledBy(command, status.Gate.Error())
	}
	for i, note := range r.Notes {
		r.Notes[i] = calledBy(command, note)
	}
	if r.Migrations == nil {
		r.Migrations = []engine.MigrationStatus{}
	}
	for i, migration := range r.Migrations {
		r.counts[migration.State]++
		if migration.State == engine.Interrupted {
			r.Migrations[i].AppliedAt = time.Time{} // it was begun then, and is not applied
		}
	}
	r.Current = r.Ready && r.counts[engine.Applied]+r.counts[engine.Unknown] == len(r.Migrations) && len(r.Work) == 0
	return r
}

// states is in the order of the summary.
var states = []struct {
	state   engine.State
	colour  screen.Colour
	meaning string
}{
	{engine.Applied, screen.Green, ""},
	{engine.Pending, screen.Yellow, ""},
	{engine.Changed, screen.Red, "edited since it was applied; undo the edit, or accept it with repair"},
	{engine.Interrupted, screen.Red, "begun outside a transaction; up finishes it, or says how to repair it"},
	{engine.Unknown, screen.Bold, "applied by another build, and not in this one"},
}

func (r *statusReport) WriteText(w io.Writer) error {
	s := screen.New(w)
	colours := map[engine.State]screen.Colour{}
	var counts, remarks []string
	for _, entry := range states {
		colours[entry.state] = entry.colour
		if count := r.counts[entry.state]; count > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", count, entry.state))
			if entry.meaning != "" {
				remarks = append(remarks, fmt.Sprintf("%s: %s.", entry.state, entry.meaning))
			}
		}
	}
	if r.MinBuild > 0 {
		remarks = append(remarks, fmt.Sprintf("Builds older than version %d are shut out.", r.MinBuild))
	}
	for _, holder := range r.LockHolders {
		remarks = append(remarks, fmt.Sprintf("A migration is running: the lock is held by %v.", holder))
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%s\nThe database is at version %d and this build at %d: %s.\n",
		r.table(s, colours), r.Version, r.Build, strings.Join(counts, ", "))
	if !r.Ready {
		// The rest of the gate's message repeats the line above.
		verdict, _, _ := strings.Cut(r.Reason, ": ")
		fmt.Fprintln(&text, s.Paint(screen.Yellow, "This build cannot run on it: "+screen.Printable(verdict)+"."))
	}
	for _, remark := range slices.Concat(remarks, r.Notes) {
		fmt.Fprintln(&text, s.Wrap(screen.Printable(remark)))
	}
	if len(r.Work) > 0 {
		text.WriteString("\n" + describeUnfinished(s, r.Work, r.command))
	}
	return writeString(w, text.String())
}

func (r *statusReport) table(s screen.Screen, colours map[engine.State]screen.Colour) string {
	hidden := 0
	if !r.all {
		hidden = max(r.counts[engine.Applied]-recentApplied, 0)
	}
	rows := [][]screen.Cell{screen.Headings("VERSION", "NAME", "STATE", "APPLIED (UTC)", "TOOK", "BY")}
	toHide := hidden
	for _, m := range r.Migrations {
		if m.State == engine.Applied && toHide > 0 {
			toHide--
			continue
		}
		var version, at string
		if !m.Repeatable {
			version = strconv.FormatInt(m.Version, 10)
		}
		if !m.AppliedAt.IsZero() {
			at = m.AppliedAt.UTC().Format(time.DateTime)
		}
		took, by := describeAccount(m.Account)
		rows = append(rows, []screen.Cell{
			{Text: version}, {Text: m.Name}, {Text: string(m.State), Colour: colours[m.State]},
			{Text: at}, {Text: took}, {Text: by},
		})
	}
	text := s.Table(rows)
	if hidden > 0 {
		text += fmt.Sprintf("(--all also lists %s)\n", screen.Count(hidden, "earlier applied migration"))
	}
	return text
}

// describeAccount gives texts such as "1.2s" and "deploy on web-1, shop v1.4.2".
func describeAccount(account *driver.Account) (took, by string) {
	if account == nil {
		return "", ""
	}
	if account.Duration > 0 {
		took = screen.Duration(account.Duration)
	}
	if by = account.Role; account.Host != "" {
		by = strings.TrimSpace(by + " on " + account.Host)
	}
	if account.Build != "" {
		by = strings.TrimPrefix(by+", "+account.Build, ", ")
	}
	return took, by
}
