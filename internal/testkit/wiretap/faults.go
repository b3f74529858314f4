package wiretap

import "context"

// CutAfter delivers the n-th message since Reset and then closes both sides of
// the connection that carried it. That happens once: other connections and new
// ones work. CutAfter(0) disarms it.
func (p *Proxy) CutAfter(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cutAt = n
}

// Cuts returns the number of connections that CutAfter has cut since Reset.
func (p *Proxy) Cuts() int { return p.snapshot().cuts }

// FreezeAfter delivers the n-th message since Reset and then freezes, once.
// FreezeAfter(0) disarms it.
func (p *Proxy) FreezeAfter(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freezeAt = n
}

// Freeze holds back everything on every connection until Thaw, as a lost
// network does. Neither side learns that the other has hung up.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freeze()
}

// Frozen reports whether the proxy is holding traffic back.
func (p *Proxy) Frozen() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.thawed != nil
}

// Thaw delivers what was held back and lets traffic flow again.
func (p *Proxy) Thaw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.thawed != nil {
		close(p.thawed)
		p.thawed = nil
	}
}

func (p *Proxy) freeze() {
	if p.thawed == nil {
		p.thawed = make(chan struct{})
	}
}

// lockThawed takes p.mu at a moment when the proxy is not frozen. It reports
// false, without the lock, if ctx ends first.
func (p *Proxy) lockThawed(ctx context.Context) bool {
	for {
		p.mu.Lock()
		thawed := p.thawed
		if thawed == nil {
			return true
		}
		p.mu.Unlock()
		select {
		case <-thawed:
		case <-ctx.Done():
			return false
		}
	}
}

// countMessage fires the faults that are due, and reports whether the
// connection is to be cut. The caller holds p.mu.
func (p *Proxy) countMessage() (cut bool) {
	p.tally.messages++
	if p.freezeAt > 0 && p.tally.messages >= p.freezeAt {
		p.freezeAt = 0
		p.freeze()
	}
	if p.cutAt > 0 && p.tally.messages >= p.cutAt {
		p.cutAt = 0
		p.tally.cuts++
		return true
	}
	return false
}
