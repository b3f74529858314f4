// Package minbuild checks and announces "-- pawl:min-build", the directive that shuts out older builds.
package minbuild

import (
	"fmt"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Declared returns the "-- pawl:min-build" of a migration's script, or 0.
func Declared(script *sqltext.Script, version int64) (int64, error) {
	minBuild, err := script.MinBuild()
	if err == nil && minBuild > version {
		return 0, source.Errorf(script.File, 0,
			"pawl:min-build %d would shut out the build that brings this migration: %w", minBuild,
			advice.Of("it can be %d at most", version))
	}
	return minBuild, err
}

// Note tells the operator that a migration shuts out older builds.
func Note(file string, minBuild int64) string {
	return fmt.Sprintf("%s shuts out builds older than version %d: "+
		"once it is applied they will not start, and any that still run may fail.", file, minBuild)
}
