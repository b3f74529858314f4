package mapbroker

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// note is what the last run left in the version row, as key=value pairs. It has
// more keys, which only the server reads: see pawl_run_note.
type note struct {
	// by is the fingerprint of the template whose functions that run installed,
	// and build is that build's version.
	by    string
	build int64

	// exact is set if that run restored every function exactly, even one that a later
	// build had given more parameters.
	exact bool

	// functions are the digests of those functions as the run left them.
	functions functionDigests
}

func parseNote(text string) note {
	var n note
	for field := range strings.FieldsSeq(text) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "by":
			n.by = value
		case "build":
			n.build = int64(number(value))
		case "exact":
			n.exact = value == "t"
		case "functions":
			n.functions.portable = value
		case "parsed":
			n.functions.parsed = value
		case "catalog":
			n.functions.catalog = value
		}
	}
	return n
}

// functionDigests tell whether anybody has replaced the template's functions. They are computed
// from the catalog's own columns. The server's printed form of a function would not do: it depends
// on the session's settings, and printing an SQL-standard body locks the tables that it uses.
type functionDigests struct {
	// portable leaves out what holds OIDs, so it survives a dump and restore.
	portable string

	// parsed covers the rest: the parse trees of the defaults and of SQL-standard bodies.
	// It is comparable only within one catalog, which the field catalog identifies. A
	// restore or a new major version replaces the catalog.
	parsed, catalog string
}

func (d functionDigests) match(other functionDigests) bool {
	return d.portable == other.portable && (d.catalog != other.catalog || d.parsed == other.parsed)
}

// functionDigestsSQL is an aggregate over installedFunctions that gives the digests
// as the note spells them.
func (p *policy) functionDigestsSQL() string {
	over := func(column string) string {
		return digestSQL(fmt.Sprintf(
			`coalesce(string_agg(%[1]s, E'\n' ORDER BY w.n, p.portable COLLATE "C", %[1]s COLLATE "C"), '')`, column))
	}
	return fmt.Sprintf(`concat('functions=', %s,
    ' parsed=', %s,
    ' catalog=', current_setting('server_version_num')::integer / 10000, '/', (SELECT oid FROM %s))`,
		over("p.portable"), over("p.parsed"), p.firstVersionTable())
}

// installedFunctions is a FROM list with a row for each function that has one of the template's names.
// OFFSET makes the planner keep looking each one up by name. A float is printed as a numeric, which no
// setting affects. A parse tree is printed without its positions in the source text.
func (t *template) installedFunctions() string {
	names := make([]name, len(t.functions))
	for i, f := range t.functions {
		names[i] = f.name
	}
	return wanted(names) + `,
  LATERAL (SELECT pronargs, prosrc,
      concat_ws(' ', ARRAY(SELECT (SELECT typname FROM pg_catalog.pg_type WHERE oid = type)
          FROM unnest(prorettype || coalesce(proallargtypes, proargtypes::oid[])) type),
        proretset, proargnames, proargmodes, pronargdefaults, prokind, provolatile, proparallel, ` +
		`proisstrict, prosecdef, proleakproof,
        procost::numeric, prorows::numeric, proconfig, prosrc) AS portable,
      regexp_replace(concat(proargdefaults, prosqlbody), ` +
		`' :(location|stmt_location|stmt_len) -?[0-9]+', '', 'g') AS parsed
    FROM pg_catalog.pg_proc WHERE proname = w.name AND pronamespace = w.namespace OFFSET 0) p`
}

// digest and digestSQL give the first 16 hex digits of a text's SHA-256.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func digestSQL(expression string) string {
	return "left(encode(sha256(convert_to(" + expression + ", 'UTF8')), 'hex'), 16)"
}
