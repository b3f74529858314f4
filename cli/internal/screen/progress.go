package screen

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/engine"
)

const redrawEvery = 100 * time.Millisecond

// Progress reports a run's events, a line each. On a terminal, a last, live line shows what is
// under way and how long it has taken. It is safe for concurrent use.
type Progress struct {
	screen Screen

	mu     sync.Mutex
	doing  string
	since  time.Time
	drawn  int
	redraw *time.Timer

	// loggedAt is when the last line about background work was written.
	loggedAt time.Time
}

// NewProgress returns a Progress, which writes nothing until there is an event.
func NewProgress(screen Screen) *Progress { return &Progress{screen: screen} }

// Event shows an event.
func (p *Progress) Event(event engine.Event) {
	switch event := event.(type) {
	case engine.Committed, engine.Failed:
		return // The verb's own result says this.
	case engine.WorkProgress:
		p.work(event)
		return
	}
	if p.screen.terminal == nil {
		p.Say(event.String())
		return
	}
	switch event := event.(type) {
	case engine.Started:
		p.begin(event.String())
	case engine.Finished:
		p.Pause()
		p.Say(event.String())
	case engine.Message:
		p.Say(event.String())
	case engine.Retrying:
		p.say(Yellow, event.String())
		p.begin(fmt.Sprintf("waiting to make attempt %d", event.Attempt+1))
	case engine.Waiting:
		p.say(Yellow, event.String())
		p.begin("waiting for the migration lock")
	default:
		p.say(Yellow, event.String())
	}
}

// Say writes a line that stays.
func (p *Progress) Say(text string) { p.say("", text) }

func (p *Progress) say(colour Colour, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	fmt.Fprintln(p.screen, p.screen.Paint(colour, p.screen.Wrap(Printable(text))))
}

// Pause takes the live line away, so that others can write.
func (p *Progress) Pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	p.doing = ""
}

// begin starts a live line. It leaves the drawing to the timer, so that quick migrations do not flicker.
func (p *Progress) begin(doing string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doing, p.since = Printable(doing), time.Now()
	if p.redraw == nil {
		p.redraw = time.AfterFunc(redrawEvery, p.draw)
	} else {
		p.redraw.Reset(redrawEvery)
	}
}

func (p *Progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.doing == "" {
		return
	}
	elapsed := fmt.Sprintf("  %.1fs", time.Since(p.since).Seconds())
	// A line that wrapped could not be drawn over.
	line := head(p.doing, p.screen.width()-len(elapsed)-len("^C ")) + elapsed
	fmt.Fprintf(p.screen, "\r%s%*s", line, max(p.drawn-cells(line), 0), "")
	p.drawn = max(p.drawn, cells(line))
	p.redraw.Reset(redrawEvery)
}

// erase removes the live line, and the ^C that a terminal may have echoed.
func (p *Progress) erase() {
	if p.drawn > 0 {
		fmt.Fprint(p.screen, "\r"+strings.Repeat(" ", p.drawn+len("^C"))+"\r")
		p.drawn = 0
	}
}
