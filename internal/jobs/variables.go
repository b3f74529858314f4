package jobs

import (
	"encoding/json"

	"github.com/pawlmigrate/pawl/sqltext"
)

// variables is what a job's record keeps of its statement's variables. A worker may be given other values,
// or none, and must still keep these out of its errors. As JSON it is a stored format.
type variables struct {
	Written string       `json:"written"`
	Values  sqltext.Vars `json:"values"`
}

// Variables returns the text to store beside a statement's SQL, or "" if that holds no variable's value.
func Variables(s sqltext.Statement) string {
	used := variables{Written: s.Unbound().SQL, Values: s.Vars()}
	if len(used.Values) == 0 {
		return ""
	}
	text, _ := json.Marshal(used) // They are only strings.
	return string(text)
}

// WithVariables gives a statement that has been read from a record the variables that were stored with it.
func WithVariables(s sqltext.Statement, stored string, dialect sqltext.Dialect) sqltext.Statement {
	var used variables
	if json.Unmarshal([]byte(stored), &used) != nil {
		return s
	}
	written := s
	written.SQL = used.Written
	if bound, err := dialect.Bind(written, used.Values); err == nil && bound.SQL == s.SQL {
		return bound.WithPastedValues() // The record does not say whether a template made its text.
	}
	return s.Concealing(used.Values)
}
