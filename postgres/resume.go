package postgres

import (
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// resume prepares the session for a file that an earlier run left unfinished. A
// SET takes only constants, so it can be repeated. If the session then differs
// from the one that the earlier run noted, something else is missing.
//
// markSQL gives the session's mark. It is nil in a script, which takes no marks.
func (w *unitWriter) resume(file string, from *driver.Resumption, markSQL func() string) error {
	var suspect *sqltext.Statement
	// The earlier run's mark counts only if it was taken after every statement that may have left something.
	marked := from.Session != ""
	for i, statement := range from.Done {
		var err error
		switch brought := codeIn(statement.SQL); {
		case (classifier{}).Classify(statement).Kind != sqltext.Setting:
			if brought.keepsState && !startsWith(statement, "create function", "create procedure", "create or replace") {
				suspect = &from.Done[i]
				marked = marked && i < len(from.Done)-from.Unnoted
			}
			err = w.expect(statement.File, &brought)
		case !startsWith(statement, "set local"):
			err = w.writeStatement(statement, false)
		}
		if err != nil {
			return err
		}
	}

	const lost = "the part of this file that has run left a setting, a temporary object, a prepared statement or a lock in its session"
	switch {
	case from.Accepted || len(from.Rest) == 0 || marked && from.Session == emptyMark:
	case marked && markSQL != nil:
		w.out.own(file, block(fmt.Sprintf("IF %s <> %s THEN RAISE %s USING ERRCODE = '%s'; END IF;",
			markSQL(), quoteText(from.Session), quoteText(lost+", and that session has ended"), sessionLost)))
	case suspect != nil:
		return &driver.StatementError{Statement: *suspect, Err: driver.ErrSessionLost,
			Message: "this statement may have left something in its session, and that session has ended"}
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
