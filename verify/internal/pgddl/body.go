package pgddl

import (
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// QuoteBody quotes a function's body as people usually do, between $$ and $$, if the body allows that.
func QuoteBody(body string) string {
	if strings.Contains(body+"$", "$$") {
		return sqltext.DollarQuote(body)
	}
	return "$$" + body + "$$"
}
