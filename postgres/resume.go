package postgres

import (
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// resume prepares the session for a file that an earlier run left unfinished. A
// SET takes only constants, so it can be repeated. If the session then differs
// from the one that the earlier run noted, something else is missing.
//
// summarySQL gives the session's summary. It is nil in a script, which takes no summaries.
func (w *unitWriter) resume(file string, from *driver.Resumption, summarySQL func() string) error {
	summary, beyondSet := from.Session, false
	hasSet := false
	for i, statement := range from.Done {
		var err error
		w.file.beyondSet = false
		if (statement.Kind == sqltext.Setting || setsConstant(statement)) && !statement.StartsWith(dialect, "set local") {
			hasSet, err = true, w.writeStatement(statement, false)
		} else {
			_, err = w.study(statement)
		}
		if err != nil {
			return err
		}
		// The summary says nothing of a statement that ran after it was taken, and a SET may have been rolled back.
		if w.file.beyondSet && i >= len(from.Done)-from.Unnoted || hasSet && statement.StartsWith(dialect, "rollback") {
			summary, w.file.beyondSet = unknownSummary, true
		}
		beyondSet = beyondSet || w.file.beyondSet
	}
	w.file.beyondSet = beyondSet

	const lost = "the part of this file that has run may have left a setting, " +
		"a temporary object, a prepared statement or a lock in its session, which has ended"
	switch {
	case from.Accepted || len(from.Rest) == 0 || summary == emptySummary:
		w.file.computesNames = false
	case summary != "" && summary != unknownSummary && summarySQL != nil:
		w.out.own(file, raiseIf(summarySQL()+" <> "+quoteText(summary), lost, sessionLost))
	case w.file.beyondSet:
		return &driver.StatementError{Statement: sqltext.Statement{File: file}, Message: lost, Err: driver.ErrSessionLost}
	}

	if from.Trace == "" {
		return nil
	}
	// The statement that left an invalid index may have been edited or removed since.
	work, err := parseTrace(from.Trace)
	if err == nil && work.Action != dropIndex {
		w.out.own(file, work.dropInvalid())
	}
	return err
}
