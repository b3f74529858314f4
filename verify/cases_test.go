package verify_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
)

// pair is a harmful change beside its safe twin. testdata/README.md has the format.
type pair struct {
	name, policy string
	rules        []string
	released     files
	bad, good    files
}

// files maps a name to its text.
type files map[string]string

// marker ends each line on which a finding is due.
const marker = "-- !"

var policies = map[string]verify.Policy{
	"sqlqueue": verify.SQLQueue(), "mapbroker": verify.MapBroker(), "stepwise": verify.Stepwise(),
}

func readPairs(t testing.TB) (pairs []pair) {
	paths, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		require.NoError(t, err)
		policy, _, _ := strings.Cut(filepath.Base(path), "-")
		shared := files{}
		first := len(pairs)
		for _, section := range archive.Files {
			if len(pairs) == first && !strings.Contains(section.Name, ":") {
				shared[section.Name] = string(section.Data)
				continue
			}
			rules, name, _ := strings.Cut(section.Name, ": ")
			pair := parsePair(strings.TrimSuffix(policy, ".txtar"), name, strings.Fields(rules), shared, string(section.Data))
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

func parsePair(policy, name string, rules []string, shared files, text string) pair {
	sides := map[string]files{"old": {}, "bad": {}, "good": {}}
	var side, file string
	for line := range strings.Lines(text) {
		head, rest, found := strings.Cut(line, ":")
		startsSide := found && sides[strings.Fields(head + " x")[0]] != nil && !strings.HasPrefix(line, " ")
		if startsSide {
			side, file, _ = strings.Cut(head, " ")
			if line = strings.TrimPrefix(rest, " "); line == "\n" {
				continue
			}
		}
		if side != "" {
			sides[side][file] += strings.TrimPrefix(line, "  ")
		}
	}

	p := pair{name: name, policy: policy, rules: rules, released: maps.Clone(shared)}
	lay := func(onto, side files, next int) files {
		onto = maps.Clone(onto)
		for file, text := range side {
			if file == "" {
				file = fmt.Sprintf("%04d_next.sql", next)
				if policy == "mapbroker" {
					file = fmt.Sprintf("migrations/%03d.sql", next)
				}
			}
			if was, now, isEdit := strings.Cut(strings.ReplaceAll(strings.TrimSuffix(text, "\n"), `\n`, "\n"), " => "); isEdit {
				text = strings.Replace(onto[file], was, now, 1)
			}
			if onto[file] = text; strings.TrimSpace(text) == "REMOVED" {
				delete(onto, file)
			}
		}
		return onto
	}
	p.released = lay(shared, sides["old"], 2)
	next := 2
	if sides["old"][""] != "" {
		next++
	}
	p.bad, p.good = lay(p.released, sides["bad"], next), lay(p.released, sides["good"], next)
	return p
}

// source has the files at the root, with the generated one up to date unless they
// bring their own.
func (f files) source(policy string) source.Source {
	tree := fstest.MapFS{}
	for name, text := range f {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	src := source.FS(tree, ".")
	if policy == "mapbroker" && tree[mapbroker.GeneratedFile] == nil {
		var text strings.Builder
		if broker, err := mapbroker.New(postgres.Offline(), src); err == nil && broker.Generate(&text) == nil {
			tree[mapbroker.GeneratedFile] = &fstest.MapFile{Data: []byte(text.String())}
		}
	}
	return src
}

func (f files) marked() (places []string) {
	for name, text := range f {
		for i, line := range strings.Split(text, "\n") {
			if strings.Contains(line, marker) {
				places = append(places, fmt.Sprintf("%s:%d", name, i+1))
			}
		}
	}
	return places
}

func scratchURL(t testing.TB) string {
	url := os.Getenv("TEST_POSTGRES_URL")
	if url == "" {
		t.Skip("this test needs PostgreSQL: set TEST_POSTGRES_URL")
	}
	return url
}

func configFor(t testing.TB, policy string, now files, releases ...files) verify.Config {
	config := verify.Config{Policy: policies[policy], Source: now.source(policy), ScratchURL: scratchURL(t)}
	for i, release := range releases {
		config.Against = append(config.Against, verify.Release{Name: fmt.Sprintf("v%d", i+1), Source: release.source(policy)})
	}
	return config
}

func run(t testing.TB, config verify.Config) *verify.Report {
	report, err := verify.Run(t.Context(), config)
	require.NoError(t, err)
	return report
}

func unique(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func TestEachHarmfulChangeIsFoundAndItsTwinIsNot(t *testing.T) {
	t.Parallel()
	for _, p := range readPairs(t) {
		t.Run(p.policy+"/"+p.name, func(t *testing.T) {
			t.Parallel()
			findings := run(t, configFor(t, p.policy, p.bad, p.released)).Findings
			var rules, places []string
			for _, finding := range findings {
				rules, places = append(rules, finding.Rule), append(places, fmt.Sprintf("%s:%d", finding.File, finding.Line))
				assert.NotEmpty(t, finding.Message)
				assert.NotEmpty(t, finding.Fix)
				t.Log(finding)
			}
			assert.Equal(t, unique(p.rules), unique(rules))
			if marked := p.bad.marked(); marked != nil {
				assert.Equal(t, unique(marked), unique(places))
			}

			twin := run(t, configFor(t, p.policy, p.good, p.released))
			assert.Empty(t, twin.Findings)
			assert.Subset(t, twin.Passed, p.rules)
		})
	}
}
