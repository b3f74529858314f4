package mapbroker

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/pawlmigrate/pawl/engine"
)

type settings struct {
	variants     []Variant
	shards       int
	reshardFrom  int
	restoreAll   bool
	keepNewer    bool
	shardsWanted bool
}

// WithVariants replaces [DefaultVariants].
func WithVariants(variants ...Variant) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.variants = slices.Clone(variants) })
}

// WithNumShards keeps rows 0 to n-1 in the shard_id column of each variant's
// shard_lock table, which the template creates. A database that has rows for
// another count is refused with [ErrShardCount]: see [WithReshardFrom].
func WithNumShards(n int) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.shards, s.shardsWanted = n, true })
}

// WithReshardFrom lets [WithNumShards] change the count, if it is still old.
// Stop every node first: nodes with different counts lock different rows for
// the same key.
func WithReshardFrom(old int) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.reshardFrom = old })
}

// WithRestoreAllFunctions is for a deliberate rollback. Without it, a run with
// no migration to apply leaves alone a function that is the template's with more
// DEFAULT parameters at its end, since newer nodes may still be calling it.
func WithRestoreAllFunctions() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.restoreAll = true })
}

// WithKeepNewerFunctions leaves alone all functions of a database whose version
// is above this build's.
func WithKeepNewerFunctions() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.keepNewer = true })
}

func (s *settings) validate() error {
	switch {
	case s.shardsWanted && (s.shards < 1 || s.shards > math.MaxInt32):
		return fmt.Errorf("the number of shards must be from 1 to %d, and is %d", math.MaxInt32, s.shards)
	case s.reshardFrom < 0:
		return fmt.Errorf("the number of shards to change from must be positive, and is %d", s.reshardFrom)
	case s.reshardFrom > 0 && !s.shardsWanted:
		return errors.New("resharding needs the new count too: add WithNumShards (--num-shards)")
	case s.restoreAll && s.keepNewer:
		return errors.New("WithRestoreAllFunctions and WithKeepNewerFunctions contradict each other: give one")
	}
	return validateVariants(s.variants)
}
