package background

import (
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// These are PL/pgSQL blocks, so that a run and a script can both use them. See [block].
var (
	//go:embed sql/record.sql
	recordSQL string

	//go:embed sql/rows.sql
	rowsSQL string

	//go:embed sql/probe.sql
	probeSQL string

	//go:embed sql/steps.sql
	stepsSQL string

	//go:embed sql/remove.sql
	removeSQL string

	//go:embed sql/batches.sql
	batchesSQL string
)

// block returns a DO statement for one of the files. That finds its arguments in the variable "given",
// and writes PAWL_WORK for the work table. A line that only calls for another file is replaced by it.
func (t Table) block(body string, arguments any) string {
	body = strings.NewReplacer("INCLUDE rows.sql;\n", rowsSQL, "INCLUDE probe.sql;\n", probeSQL).Replace(body)
	body = strings.NewReplacer("PAWL_WORK_NAME", quoteText(t.name), "PAWL_WORK", t.name).Replace(body)
	return "DO " + sqltext.DollarQuote("\nDECLARE given jsonb := "+quoteText(toJSON(arguments))+";\nBEGIN\n"+body+"END ")
}

// toJSON is for this package's own types, which hold nothing that JSON lacks.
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

// lastName returns the last part of a qualified name.
func lastName(qualified string) (name string) {
	for token := range dialect.Tokens(qualified) {
		name = token.Name()
	}
	return name
}
