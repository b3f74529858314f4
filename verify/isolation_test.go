package verify_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAFileIsRehearsedAtItsIsolationLevel(t *testing.T) {
	t.Parallel()
	const backfill = "BEGIN; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; CREATE TABLE copied (n int); COMMIT;"
	assert.Empty(t, run(t, configFor(t, "stepwise", numbered(jobsTable, backfill))).Findings)
}
