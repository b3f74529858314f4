package postgres

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
)

// Runs in different schemas do not take turns, so two may change a shared object at once, as with
// CREATE EXTENSION IF NOT EXISTS. The server refuses the slower one, which succeeds if it tries again.

var catalogIndex = regexp.MustCompile(`\bpg_\w+_index\b`)

// lostRaceToChange reports whether another transaction changed the same row of the catalog first.
func lostRaceToChange(report *driver.StatementError) bool {
	return report.Code == internalError && strings.HasPrefix(report.Message, "tuple concurrently ")
}

// lostRaceToCreate reports whether another transaction may have created the same object first.
func lostRaceToCreate(report *driver.StatementError) bool {
	if report.Code == uniqueViolation {
		return catalogIndex.MatchString(report.Message)
	}
	alreadyExists := slices.Contains([]string{duplicateSchema, duplicateTable, duplicateObject}, report.Code)
	return alreadyExists && sqlparse.Head(report.Statement, dialect, 5).Has("if")
}

// lostRaces counts, for each statement's location, the refusals that a run has answered by trying again.
type lostRaces map[string]int

// add reports whether a refusal is worth another try. The race for one object can be lost
// only once, and few statements create many, so a refusal that keeps coming has another cause.
func (l lostRaces) add(report *driver.StatementError) bool {
	const mostTries = 3
	if !lostRaceToCreate(report) {
		return false
	}
	l[report.Location()]++
	return l[report.Location()] <= mostTries
}
