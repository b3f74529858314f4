package screen

import (
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
)

// FleetEvent shows an event of one target among many. On a terminal, the bar stands for the migrations that run.
func (p *Progress) FleetEvent(event engine.Event) {
	switch event := event.(type) {
	case engine.Started, engine.Committed, engine.Failed:
	case engine.Finished:
		if p.screen.terminal == nil {
			p.Say(event.String())
		}
	case engine.WorkProgress:
		if event.Changed && p.screen.terminal == nil {
			p.Say(event.String())
		}
	case engine.Message:
		p.Say(event.String())
	default:
		p.say(Yellow, event.String())
	}
}

// Fleet shows how far a run on many targets has come, on a terminal.
func (p *Progress) Fleet(progress fleet.Progress) {
	if p.screen.terminal == nil {
		return
	}
	p.show(fleetLine(progress), false)
}

func fleetLine(progress fleet.Progress) string {
	share := float64(progress.Finished) / float64(progress.Total)
	line := fmt.Sprintf("%s %d of %d", bar(share), progress.Finished, progress.Total)
	if progress.Left > 0 {
		line += fmt.Sprintf(", %v left", max(progress.Left.Round(time.Second), time.Second))
	}
	if progress.Postponed > 0 {
		line += fmt.Sprintf(", %d busy", progress.Postponed)
	}
	if progress.Failed > 0 {
		line += fmt.Sprintf(", %d failed", progress.Failed)
	}
	return line
}
