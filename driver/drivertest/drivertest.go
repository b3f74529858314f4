// Package drivertest checks an implementation of [driver.Driver] against a real
// database, in one call:
//
//	func TestDriver(t *testing.T) {
//		drivertest.Run(t, func(t *testing.T) drivertest.Database {
//			address := newEmptyDatabase(t)
//			return drivertest.Database{
//				Open: func(t *testing.T, connections int) driver.Driver {
//					return mydriver.New(newPool(t, address, connections))
//				},
//				SQL: newPool(t, address, 4),
//			}
//		})
//	}
//
// The suite follows what the driver's [driver.Backend] declares and the
// capabilities that its connections have, and skips the checks of what it lacks.
package drivertest

import (
	"database/sql"
	"testing"

	"github.com/pawlmigrate/pawl/driver"
)

// Database is a new, empty database.
type Database struct {
	// Open returns the driver under test, on a pool of its own that holds at most the
	// given number of connections. It closes the pool when the test ends.
	Open func(t *testing.T, connections int) driver.Driver

	// SQL reaches the same database without the driver, to set it up and to see
	// what the driver did. It must allow two connections at once.
	SQL *sql.DB

	// RunScript runs a script in the database's own shell, and returns an error
	// if the script stopped. If it is nil, scripts are written but not run.
	RunScript func(t *testing.T, script string) error
}

// Run runs each check as a subtest, on a database of its own from newDatabase.
func Run(t *testing.T, newDatabase func(t *testing.T) Database) {
	for _, check := range []struct {
		name string
		run  func(*fixture)
	}{
		{"ReadsAnEmptyDatabaseWithoutWriting", readsAnEmptyDatabase},
		{"KeepsAHistory", keepsAHistory},
		{"UpdatesAndInsertsTogether", updatesAndInsertsTogether},
		{"Keeps64BitVersions", keeps64BitVersions},
		{"KeepsASingleRow", keepsASingleRow},
		{"RefusesAVersionTwice", refusesAVersionTwice},
		{"ReadsAndWidensNarrowTables", readsAndWidensNarrowTables},
		{"NeverTakesAForeignTableForAnEmptyOne", refusesAForeignTable},
		{"KeepsNamesAndValuesAsText", keepsText},

		{"LockKeepsOthersOut", lockKeepsOthersOut},
		{"LockReturnsTheStateAfterTheWait", lockReadsAfterTheWait},
		{"SharedLocksDoNotExcludeEachOther", sharedLocksCoexist},
		{"LockWaitEndsWithItsContext", lockWaitIsCancelled},
		{"CloseReleasesTheLock", closeReleasesTheLock},
		{"ConcurrentRunsApplyEachUnitOnce", concurrentRunsApplyOnce},

		{"CommitsUnitsInOrder", commitsUnitsInOrder},
		{"UndoesARefusedUnitAndKeepsTheLock", undoesARefusedUnit},
		{"UndoesSchemaChanges", undoesSchemaChanges},
		{"ReportsWhereAStatementFailed", reportsThePosition},
		{"SendsStatementsAsWritten", sendsStatementsAsWritten},
		{"StopsAtAFileThatCannotBeRead", stopsAtAnUnreadableFile},
		{"RunsBareUnits", runsBareUnits},
		{"RunsFuncsInTheTransaction", runsFuncs},

		{"SettingsEndWithTheirFile", settingsEndWithTheirFile},
		{"LeavesNothingOnAPoolOfOne", leavesNothingBehind},
		{"CancellationStopsTheStatement", cancellationStopsTheStatement},
		{"GivesUpOnAContendedTable", givesUpOnAContendedTable},

		{"ClassifiesStatements", classifiesStatements},
		{"AFileIsOneSession", aFileIsOneSession},
		{"ResumesWithTheSettingsOrRefuses", resumesWithSettingsOrRefuses},
		{"NeverResumesWithoutATemporaryTable", neverResumesWithoutATemporaryTable},
		{"NotesAUnitThatIsCutShort", notesAUnitThatIsCutShort},
		{"InspectsAnInterruptedStatement", inspectsAnInterruptedStatement},

		{"AnswersQueriesAndProbes", answersQueries},
		{"ListsTables", listsTables},
		{"NamesTheLockHolder", namesTheLockHolder},
		{"WritesAScriptThatRunsOnce", writesAScript},
		{"ChangesEachRowOnceInTheBackground", changesEachRowOnce},
		{"KeepsMigrationsBehindBackgroundWork", keepsMigrationsBehindWork},
	} {
		t.Run(check.name, func(t *testing.T) { check.run(newFixture(t, newDatabase(t))) })
	}
}
