package verify

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

// conceal hides in a finding's message what an error would hide. A message can quote a
// definition as the server has it, with a variable's value, and it ends up in the logs of CI.
func (d *Directory) conceal(message string) string {
	if d == nil {
		return message
	}
	// Every statement knows all of the values. With no text of its own, it hides only what is a secret anywhere.
	knowing := func(s sqltext.Statement) string {
		s.SQL = ""
		return s.Redact(message)
	}
	if i := slices.IndexFunc(d.Migrations, func(m Migration) bool { return len(m.Up.Statements) > 0 }); i >= 0 {
		return knowing(d.Migrations[i].Up.Statements[0])
	}
	if i := slices.IndexFunc(d.Others, func(s *sqltext.Script) bool { return len(s.Statements) > 0 }); i >= 0 {
		return knowing(d.Others[i].Statements[0])
	}
	return message
}
