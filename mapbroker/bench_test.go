package mapbroker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// sized is a template of tables, indexes and functions, in the ratio 1:1:2.
func sized(statements int, result string) release {
	var text strings.Builder
	for i := range statements / 4 {
		fmt.Fprintf(&text, "CREATE TABLE IF NOT EXISTS __PREFIX__t%[1]d (n INTEGER);\n"+
			"CREATE INDEX IF NOT EXISTS __PREFIX__i%[1]d ON __PREFIX__t%[1]d (n);\n", i)
		text.WriteString(function(fmt.Sprintf("f%d(a INTEGER)", i), "INTEGER", result) +
			function(fmt.Sprintf("g%d(a TEXT)", i), "INTEGER", result))
	}
	return release{text.String()}
}

// BenchmarkStart times New and EnsureSchema, on a database that is current and
// on one whose function bodies have all changed.
func BenchmarkStart(b *testing.B) {
	for _, statements := range []int{20, 200, 2000} {
		drv := pgclients.Pgx.Open(b, pgtest.Database(b))
		start := func(b *testing.B, r release) bool {
			broker, err := mapbroker.New(drv, r.source())
			require.NoError(b, err)
			result, err := broker.EnsureSchema(b.Context())
			require.NoError(b, err)
			return result.Changed
		}
		current, other := sized(statements, "1"), sized(statements, "2")
		start(b, current)

		b.Run(fmt.Sprint("current/", statements), func(b *testing.B) {
			for b.Loop() {
				require.False(b, start(b, current))
			}
		})
		b.Run(fmt.Sprint("changed/", statements), func(b *testing.B) {
			for b.Loop() {
				current, other = other, current
				require.True(b, start(b, current))
			}
		})
	}
}
