package verify_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDownsAreReportedOnlyIfTheFilesRun(t *testing.T) {
	t.Parallel()
	const (
		first   = "-- migrate:up\nCREATE TABLE jobs ();\n-- migrate:down\nDROP TABLE job;\nALTER DATABASE nowhere SET work_mem = '9MB';"
		leftOut = "0001_step.sql:5 was left out"
	)
	report := run(t, configFor(t, "stepwise", numbered(first, "SELECT 1;")))
	assert.Equal(t, []string{"reversible 0001_step.sql:4"}, found(report))
	assert.Contains(t, fmt.Sprint(report.NotChecked), leftOut)

	report = run(t, configFor(t, "stepwise", numbered(first, "SELECT 1 / 0;")))
	assert.Equal(t, []string{"applies 0002_step.sql:1"}, found(report))
	assert.Contains(t, notChecked(report), "reversible")
	assert.NotContains(t, fmt.Sprint(report.NotChecked), leftOut)
}
