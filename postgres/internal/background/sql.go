package background

import (
	"embed"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// files are PL/pgSQL blocks, so that a run and a script can both use them.
//
//go:embed sql
var files embed.FS

// block returns a DO statement for one of the files. The file finds its arguments in the variable "given",
// and writes PAWL_WORK and PAWL_LIST for pawl's tables. An INCLUDE line is replaced by the file that it names, if
// that is one of the parts. Otherwise the line is left out, so that a script has only what its statement needs.
func (t Table) block(file string, arguments any, parts ...string) string {
	names := strings.NewReplacer("PAWL_WORK_NAME", quoteText(t.name), "PAWL_WORK", t.name,
		"PAWL_LIST_NAME", quoteText(t.list), "PAWL_LIST", t.list)
	return "DO " + sqltext.DollarQuote("\nDECLARE given jsonb := "+quoteText(toJSON(arguments))+";\nBEGIN\n"+
		names.Replace(expand(file, "", parts))+"END ")
}

func expand(file, indent string, parts []string) string {
	text, _ := files.ReadFile("sql/" + file) // It is part of the package.
	var body strings.Builder
	for line := range strings.Lines(string(text)) {
		switch before, part, includes := strings.Cut(strings.TrimRight(line, "\r\n"), "INCLUDE "); {
		case !includes:
			body.WriteString(indent + line)
		case slices.Contains(parts, part):
			body.WriteString(expand(part, indent+before, parts))
		}
	}
	return body.String()
}

// parts are the files that a statement of this kind needs.
func (m marked) parts() []string {
	switch m.Kind {
	case changeRows, callFunc:
		return []string{"rows.sql", "reach.sql", "writes.sql", "onlooker.sql"}
	case createIndex:
		return []string{"probe.sql", "index.sql"}
	case addKey:
		if m.Other != "" {
			return []string{"notnull.sql"}
		}
		return []string{"probe.sql", "index.sql", "notnull.sql"}
	case addCheck, addForeign:
		return []string{"probe.sql", "constraint.sql"}
	case setNotNull:
		return []string{"probe.sql", "notnull.sql"}
	}
	return nil
}

// toJSON ignores errors, since it is only for this package's own types, which can always be encoded.
func toJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(text.String())
}

func quoteText(text string) string { return dialect.QuoteText(text) }

func number(n int64) string { return strconv.FormatInt(n, 10) }

// millis never gives zero, which as a timeout would mean none.
func millis(d time.Duration) string { return number(min(max(d.Milliseconds(), 1), 1<<31-1)) }

// integer takes NULL as 0.
func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// family is a query for the OIDs in an array and those of all their partitions and
// children. Unlike pg_partition_tree, it locks none of them.
func family(oids string) string {
	return `WITH RECURSIVE family (member) AS (SELECT unnest((` + oids + `)::oid[])
    UNION SELECT inhrelid FROM pg_catalog.pg_inherits, family WHERE inhparent = member) SELECT member FROM family`
}

func doBlock(body string) string { return "DO " + sqltext.DollarQuote(" BEGIN "+body+" END ") }

// LimitWaitsSQL sets lock_timeout for the rest of the transaction, on Citus's workers too.
// Citus passes on SET LOCAL only while citus.propagate_set_commands says so. That setting
// is put back afterwards, so that a file's own SET LOCAL behaves as it would in psql.
func LimitWaitsSQL(timeout string) string {
	return doBlock(`DECLARE was text := current_setting('citus.propagate_set_commands', true); BEGIN
  PERFORM set_config('citus.propagate_set_commands', 'local', true) WHERE was <> '';
  SET LOCAL lock_timeout = ` + timeout + `;
  PERFORM set_config('citus.propagate_set_commands', was, true) WHERE was <> '';
END;`)
}

// OutwaitVacuumSQL takes the weakest lock that autovacuum gives way to, on the tables with these OIDs.
// Autovacuum gives way only after deadlock_timeout, which is far longer than the budget allows for a
// lock that blocks reads or writes. This lock blocks neither.
func OutwaitVacuumSQL(oids []string) string {
	return doBlock(`PERFORM set_config('lock_timeout',
    (extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000 + 1000)::int8::text, true);
  EXECUTE coalesce((SELECT 'LOCK TABLE ' || string_agg(oid::regclass::text, ', ') || ' IN SHARE UPDATE EXCLUSIVE MODE'
    FROM pg_catalog.pg_class WHERE oid = ANY (` + quoteText("{"+strings.Join(oids, ",")+"}") + `)
      AND relkind IN ('r', 'p') AND has_table_privilege(oid, 'UPDATE')), '');`)
}

// lastName returns the last part of a qualified name.
func lastName(qualified string) (name string) {
	for token := range dialect.Tokens(qualified) {
		name = token.Name()
	}
	return name
}
