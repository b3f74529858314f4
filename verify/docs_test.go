package verify_test

import (
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In the page of rules, a file starts with a line such as "-- bad: 0002_x.sql".
// A rule's examples are for the first policy that its section names.
func TestThePageOfRulesIsTrue(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/rules.md")
	require.NoError(t, err)
	sections := strings.Split(string(page), "\n## ")
	heading := regexp.MustCompile(`(?m)^-- (released|bad|good): (\S+)\n`)
	filesIn := func(section, side string, onto files) files {
		onto = maps.Clone(onto)
		for _, at := range heading.FindAllStringSubmatchIndex(section, -1) {
			text, _, _ := strings.Cut(section[at[1]:], "```")
			if section[at[2]:at[3]] == side {
				onto[section[at[4]:at[5]]] = heading.Split(text, 2)[0]
			}
		}
		return onto
	}

	want, documented := []string{"waiver"}, []string{}
	for _, policy := range policies {
		for _, rule := range policy.Rules {
			want = append(want, rule.Name)
		}
	}
	for _, section := range sections[1:] {
		rule := strings.Trim(strings.Fields(section)[0], "`")
		documented = append(documented, rule)
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			policy := regexp.MustCompile("sqlqueue|mapbroker|stepwise").FindString(section)
			released := filesIn(section, "released", filesIn(sections[0], "released", files{}))
			maps.DeleteFunc(released, func(name, _ string) bool {
				return (policy == "mapbroker") != (name == "schema.sql" || strings.Contains(name, "/"))
			})

			var rules []string
			for _, finding := range run(t, configFor(t, policy, filesIn(section, "bad", released), released)).Findings {
				rules = append(rules, finding.Rule)
			}
			assert.Contains(t, rules, rule)
			assert.Empty(t, run(t, configFor(t, policy, filesIn(section, "good", released), released)).Findings)
		})
	}
	assert.ElementsMatch(t, unique(want), documented)
}
