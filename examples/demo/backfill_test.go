package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABackfillOutlivesItsWorker(t *testing.T) {
	t.Parallel()
	const rows = 10_000
	var out strings.Builder
	f := newFleet(t, ordersStyle(rows, "-rate", "5000"))
	require.NoError(t, fillInBackground(t.Context(), &out, f, rows), "%s", &out)
	require.Contains(t, out.String(), "10000 rows were changed once, 0 more than once and 0 never")
}
