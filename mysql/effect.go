package mysql

import (
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// effect is what a statement does, as far as its first words show.
type effect uint8

const (
	// changesRows stays within a transaction.
	changesRows effect = iota

	// changesSession is a setting.
	changesSession

	// changesSchema commits what came before it, and then takes effect as a
	// whole. It runs no stored code.
	changesSchema

	// fillsTable is CREATE TABLE … SELECT, which commits and may run stored code.
	fillsTable

	// maintainsTable is OPTIMIZE TABLE and its like, which report a failure as a row.
	maintainsTable

	// runsPrepared is one statement, of a kind that cannot be seen.
	runsPrepared

	// runsMany can stop halfway, with some of its work committed.
	runsMany
)

var schemaWords = []string{"alter", "create", "drop", "rename", "truncate"}

func effectOf(statement sqltext.Statement) effect {
	head := firstWords(statement)
	switch {
	case isSetting(head):
		return changesSession
	case worksOnRows(head), isTemporary(head), isSavepoint(head), head.At("load"):
		return changesRows
	case head.At("execute"):
		return runsPrepared
	case head.AtAny("analyze", "optimize", "check") && isRepeatable(head):
		return maintainsTable
	case createsTable(head) && hasWord(statement.SQL, "select"):
		return fillsTable
	case head.AtAny(schemaWords...), head.AtAny("grant", "revoke", "lock", "unlock", "flush", "set"):
		return changesSchema
	}
	return runsMany
}

func createsTable(head sqlparse.Cursor) bool {
	return head.At("create", "table") || head.At("create", "or", "replace", "table")
}

// runsCode reports whether a statement can set off a trigger or a routine.
func (e effect) runsCode() bool { return e != changesSchema && e != maintainsTable }

// mayCommit reports whether a statement can end the open transaction.
func mayCommit(statement sqltext.Statement, e effect) bool {
	return e != changesRows && (e != changesSession || hasWord(statement.SQL, "autocommit"))
}

func locksTables(statement sqltext.Statement) bool {
	head := firstWords(statement)
	return head.Accept("lock") && head.AcceptAny("table", "tables")
}

func hasWord(text string, words ...string) bool {
	for token := range codeTokens(text) {
		if token.IsAny(words...) {
			return true
		}
	}
	return false
}

var (
	// pureWords may stand before a parenthesis in a setting that evaluates nothing.
	pureWords = strings.Fields(`concat concat_ws replace if ifnull coalesce nullif trim cast convert char
		and or not in`)

	// changingWords read something that changes with no SET, or set what the next statement uses up.
	changingWords = strings.Fields(`select global persist persist_only value nextval currval
		current_timestamp current_date current_time localtime localtimestamp utc_date utc_time utc_timestamp
		insert_id last_insert_id identity rand_seed1 rand_seed2 warning_count error_count`)
)

// evaluatesNothing reports whether a statement is a setting that reads only
// constants and variables. It writes no row, and gives the same result again.
func evaluatesNothing(statement sqltext.Statement) bool {
	if !isSetting(firstWords(statement)) {
		return false
	}
	var previous sqltext.Token
	for token := range codeTokens(statement.SQL) {
		calls := token.Is("(") && previous.IsName() && !previous.IsAny(pureWords...)
		changes := !previous.Is("@") && token.IsAny(changingWords...)
		if calls || changes || previous.Is("@@") && token.Is("timestamp") {
			return false
		}
		previous = token
	}
	return true
}
