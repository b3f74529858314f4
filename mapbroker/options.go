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
	templated    bool
	lockName     string
	versionTable string
	shardTable   string
	shards       int
	shardsWanted bool
	reshardFrom  int
	reshard      bool
	restoreAll   bool
	keepNewer    bool
	refuseNewer  bool
}

// The defaults are those of builds from before pawl.
func defaultSettings() settings {
	return settings{
		variants: DefaultVariants(), lockName: "pgschema/migration:pgmapbroker",
		versionTable: "schema_version", shardTable: "shard_lock",
	}
}

// WithVariants replaces [DefaultVariants].
func WithVariants(variants ...Variant) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.variants = slices.Clone(variants) })
}

// WithTemplatedMigrations expands each migration once for each variant, as the
// template is. Without it a migration spells out every prefix.
func WithTemplatedMigrations() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.templated = true })
}

// WithLockName is for a product whose earlier builds migrated without pawl. It names the
// advisory lock that those builds take, so that pawl takes turns with them. The lock's key
// is [engine.LockKey] of the name. The default is "pgschema/migration:pgmapbroker".
func WithLockName(name string) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.lockName = name })
}

// WithVersionTable sets what follows each prefix in the version table's name. The
// default is "schema_version".
func WithVersionTable(name string) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.versionTable = name })
}

// WithShardTable sets what follows each prefix in the shard table's name. The
// default is "shard_lock".
func WithShardTable(name string) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.shardTable = name })
}

// WithNumShards keeps rows 0 to n-1 in the shard_id column of each variant's
// shard table, which the template creates. A database that has rows for
// another count is refused with [ErrShardCount]: see [WithReshardFrom].
func WithNumShards(n int) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.shards, s.shardsWanted = n, true })
}

// WithReshardFrom lets [WithNumShards] change the number of shards, if the database still has the number
// given as old. Stop every node first: nodes with different counts lock different rows for the same key.
func WithReshardFrom(old int) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.reshardFrom = old })
}

// WithReshard lets [WithNumShards] change the count, whatever it was. Nothing then
// stops a node with the wrong count from changing it under the others.
func WithReshard() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.reshard = true })
}

// WithRefuseNewer gives [engine.ErrSchemaTooNew] for any database whose version is
// above this build's, from EnsureSchema and from the gate.
func WithRefuseNewer() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.refuseNewer = true })
}

// WithRestoreAllFunctions is for a deliberate rollback: it restores every function to
// what this build's template says. Without it, a build that the database knows to be
// an older one leaves a function alone if that differs from the template's only by
// more DEFAULT parameters at the end. Newer nodes may still be calling it.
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
	case (s.reshardFrom > 0 || s.reshard) && !s.shardsWanted:
		return errors.New("resharding needs the new count too: add WithNumShards (--num-shards)")
	case s.reshardFrom > 0 && s.reshard:
		return errors.New("WithReshard and WithReshardFrom contradict each other: give one")
	case s.refuseNewer && s.keepNewer:
		return errors.New("WithRefuseNewer and WithKeepNewerFunctions contradict each other: give one")
	case s.lockName == "":
		return errors.New("the lock's name is empty")
	case s.versionTable == "" || s.shardTable == "" || !unquotedName.MatchString("_"+s.versionTable+s.shardTable):
		return fmt.Errorf("the version table is called %q and the shard table %q: use letters, digits and underscores",
			s.versionTable, s.shardTable)
	case s.restoreAll && s.keepNewer:
		return errors.New("WithRestoreAllFunctions and WithKeepNewerFunctions contradict each other: give one")
	}
	return validateVariants(s.variants)
}
