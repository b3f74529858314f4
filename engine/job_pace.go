package engine

import (
	"math"
	"time"
)

const (
	// batchTime is what a batch should take. A client that needs one of its rows waits for that long.
	batchTime = 45 * time.Millisecond

	// A batch that takes this many times longer is stopped, and tried again with fewer rows.
	overrun = 5

	// firstBatch is small, since nothing is known yet of what a row costs. largestBatch bounds
	// the harm when a long stretch of rows that need no change is followed by some that do.
	firstBatch   = 16
	largestBatch = 20_000
)

// pace sizes batches.
type pace struct {
	rows  int64
	limit time.Duration

	// perSecond is the most rows in a second, or 0.
	perSecond int64

	// fastest is the shortest time that a batch has taken. It stands for the fixed cost of a
	// batch, such as the trip to a distant server, or a subquery that each batch evaluates once.
	fastest time.Duration
}

func newPace(perSecond int64) pace {
	p := pace{limit: overrun * batchTime, perSecond: perSecond, fastest: math.MaxInt64}
	p.resize(firstBatch)
	return p
}

func (p *pace) resize(rows int64) {
	const turnsPerSecond = 10
	if p.rows = min(rows, largestBatch); p.perSecond > 0 {
		p.rows = min(p.rows, p.perSecond/turnsPerSecond)
	}
	p.rows = max(p.rows, 1)
}

// note adjusts the batch size after a batch has committed. It returns how long that
// batch should take under the rate limit.
func (p *pace) note(rows int64, took time.Duration) time.Duration {
	if rows <= 0 {
		return 0
	}
	p.fastest = min(p.fastest, took)
	target := max(batchTime, 2*p.fastest)
	p.limit = overrun * target

	// A batch at the end of a range can be short, and then says little about a full one.
	if fitting := float64(rows) * float64(target) / float64(max(took, 1)); took > target || 2*rows >= p.rows {
		p.resize(int64(min(math.Ceil(fitting), 2*float64(p.rows))))
	}
	if p.perSecond <= 0 {
		return 0
	}
	return time.Duration(rows) * time.Second / time.Duration(p.perSecond)
}

// shrink makes the next batch smaller, after one that gave way. A batch of a single
// row gets more time instead.
func (p *pace) shrink() {
	if p.rows == 1 {
		p.limit = min(2*p.limit, time.Hour)
	}
	p.resize(p.rows / 4)
}
