package wiretap

import (
	"context"
	"iter"
	"sync"
	"time"
)

// delayed yields each chunk d after it arrived. It goes on reading meanwhile,
// so the delays of successive chunks overlap.
func delayed(ctx context.Context, from iter.Seq[[]byte], d time.Duration) iter.Seq[[]byte] {
	type parcel struct {
		data []byte
		due  time.Time
	}
	spare := sync.Pool{New: func() any { return new(parcel) }}
	return func(yield func([]byte) bool) {
		inFlight := make(chan *parcel, 1024)
		go func() {
			defer close(inFlight)
			for data := range from {
				next := spare.Get().(*parcel)
				next.due, next.data = time.Now().Add(d), append(next.data[:0], data...)
				select {
				case inFlight <- next:
				case <-ctx.Done():
					return
				}
			}
		}()
		sleep := newSleeper(ctx)
		for next := range inFlight {
			if wait := time.Until(next.due); wait > 0 && sleep(wait) != nil {
				return
			}
			if !yield(next.data) {
				return
			}
			spare.Put(next)
		}
	}
}
