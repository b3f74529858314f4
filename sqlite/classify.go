package sqlite

import (
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

type classifier struct{}

func (classifier) Classify(statement sqltext.Statement) driver.Class {
	switch {
	case statement.Kind == sqltext.NonTransactional:
		return driver.Class{Kind: sqltext.NonTransactional, Repeatable: !writesCopy(statement)}
	case statement.Kind == sqltext.Ordinary, usesSavepoint(statement):
		// Neighbours commit together, since foreign keys do not hold half-way through a table's rebuild.
		return driver.Class{Kind: sqltext.Ordinary, Joins: true}
	}
	return driver.Class{Kind: statement.Kind}
}

// writesCopy recognises VACUUM INTO, which fails if its file is already there.
func writesCopy(statement sqltext.Statement) bool {
	head := sqlledger.Head(dialect, statement, 3)
	return head[0].Is("vacuum") && (head[1].Is("into") || head[2].Is("into"))
}

// usesSavepoint recognises the transaction control that stays within a transaction.
func usesSavepoint(statement sqltext.Statement) bool {
	head := sqlledger.Head(dialect, statement, 4)
	return sqlledger.IsAny(head[0], "savepoint", "release") ||
		head[0].Is("rollback") && slices.ContainsFunc(head, func(word sqltext.Token) bool { return word.Is("to") })
}
