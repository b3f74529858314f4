package rehearsal

import (
	_ "embed" // for the probe's SQL
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema/pgcatalog"
)

//go:embed probe.sql
var probeSQL string

// observationCode is the SQLSTATE of the notice in which a probe answers. A
// notice needs no round trip, and passes through the driver untouched.
const observationCode = "PV001"

// ownSchema holds the probe and the guard. They cannot be temporary, nor keep
// their state in settings, since the driver ends the session after each file.
const ownSchema = "pawl_verify"

const createOwnSchema = "CREATE SCHEMA " + ownSchema + "; GRANT USAGE ON SCHEMA " + ownSchema + " TO PUBLIC;"

var installSQL = sync.OnceValue(func() string {
	q := pgcatalog.NewQueries("relations", "functions", "types")
	return strings.NewReplacer(
		"$SETTINGS", "SET "+strings.Join(pgcatalog.Settings(), " SET "), "$CODE", observationCode,
		"$RELATIONS", q.Relations, "$ATTACHMENTS", q.Attachments, "$FUNCTIONS", q.Functions, "$TYPES", q.Types, "$REST", q.Rest,
	).Replace(probeSQL)
})

// probe is one call of the function in probe.sql, which explains the flags.
type probe struct {
	// after is nil if no statement came before it.
	after *Statement

	// earlier ran since the last probe too, and needed none of their own.
	earlier []*Statement

	// bare is set if that statement ran outside a transaction.
	bare bool

	names                                              []string
	sweep, grants, everything, carry, closing, restart bool
}

func probeAfter(statement *Statement, words Words) probe {
	p := probe{after: statement}
	if words.StartsWith("insert", "update", "delete", "merge") {
		return p
	}
	p.names = namesIn(words)
	runsCode := words.runsCode()
	p.grants = words.HasPhrase("in", "schema") && words.Has("grant", "revoke") || words.HasPhrase("owned", "by") ||
		runsCode && (!words.StartsWith("do") || words.Has("grant", "revoke", "perform", "call"))
	p.sweep = runsCode || p.grants

	// A type's name is part of the name of each function that takes it.
	p.everything = (words.HasPhrase("alter", "type") || words.HasPhrase("alter", "domain")) &&
		(words.HasPhrase("rename", "to") || words.HasPhrase("set", "schema"))
	return p
}

// namesIn returns the words that could name an object.
func namesIn(words Words) []string {
	names := slices.DeleteFunc(slices.Clone(words), func(word string) bool {
		const longestName = 63
		return len(word) == 0 || len(word) > longestName || strings.ContainsAny(word[:1], "0123456789(),.;'=")
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func (p probe) statement(mark int) sqltext.Statement {
	names := make([]string, len(p.names))
	for i, name := range p.names {
		names[i] = sqltext.Postgres.QuoteText(name)
	}
	return sqltext.Statement{
		File: "observing the scratch database",
		SQL: fmt.Sprintf("SELECT pawl_verify.observe(%d, ARRAY[%s]::pg_catalog.name[], %t, %t, %t, %t, %t, %t)",
			mark, strings.Join(names, ","), p.sweep, p.grants, p.everything, p.carry, p.closing, p.restart),
	}
}
