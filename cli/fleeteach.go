package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/fleet"
)

// OnFleet does a verb's action for each target of --schemas or --urls-from, several at a time. Each
// gets a Call whose Project and Target are that target's. The report groups the targets whose
// reports are alike. OnFleet returns [ErrNo] if the action does so for any target, and fails for
// none.
func (c *Call) OnFleet(ctx context.Context, act Action) (Report, error) {
	f, err := c.openFleet(ctx, Read)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	reports, saidNo := map[string]Report{}, false
	result, err := f.Each(ctx, func(ctx context.Context, target fleet.Target, _ member) error {
		one := c.forTarget(target)
		defer one.close()
		report, err := act(ctx, one)
		if err != nil && !errors.Is(err, ErrNo) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		reports[target.Name], saidNo = report, saidNo || err != nil
		return nil
	})
	if result == nil {
		return nil, err
	}
	report := fleetEachReport{c.newFleetReport(f, result)}
	for i, target := range report.Targets {
		report.Targets[i].Result = reports[target.Name]
	}
	if err == nil && saidNo {
		err = ErrNo
	}
	return report, err
}

func (c *Call) forTarget(target fleet.Target) *Call {
	one, settings := *c, *c.settings
	one.settings, one.closers = &settings, nil
	if target.Schema != "" {
		one.targetSchema = target.Schema
	} else {
		settings.URL, settings.URLBase, one.cfg.Connect = target.Address, "", nil
	}
	return &one
}

type fleetEachReport struct{ fleetReport }

func (r fleetEachReport) WriteText(w io.Writer) error {
	type group struct {
		names []string
		text  string
	}
	var groups []*group
	byText := map[string]*group{}
	for _, target := range r.Targets {
		if target.Result == nil {
			continue
		}
		var text strings.Builder
		if err := target.Result.WriteText(&text); err != nil {
			return err
		}
		key := regexp.MustCompile(`\b`+regexp.QuoteMeta(target.Name)+`\b`).ReplaceAllLiteralString(text.String(), "")
		if byText[key] == nil {
			byText[key] = &group{text: text.String()}
			groups = append(groups, byText[key])
		}
		byText[key].names = append(byText[key].names, target.Name)
	}
	s := screen.New(w)
	for i, g := range groups {
		heading := fmt.Sprintf("%s (%s):", listNames(g.names, false), screen.Count(len(g.names), "target"))
		if heading = s.Paint(screen.Bold, s.Wrap(screen.Printable(heading))); i > 0 {
			heading = "\n" + heading
		}
		if err := writeString(w, heading+"\n"+g.text); err != nil {
			return err
		}
	}
	return r.write(w)
}
