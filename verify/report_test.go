package verify_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify"
)

func TestReportFormats(t *testing.T) {
	t.Parallel()
	written := func(write func(io.Writer) error) string {
		var text strings.Builder
		require.NoError(t, write(&text))
		return text.String()
	}
	report := &verify.Report{
		Findings: []verify.Finding{
			{Rule: "table-scan", File: "a,b/2.sql", Line: 3, Message: "100% of it\n::error::waits", Fix: "n < 1"},
		},
		Passed:     []string{"naming", "applies"},
		NotChecked: []verify.NotChecked{{Rule: "immutable", Reason: "no release"}, {Rule: "rollback", Reason: "no release"}},
		Locks:      []verify.Lock{{File: "a,b/2.sql", Line: 3, Table: "public.jobs", Mode: "SHARE"}},
	}

	assert.Equal(t, `Locks on existing tables:
  a,b/2.sql:3: SHARE on public.jobs
Passed: naming, applies
Not checked: immutable, rollback (no release)

a,b/2.sql:3: table-scan: 100% of it
    ::error::waits
    fix: n < 1

1 finding.
`, written(report.WriteText))

	assert.Equal(t, `::error file=a%2Cb/2.sql,line=3,title=pawl table-scan::100%25 of it%0A::error::waits%0AFix: n < 1
::notice title=pawl::Not checked: immutable, rollback (no release)
1 finding.
`, written(report.WriteGitHub))

	assert.JSONEq(t, `{
		"findings": [
			{"rule": "table-scan", "file": "a,b/2.sql", "line": 3, "message": "100% of it\n::error::waits", "fix": "n < 1"}
		],
		"passed": ["naming", "applies"],
		"not_checked": [{"rule": "immutable", "reason": "no release"}, {"rule": "rollback", "reason": "no release"}],
		"locks": [{"file": "a,b/2.sql", "line": 3, "table": "public.jobs", "mode": "SHARE"}]
	}`, written(report.WriteJSON))
	assert.JSONEq(t, `{"findings": [], "passed": [], "not_checked": [], "locks": []}`,
		written(new(verify.Report).WriteJSON))
}

func TestALongReportShowsTheNewestFindings(t *testing.T) {
	t.Parallel()
	directory := files{"1_a.sql": jobsTable}
	for version := 2; version <= 24; version++ {
		directory[fmt.Sprintf("%d_a.sql", version)] = "CREATE INDEX ON jobs (title);"
	}
	report := run(t, configFor(t, "stepwise", directory))
	var short, all strings.Builder
	require.NoError(t, report.WriteText(&short))
	require.NoError(t, report.WriteAll(&all))
	assert.Equal(t, 23, strings.Count(all.String(), "table-scan:"))
	assert.Equal(t, 20, strings.Count(short.String(), "table-scan:"))
	assert.NotContains(t, short.String(), "\n4_a.sql")
	assert.Contains(t, short.String(), "\n24_a.sql")
	assert.Contains(t, short.String(), "23 findings.\nThe newest 20 are shown, and 3 older are not: 3 table-scan.")
}
