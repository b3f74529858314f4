package sqlite

import (
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

type classifier struct{}

func (classifier) Classify(statement sqltext.Statement) driver.Class {
	switch {
	case statement.Kind == sqltext.NonTransactional:
		return driver.Class{Kind: sqltext.NonTransactional, Repeatable: !writesCopy(statement)}
	case statement.Kind == sqltext.Ordinary, usesSavepoint(statement):
		// Neighbouring statements commit together, since foreign keys do not hold half-way through a
		// table's rebuild.
		return driver.Class{Kind: sqltext.Ordinary, Joins: true}
	}
	return driver.Class{Kind: statement.Kind}
}

// writesCopy recognises VACUUM INTO, which fails if its file is already there.
func writesCopy(statement sqltext.Statement) bool {
	return statement.StartsWith(dialect, "vacuum") && firstWords(statement).Has("into")
}

// usesSavepoint recognises the transaction control that stays within a transaction.
func usesSavepoint(statement sqltext.Statement) bool {
	return statement.StartsWith(dialect, "savepoint", "release") ||
		statement.StartsWith(dialect, "rollback") && firstWords(statement).Has("to")
}
