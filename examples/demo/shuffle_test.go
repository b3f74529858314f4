package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
)

// With PAWL_SOAK=N there are about N moves in all, and otherwise one round a style.
func TestReleasesStartStopAndRollBackInRandomOrder(t *testing.T) {
	const movesPerRound = 25
	rounds := 1
	if soak := os.Getenv("PAWL_SOAK"); soak != "" {
		moves, err := strconv.Atoi(soak)
		require.NoError(t, err, "PAWL_SOAK")
		rounds = max(2, moves/movesPerRound/len(styles))
	}
	for seed := range uint64(rounds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachStyle(t, func(t *testing.T, f *fleet) {
				random := rand.New(rand.NewPCG(seed, 0))
				mustStart(t, f, 1)
				counted, err := underLoad(t.Context(), f, func() error {
					require.Positive(t, shuffle(t, f, random, 1, oldestAdmitted, movesPerRound-5), "rollbacks")
					retireOldReleases(t, f)
					mustStart(t, f, contract)
					shuffle(t, f, random, oldestAdmitted, contract, 5)
					return nil
				})
				require.NoError(t, err)
				require.NoError(t, counted.verdict())
				t.Log(counted)

				for release := 1; release < oldestAdmitted; release++ {
					require.Contains(t, refusal(t, f, release, f.style.processes[0]), engine.ErrSchemaTooNew.Error())
				}
			})
		})
	}
}

// shuffle starts and stops nodes of a range of releases, and keeps one to four
// serving. It returns how many started after a newer one had.
func shuffle(t *testing.T, f *fleet, random *rand.Rand, oldest, newest, moves int) (rollbacks int) {
	highest := 0
	for range moves {
		if nodes := f.nodes(); len(nodes) > 1+random.IntN(3) {
			n := nodes[random.IntN(len(nodes))]
			t.Log("stop release", n.release)
			f.stop(t.Context(), n)
		} else {
			release := oldest + random.IntN(newest-oldest+1)
			t.Log("start release", release)
			mustStart(t, f, release)
			if release < highest {
				rollbacks++
			}
			highest = max(highest, release)
		}
		require.NoError(t, f.serve(t.Context(), 20))
	}
	return rollbacks
}

// retireOldReleases does what must come before a contract. Starting a node also
// puts back its release's functions, if an older one was the last to start.
func retireOldReleases(t *testing.T, f *fleet) {
	mustStart(t, f, oldestAdmitted)
	for _, n := range f.nodes() {
		if n.release < oldestAdmitted {
			f.stop(t.Context(), n)
		}
	}
	require.NoError(t, f.serve(t.Context(), 20))
}
