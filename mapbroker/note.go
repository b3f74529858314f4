package mapbroker

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// note is what the last run left in the version row. docs/formats.md has its keys.
type note map[string]string

func parseNote(text string) note {
	n := note{}
	for field := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(field, "=")
		n[key] = value
	}
	return n
}

// author opens the notes that this build writes.
func (p *policy) author() string { return fmt.Sprintf("by=%s build=%d", p.fingerprint, p.build()) }

// hasFunctions compares the digests that tell whether anybody has replaced the template's functions. The one
// called parsed holds OIDs, so it counts only within one catalog. A restore or a new major version replaces that.
func (n note) hasFunctions(now note) bool {
	return n["functions"] == now["functions"] && (n["catalog"] != now["catalog"] || n["parsed"] == now["parsed"])
}

// functionDigestsSQL is the end of a SELECT: an aggregate that gives the digests as the note spells them, and its
// FROM list, which has a row for each function with one of the template's names. The server's printed form of a
// function would not do: it depends on settings, and printing an SQL-standard body locks the tables that it uses.
//
// OFFSET makes the planner keep looking each function up by name. A float is printed as a
// numeric, which no setting affects. A parse tree is printed without its positions in the source text.
func (p *policy) functionDigestsSQL() string {
	over := func(column string) string {
		return digestSQL(fmt.Sprintf(`coalesce(string_agg(%[1]s, E'\n'
      ORDER BY w.n, portable COLLATE "C", %[1]s COLLATE "C"), '')`, column))
	}
	return fmt.Sprintf(`concat(
    'functions=', %s,
    ' parsed=', %s,
    ' catalog=', current_setting('server_version_num')::integer / 10000, '/', (SELECT oid FROM %s))
  FROM %s,
  LATERAL (SELECT pronargs, prosrc,
      concat_ws(' ', ARRAY(SELECT (SELECT typname FROM pg_catalog.pg_type WHERE oid = type)
          FROM unnest(prorettype || coalesce(proallargtypes, proargtypes::oid[])) type),
        proretset, proargnames, proargmodes, pronargdefaults, prokind, provolatile, proparallel,
        proisstrict, prosecdef, proleakproof, procost::numeric, prorows::numeric, proconfig, prosrc) AS portable,
      regexp_replace(concat(proargdefaults, prosqlbody),
        ' :(location|stmt_location|stmt_len) -?[0-9]+', '', 'g') AS parsed
    FROM pg_catalog.pg_proc WHERE proname = w.name AND pronamespace = w.namespace OFFSET 0) p`,
		over("portable"), over("parsed"), p.firstVersionTable(), wanted(p.functions))
}

// digest and digestSQL give the first 16 hex digits of a text's SHA-256.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func digestSQL(expression string) string {
	return "left(encode(sha256(convert_to(" + expression + ", 'UTF8')), 'hex'), 16)"
}
