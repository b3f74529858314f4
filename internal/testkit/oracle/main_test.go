//go:build unix

package oracle

import (
	"fmt"
	"log"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawlmigrate/pawl/internal/testkit/replica"
	"github.com/pawlmigrate/pawl/sqlite"
)

const (
	// patience only turns a hang into a failure. No test measures against it.
	patience = 30 * time.Second

	// workers outnumber a small machine's cores, since a history often waits.
	workers = 4

	// A backend stops after this many failures, since more would only bury them.
	maxFailures = 10

	// maxRefusedShare keeps pawl from passing by refusing everything.
	maxRefusedShare = 0.25
)

var (
	seed      = numberFromEnv("PAWL_SEED", rand.Uint64N(1e9))
	histories = int(numberFromEnv("PAWL_HISTORIES", 180))
)

func TestMain(m *testing.M) { replica.Main(m, "sqlite", sqlite.New) }

func numberFromEnv(name string, otherwise uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		log.Fatalf("%s must be a whole number: %v", name, err)
	}
	return n
}

// tryHistories runs a backend's third of the histories, each as a subtest with
// random choices of its own.
func tryHistories(t *testing.T, b backend) {
	var counts tally
	var next, failures atomic.Int64
	var group sync.WaitGroup
	for range workers {
		subject, reference := b.newDatabase(t), b.newDatabase(t)
		group.Go(func() {
			for n := next.Add(1); n <= int64(histories+2)/3 && failures.Load() < maxFailures; n = next.Add(1) {
				passed := t.Run(strconv.FormatInt(n, 10), func(t *testing.T) {
					random := rand.New(rand.NewPCG(seed, uint64(n)))
					newTrial(t, b, random, subject, reference, &counts).play(t)
				})
				if !passed {
					failures.Add(1)
				}
			}
		})
	}
	group.Wait()

	fmt.Printf("%s, PAWL_SEED=%d\n%s", t.Name(), seed, &counts)
	tried, refused := counts.of("histories"), counts.of("histories that ended in a refusal")
	// Chance alone must not fail a short run. The margin is over four standard deviations.
	if margin := 2 * math.Sqrt(float64(tried)); float64(refused) > maxRefusedShare*float64(tried)+margin {
		t.Errorf("%d of %d histories ended in a refusal", refused, tried)
	}
}

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[kind]++
}

func (t *tally) of(kind string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[kind]
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "%6d  %s\n", t.counts[kind], kind)
	}
	return text.String()
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func chance(random *rand.Rand, percent int) bool { return random.IntN(100) < percent }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}
