package engine_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

func TestMinBuildIsFoundAnywhereInALargeFile(t *testing.T) {
	config, err := engine.Configure(&struct{}{}, nil)
	require.NoError(t, err)
	const piece = 128 << 10
	for offset := piece - 24; offset < piece+2; offset++ {
		padding := strings.Repeat("\n", offset)
		files := engine.NewFiles(source.Memory(map[string]string{
			"with.sql": padding + "-- pawl:Min-Build 2" + padding, "without.sql": padding + "SELECT 'min-build 2'",
		}), sqltext.Postgres, config)
		for file, want := range map[string]int64{"with.sql": 2, "without.sql": 0} {
			minBuild, err := files.Migration(3, "", file).MinBuild()
			require.NoError(t, err)
			require.Equal(t, want, minBuild, "%s at %d", file, offset)
		}
		_, err := files.Migration(3, "", "absent.sql").MinBuild()
		require.ErrorContains(t, err, "absent.sql")
	}
}
