package engine

import (
	"cmp"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// advise sets the policy's advice on a refused statement. It keeps a driver's advice
// about a pooler, since no edit of the file would help there.
func (u Unit) advise(refused *driver.StatementError) {
	if u.Advise == nil {
		u.Advise = adviseWithinTransaction
	}
	if !strings.Contains(refused.Advice, "pooler") {
		refused.Advice = cmp.Or(u.Advise(refused), refused.Advice)
	}
}

func adviseWithinTransaction(refused *driver.StatementError) string {
	const oneTransaction = "this policy runs all its files in one transaction, "
	switch refused.Code {
	case driver.CodeRefusesTransaction:
		return oneTransaction + "and this statement refuses one: run it outside the migrations, " +
			"or use a form that accepts one, such as a REINDEX of each partition"
	case driver.CodeEndsTransaction:
		return oneTransaction + "which a block or a procedure cannot end: " +
			"remove its COMMIT or ROLLBACK, or run it outside the migrations"
	}
	return ""
}
