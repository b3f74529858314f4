//go:build unix

package faults

import (
	"flag"
	"fmt"
	"hash/fnv"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

// patience only turns a hang into a failure. No test measures against it.
const patience = 60 * time.Second

var (
	seed = numberFromEnv("PAWL_SEED", rand.Uint64N(1e9))
	soak = int(numberFromEnv("PAWL_SOAK", 0))

	injected = tally{counts: map[string]int{}}
)

func TestMain(m *testing.M) {
	if os.Getenv(replicaVariable) != "" {
		serveAsReplica()
		return
	}
	// Most of these tests wait more than they work.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("PAWL_SEED=%d\n", seed)
	m.Run()
	for _, kind := range slices.Sorted(maps.Keys(injected.counts)) {
		fmt.Printf("%6d  %s\n", injected.counts[kind], kind)
	}
}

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

// dice gives each test a stream of its own, so that it repeats when run alone.
func dice(t *testing.T) *rand.Rand {
	name := fnv.New64a()
	_, _ = name.Write([]byte(t.Name()))
	return rand.New(rand.NewPCG(seed, name.Sum64()))
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[kind]++
}

// everyPair runs a parallel subtest for every policy on every client.
func everyPair(t *testing.T, test func(*testing.T, policy, pgclients.Client)) {
	pairs(t, true, test)
}

// somePairs covers every policy and every client, and in a soak every pair.
func somePairs(t *testing.T, test func(*testing.T, policy, pgclients.Client)) {
	pairs(t, soak > 0, test)
}

func pairs(t *testing.T, all bool, test func(*testing.T, policy, pgclients.Client)) {
	shift := dice(t).IntN(len(policies))
	for i, c := range pgclients.All {
		for j, p := range policies {
			if all || (i+shift)%len(policies) == j {
				parallel(t, p.name+"/"+c.Name, func(t *testing.T) { test(t, p, c) })
			}
		}
	}
}

func everyClient(t *testing.T, test func(*testing.T, pgclients.Client)) {
	for _, c := range pgclients.All {
		parallel(t, c.Name, func(t *testing.T) { test(t, c) })
	}
}

// someClients has one for each way of sending statements, and in a soak all.
func someClients(t *testing.T, test func(*testing.T, pgclients.Client)) {
	for _, c := range pgclients.All {
		if soak > 0 || slices.Contains([]string{"pgxpool", "pq", "traced-pgx"}, c.Name) {
			parallel(t, c.Name, func(t *testing.T) { test(t, c) })
		}
	}
}

func everyPolicy(t *testing.T, test func(*testing.T, policy)) {
	for _, p := range policies {
		parallel(t, p.name, func(t *testing.T) { test(t, p) })
	}
}

func parallel(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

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
