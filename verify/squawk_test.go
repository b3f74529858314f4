package verify_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// aboutStyle are squawk's rules that ask for a habit, such as a timeout, a guard
// or a type, whatever the migration does to a running release. They would flag
// nearly every twin.
var aboutStyle = []string{
	"require-timeout-settings", "require-lock-timeout", "require-statement-timeout", "prefer-robust-stmts",
	"prefer-bigint-over-int", "prefer-bigint-over-smallint", "prefer-identity", "prefer-text-field", "prefer-timestamp-tz",
	"ban-char-field", "require-enum-value-ordering",
}

// BenchmarkSquawk scores the linter that SQUAWK names on the cases that can be
// judged from a migration's SQL. docs/verify.md has the method.
func BenchmarkSquawk(b *testing.B) {
	program := os.Getenv("SQUAWK")
	if program == "" {
		b.Skip("set SQUAWK to the path of squawk")
	}
	pairs := slices.DeleteFunc(readPairs(b), func(p pair) bool {
		return p.policy == "mapbroker" || slices.ContainsFunc(p.rules, func(rule string) bool {
			return !slices.Contains([]string{"compatible", "table-rewrite", "table-scan", "transactional"}, rule)
		})
	})
	for _, setting := range []struct{ name, include string }{{"default", ""}, {"opt-in", optIn}} {
		b.Run(setting.name, func(b *testing.B) {
			var caught, flagged, apart int
			for _, p := range pairs {
				bad, good := squawk(b, program, setting.include, p, p.bad), squawk(b, program, setting.include, p, p.good)
				caught, flagged = caught+min(1, len(bad)), flagged+min(1, len(good))
				if len(bad) > 0 && len(good) == 0 {
					apart++
				}
				b.Logf("%s/%s: harmful %v, twin %v", p.policy, p.name, bad, good)
			}
			b.ReportMetric(float64(len(pairs)), "cases")
			b.ReportMetric(float64(caught), "found")
			b.ReportMetric(float64(flagged), "twins-flagged")
			b.ReportMetric(float64(apart), "told-apart")
		})
	}
}

func squawk(t testing.TB, program, include string, p pair, side files) (rules []string) {
	for _, name := range slices.Sorted(maps.Keys(side)) {
		text := side[name]
		if text == p.released[name] {
			continue
		}
		args := []string{"--reporter=json", "--pg-version=15.0", "--exclude=" + strings.Join(aboutStyle, ",")}
		if include != "" {
			args = append(args, "--include="+include)
		}
		leavesTransaction := strings.Contains(text, "CONCURRENTLY") || strings.Contains(text, "no-transaction") ||
			strings.Contains(text, "VACUUM")
		if p.policy != "stepwise" || !leavesTransaction {
			args = append(args, "--assume-in-transaction")
		}
		command := exec.CommandContext(t.Context(), program, args...)
		command.Stdin = strings.NewReader(text)
		output, _ := command.Output() // it exits with 1 if it finds anything
		var warnings []struct {
			Rule string `json:"rule_name"`
		}
		require.NoError(t, json.Unmarshal(output, &warnings), "%s: %s", p.name, output)
		for _, warning := range warnings {
			rules = append(rules, warning.Rule)
		}
	}
	// It cannot know pawl's way to say that a contraction is meant, and has its own.
	declaresMinBuild := func(text string) bool { return strings.Contains(text, "pawl:min-build") }
	if slices.ContainsFunc(slices.Collect(maps.Values(side)), declaresMinBuild) {
		rules = slices.DeleteFunc(rules, func(rule string) bool {
			return strings.HasPrefix(rule, "ban-drop-") || rule == "ban-new-write-restriction"
		})
	}
	return unique(rules)
}

const optIn = "ban-drop-trigger,ban-drop-function,ban-drop-type,ban-drop-view,ban-drop-schema," +
	"ban-drop-sequence,ban-drop-domain,ban-drop-constraint," +
	"ban-drop-default,ban-drop-generated-expression,ban-drop-extension,ban-drop-index," +
	"ban-drop-policy,renaming-object,ban-set-schema,ban-alter-identity," +
	"ban-alter-generated-expression,ban-disable-trigger,ban-replica-identity,ban-revoke," +
	"ban-alter-policy-condition,ban-alter-policy-roles,ban-create-policy," +
	"ban-alter-function-options,ban-alter-view-options,ban-alter-row-level-security," +
	"ban-new-write-restriction,ban-add-composite-attribute,ban-detach-inheritance"
