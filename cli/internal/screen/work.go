package screen

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// logWorkEvery is how often a log hears of a job that is still running.
const logWorkEvery = 10 * time.Second

// work writes a line for each change of a job's state. In between, a terminal shows a bar.
func (p *Progress) work(event engine.WorkProgress) {
	running := event.State == driver.JobRunning
	if p.screen.terminal != nil && running {
		p.show(workLine(event), event.Changed)
		return
	}
	p.mu.Lock()
	due := event.Changed || running && time.Since(p.loggedAt) >= logWorkEvery
	if due {
		p.loggedAt = time.Now()
	}
	p.mu.Unlock()
	if due {
		p.Pause()
		p.Say(event.String())
	}
}

// workLine describes a job's progress. The figures come first, since a narrow terminal cuts off the end.
func workLine(event engine.WorkProgress) string {
	line := "working"
	if event.Percent > 0 || event.Rows > 0 {
		line = fmt.Sprintf("%s %2d%%", bar(event.Percent/100), int(event.Percent))
	}
	if event.Rows > 0 {
		line += ", " + Thousands(event.Rows) + " rows"
	}
	switch {
	case event.Lag > 0:
		line += fmt.Sprintf(", a replica is %v behind", event.Lag.Round(100*time.Millisecond))
	case event.TimeLeft > 0:
		line += fmt.Sprintf(", %v left", max(event.TimeLeft.Round(time.Second), time.Second))
	}
	if event.Elsewhere {
		line += ", in another process"
	}
	return line + ": " + event.Location()
}

// bar draws a fraction from 0 to 1.
func bar(fraction float64) string {
	const width = 20
	filled := min(max(int(width*fraction), 0), width)
	return "[" + strings.Repeat("#", filled) + strings.Repeat("-", width-filled) + "]"
}

// show changes the live line. Its clock runs on, unless there is no line yet or afresh is set.
func (p *Progress) show(line string, afresh bool) {
	p.mu.Lock()
	drawing := p.doing != "" && !afresh
	if drawing {
		p.doing = Printable(line)
	}
	p.mu.Unlock()
	if !drawing {
		p.begin(line)
	}
}

// Thousands writes a count with commas.
func Thousands(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
