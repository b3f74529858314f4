package scratch

import (
	_ "embed" // for the probe's SQL
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

//go:embed probe.sql
var probeSQL string

// observationCode is the SQLSTATE of the notice in which a probe answers. A
// notice needs no round trip, and passes through the driver untouched.
const observationCode = "PV001"

// ownSchema holds the probe and the role check. They cannot be temporary, nor keep
// their state in settings, since the driver ends the session after each file.
const ownSchema = "pawl_verify"

const createOwnSchema = "CREATE SCHEMA " + ownSchema + "; GRANT USAGE ON SCHEMA " + ownSchema + " TO PUBLIC;"

var installSQL = sync.OnceValue(func() string {
	q := pgcatalog.NewQueries("relations", "functions", "types")
	return strings.NewReplacer(
		"$SETTINGS", "SET "+strings.Join(pgcatalog.Settings(), " SET "), "$CODE", observationCode,
		"$RELATIONS", pgcatalog.AsText(q.Relations), "$ATTACHMENTS", pgcatalog.AsText(q.Attachments),
		"$FUNCTIONS", pgcatalog.AsText(q.Functions), "$TYPES", pgcatalog.AsText(q.Types),
		"$REST", pgcatalog.AsText(q.Rest),
	).Replace(probeSQL)
})

// probe is one row for the table in probe.sql, which explains the flags.
type probe struct {
	// after is the statement that ran just before the probe, or nil.
	after *rehearsal.Statement

	// earlier are the other statements that ran since the last probe. They needed no probe
	// of their own.
	earlier []*rehearsal.Statement

	// bare is set if that statement ran outside a transaction.
	bare bool

	// trial is set if the probe ends a trial.
	trial *trial

	// known has the whole schema by root, if the probe need not describe it.
	known map[uint32][]*schema.Object

	names, ahead                           []string
	locks, sweep, grants, renames          bool
	replaces, everything, closing, restart bool
	unstamped, recount, sparing            bool
}

func probeAfter(statement *rehearsal.Statement, words sqlwords.Words) probe {
	p := probe{after: statement}
	if words.StartsWith("insert", "update", "delete", "merge") {
		return p
	}
	p.names = namesIn(words)
	runsCode := words.RunsCode()
	unreadable := runsCode && (!words.StartsWith("do") || words.Has("perform", "call"))
	p.grants = words.HasPhrase("in", "schema") && words.Has("grant", "revoke") || words.HasPhrase("owned", "by") ||
		unreadable || runsCode && words.Has("grant", "revoke")
	p.sweep = runsCode || p.grants
	p.locks = p.sweep || words.Has("cascade") && words.Has("drop", "truncate", "attribute") ||
		words.HasPhrase("all", "in")

	moves := words.Has("rename") || words.HasPhrase("set", "schema")
	// A column's description includes what it gets from its domain.
	p.renames = moves || unreadable || words.HasPhrase("alter", "domain")
	p.unstamped = words.HasPhrase("comment", "on") || words.Has("statistics")
	// The probe does not follow what refers to these.
	p.everything = moves && words.StartsWith("alter") &&
		words[1:].StartsWith("extension", "collation", "operator", "text", "role", "user", "group", "server")
	// A rollback to a savepoint undoes changes that have already been observed, and releases
	// their locks.
	p.everything = p.everything || words.StartsWith("rollback")
	return p
}

// firstProbe returns the probe that begins a watch. If the statements to come are known, and each
// should change only what it names, the probe puts off describing the other tables.
func firstProbe(foreseen []sqltext.Statement) probe {
	whole := probe{closing: true, restart: true, everything: true}
	first := whole
	for _, statement := range foreseen {
		words := sqlwords.Of(statement)
		p := probeAfter(nil, words)
		isBroad := statement.Kind == sqltext.NonTransactional && !words.Has("concurrently")
		if p.locks || p.renames || p.unstamped || p.everything || isBroad {
			return whole
		}
		first.names, first.sparing = append(first.names, p.names...), true
	}
	return first
}

// include extends the probe to cover another probe's statement too.
func (p *probe) include(other probe) {
	p.names, p.unstamped = append(p.names, other.names...), p.unstamped || other.unstamped
	p.sweep, p.grants = p.sweep || other.sweep, p.grants || other.grants
	p.renames, p.everything = p.renames || other.renames, p.everything || other.everything
}

// freesName reports whether a statement may free an object's name for another object to take.
func freesName(words sqlwords.Words) bool {
	return words.RunsCode() || words.StartsWith("drop") || words.Has("rename") || words.HasPhrase("set", "schema")
}

// freesTableName is like [freesName], for the name of a table, a view or a sequence.
func freesTableName(words sqlwords.Words) bool {
	dropsPart := words.StartsWith("drop") && words[1:].StartsWith("index", "trigger", "policy")
	return freesName(words) && !dropsPart
}

// namesIn returns the words that could name an object.
func namesIn(words sqlwords.Words) []string {
	names := slices.DeleteFunc(slices.Clone(words), func(word string) bool {
		const longestName = 63
		return len(word) == 0 || len(word) > longestName || strings.ContainsAny(word[:1], "0123456789(),.;'=")
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func (p probe) statement(serial int) sqltext.Statement {
	return own(fmt.Sprintf(
		"INSERT INTO pawl_verify.probes VALUES (%d, %s, %s, %t, %t, %t, %t, %t, %t, %t, %t, %t, %t, %t, %t)",
		serial, arrayOf(p.names), arrayOf(p.ahead), p.locks, p.sweep, p.grants, p.renames, p.unstamped, p.replaces,
		p.everything, p.recount, p.closing, p.restart, p.known != nil, p.sparing))
}

func arrayOf(names []string) string {
	var items []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		items = append(items, `"`+arrayEscapes.Replace(name)+`"`)
	}
	return sqltext.Postgres.QuoteText("{" + strings.Join(items, ",") + "}")
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// own wraps SQL that verify itself adds to a run.
func own(sql string) sqltext.Statement {
	return sqltext.Statement{File: "observing the scratch database", SQL: sql}
}
