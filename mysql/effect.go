package mysql

import (
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// effect is what a statement does, as far as its first words show.
type effect uint8

const (
	// changesRows can be rolled back.
	changesRows effect = iota

	// changesSchema commits what came before it, and then takes effect as a whole.
	changesSchema

	// changesSession stores nothing.
	changesSession

	// runsPrepared is one statement, of a kind that cannot be seen.
	runsPrepared

	// runsMany can stop halfway, with some of its work committed.
	runsMany
)

// maySet reports whether a statement can leave system variables changed.
func (e effect) maySet() bool { return e != changesRows && e != changesSchema }

// words returns a statement's first tokens, seen through a /*! */ around them.
func words(statement sqltext.Statement) []sqltext.Token {
	const most = 12
	head := sqlledger.Head(dialect, statement, most)
	if head[0].Kind != sqltext.CodeComment {
		return head
	}
	return sqlledger.Head(dialect, sqltext.Statement{SQL: head[0].Value()}, most)
}

func effectOf(head []sqltext.Token) effect {
	switch first := head[0]; {
	case sqlledger.IsAny(first, "insert", "update", "delete", "replace", "select", "with", "do", "load"):
		return changesRows
	case sqlledger.IsAny(first, "set", "use", "prepare", "deallocate") && !head[1].Is("statement"):
		return changesSession
	case first.Is("execute"):
		return runsPrepared
	case sqlledger.IsAny(first, "alter", "create", "drop", "rename", "truncate", "grant", "revoke", "lock", "unlock", "flush", "set"):
		return changesSchema
	}
	// Among these are OPTIMIZE and its like, which report a timeout as a row.
	return runsMany
}
