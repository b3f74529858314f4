package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tiny(suites, rows string) options {
	return options{suites: regexp.MustCompile(suites), rows: regexp.MustCompile(rows), tiny: true}
}

func TestEveryRowRuns(t *testing.T) {
	var out, progress strings.Builder
	require.NoError(t, run(t.Context(), tiny("", ""), &out, &progress))
	for _, s := range suites {
		assert.Contains(t, out.String(), "## "+s.name+"\n")
	}
	assert.Regexp(t, `\| Start when current, 10 migrations \| 2 ms \| 1 \| [\d.]+ m?s \(1\) \|`, out.String(),
		"sqlqueue's one round trip")
	if os.Getenv("CI") == "true" {
		assert.NotContains(t, progress.String(), "left out")
	}
}

func TestWorkThatWasNotDoneFailsTheRow(t *testing.T) {
	l, err := newLab(t.Context(), tiny("", ""), io.Discard)
	require.NoError(t, err)
	defer l.close()

	shirker := *withGoose
	shirker.layout = func(version int, m migration) (string, string) {
		m.up, _, _ = strings.Cut(m.up, "CREATE INDEX")
		return gooseLayout(version, m)
	}
	assert.Empty(t, l.compete(t.Context(), onSQLite, l.empty(1, nil), []*contender{&shirker}))
	require.Len(t, l.failures, 1)
	assert.ErrorContains(t, l.failures[0], "goose: the work was not done: got 12 and want 15")
}

func TestGainsAreAgainstTheBestPeer(t *testing.T) {
	took := func(ms time.Duration) sample { return sample{elapsed: ms * time.Millisecond} }
	h := heat{race: race{name: "Work", targets: both(2, 3)}, backend: onPostgres, delay: 1, medians: map[*contender]sample{
		withSQLQueue: took(1000), withStepwise: took(1001), withGoose: took(9000), withTern: took(3000),
		withFloor: took(500), withStepwiseFloor: took(750),
	}}
	assert.Equal(t, [][]string{{"Work", "2 ms", "tern", "3.00", "3, met", "6.00", "2.99", "3, **missed**", "4.00"}},
		gains([]heat{h}).rows)
}

func TestRewriteKeepsTheRestOfTheManual(t *testing.T) {
	path := filepath.Join(t.TempDir(), "speed.md")
	const page = "Intro\n<!-- begin peers -->\nold\n<!-- end peers -->\nMore\n" +
		"<!-- begin wide -->\nkept\n<!-- end wide -->\n"
	require.NoError(t, os.WriteFile(path, []byte(page), 0o600))

	require.NoError(t, rewrite(path, "peers", "new\n"))
	require.ErrorContains(t, rewrite(path, "verbs", "new\n"), "<!-- begin verbs -->")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, strings.Replace(page, "old", "new", 1), string(text))
}

func TestTheManualHasAPlaceForEverySuite(t *testing.T) {
	require.NoError(t, checkMarkers("../docs/speed.md", suites))
}

func TestRefusals(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), tiny("", "no such row"), io.Discard, io.Discard), "no row matches")

	o := tiny("", "")
	o.manual = filepath.Join(t.TempDir(), "speed.md")
	require.ErrorContains(t, run(t.Context(), o, io.Discard, io.Discard), "neither -rows nor -tiny")
}
