package engine

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSquashHeading(f *testing.F) {
	f.Add("-- pawl:squashed-after v1\r\n-- pawl:replaces 1 - 0\r\n\r\n-- pawl:replaces 7 0123456789abcdef 1 a b\nSELECT 1")
	f.Add("-- pawl:replaces 7")
	f.Fuzz(func(t *testing.T, text string) {
		squash, err := parseSquash("7_squashed.sql", text, 7)
		if squash == nil || err != nil {
			return
		}
		again, err := parseSquash("7_squashed.sql", squash.Heading(), 7)
		require.NoError(t, err)
		require.Len(t, again.Replaced, len(squash.Replaced))
		require.EqualValues(t, 7, again.Through())
	})
}
