package stepwise

import (
	"errors"

	"github.com/pawlmigrate/pawl/driver"
)

const settleByHand = "look at the database, then undo that work and run pawl repair --had-no-effect, " +
	"or finish it and run pawl repair --took-effect"

// adviser returns a function that gives the next step for a statement that the database has
// refused. The function keeps no reference to the file, which may be large.
func (r *fileRun) adviser(bare bool) func(*driver.StatementError) string {
	noted, inParts := r.record != nil, !r.section.atomic()
	const directive = "add -- pawl:no-transaction to the file, and keep it out of BEGIN … COMMIT"
	return func(refused *driver.StatementError) string {
		switch {
		case errors.Is(refused, driver.ErrSessionLost):
			return "make the rest of the file set up what it needs, then run pawl repair to say that it does"
		case refused.Partial && noted:
			return "some of this work may have been committed, so pawl will not run it again: " + settleByHand
		case refused.Code == driver.CodeEndsTransaction && !bare:
			return "a DO or CALL that commits must be outside any transaction: " + directive
		case refused.Code == driver.CodeRefusesTransaction && !bare:
			return "this statement must be outside any transaction: " + directive
		case refused.Code == driver.CodeUncommittedEnumValue:
			return "an enum value cannot be used until it is committed: " +
				"add it in a migration of its own, and use it in the next"
		case noted && inParts && refused.Advice == "":
			return "correct this statement or its cause, but leave the parts of the file that have committed " +
				"as they are: the next run goes on from this one"
		}
		return ""
	}
}
