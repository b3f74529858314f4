package verify_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARequiredColumnIsSaidToFailOnlyIfNothingCanFillIt(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(jobsTable,
		"ALTER TABLE jobs ADD a int NOT NULL DEFAULT 1; ALTER TABLE jobs ALTER a DROP DEFAULT;",
		"-- pawl:allow table-scan it is small\nALTER TABLE jobs ADD b int NOT NULL;",
	)))
	require.Len(t, report.Findings, 2)
	assert.NotContains(t, report.Findings[0].Message, "if the table has rows")
	assert.Contains(t, report.Findings[1].Message, "if the table has rows")
}

func TestWhatARemadeObjectLacksIsBlamedOnItsNewDefinition(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		"CREATE TYPE mood AS ENUM ('low', 'high'); CREATE VIEW pair AS SELECT 1 AS a, 2 AS b;",
		"ALTER TYPE mood RENAME TO old;\nCREATE TYPE mood AS ENUM ('low');\nDROP TYPE old;\n"+
			"DROP VIEW pair;\nCREATE VIEW pair AS SELECT 1 AS a;",
		"CREATE TYPE next AS ENUM ('flat');\nDROP TYPE mood;\nALTER TYPE next RENAME TO mood;",
	)))
	assert.Equal(t, []string{"compatible 0002_step.sql:2", "compatible 0002_step.sql:5", "compatible 0003_step.sql:1"},
		found(report))
}

func TestAColumnThatIsAddedAgainGetsTheFixOfANewOne(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(jobsTable,
		"-- pawl:min-build 1\nALTER TABLE jobs DROP title, ADD title uuid DEFAULT gen_random_uuid();",
	)))
	require.Len(t, report.Findings, 1)
	assert.Contains(t, report.Findings[0].SQL, "UPDATE jobs SET title = gen_random_uuid()")
}

func TestAFaultInTheFilesHasItsOwnAdviceAsTheFix(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy, fix string
		files       files
	}{
		{"sqlqueue", "restore that file, or renumber this one", files{"0002_a.sql": jobsTable}},
		{"stepwise", "add the missing )", files{"1_a.sql": "CREATE TABLE jobs (id int;"}},
		{"stepwise", "add its StatementEnd", files{"1_a.sql": "-- +goose Up\n-- +goose StatementBegin\nSELECT 1;"}},
		{"mapbroker", "name it", files{"schema.sql": "CREATE INDEX ON jobs (title);"}},
	} {
		findings := run(t, configFor(t, c.policy, c.files)).Findings
		require.Len(t, findings, 1)
		assert.Equal(t, c.fix, findings[0].Fix)
		assert.NotContains(t, findings[0].Message, c.fix)
	}
}
