package sqlite

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/internal/sqlwork"
	"github.com/pawlmigrate/pawl/sqltext"
)

var workFlavor = sqlwork.Flavor{
	Flavor:       &flavor,
	Millis:       "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
	Join:         "%s || %s",
	ComparesRows: true,
	Tokens:       func(text string) iter.Seq[sqltext.Token] { return sqltext.Statement{SQL: text}.Tokens(dialect) },
	ReadDDL:      readMarkedDDL,
	SessionWords: []string{"last_insert_rowid", "changes", "total_changes"},
	ChangesSession: func(statement sqltext.Statement) bool {
		p := parsePragma(statement)
		return p.setsConnection() || p.sets("foreign_keys") || parseDefinition(statement).schema == "temp" ||
			statement.StartsWith(dialect, "attach")
	},
}

func readMarkedDDL(statement sqltext.Statement) (sqlwork.DDL, error) {
	words, d := sqlparse.Cursor(slices.Collect(statement.Tokens(dialect))), parseDefinition(statement)
	switch {
	case d.kind == "index" && d.verb == "drop":
		return sqlwork.DDL{Index: d.name}, nil
	case d.kind == "index" && words.SkipPast("on"):
		return sqlwork.DDL{Index: d.name, Table: words.QualifiedName()}, nil
	case words.Accept("reindex") && len(words) > 0:
		_, name, _ := cutName(words)
		return sqlwork.DDL{Index: name}, nil
	case words.Accept("alter", "table"):
		table := words.QualifiedName()
		if words.At("add", "constraint") || words.At("add", "check") || words.At("alter") && words.Has("set") {
			return sqlwork.DDL{Table: table}, nil
		}
	}
	return sqlwork.DDL{}, statement.RefuseMark("SQLite can do that only for an UPDATE, a DELETE, an INSERT … SELECT, " +
		"CREATE INDEX, DROP INDEX, REINDEX of one table or index, a new constraint and SET NOT NULL")
}

func (c *conn) site(ledger driver.Ledger) sqlwork.Site {
	return sqlwork.Site{
		Flavor: &workFlavor, DB: workDatabase{c}, Schema: schema, Ledger: ledger, MayHaveWork: &c.mayHaveWork, Busy: "0",
	}
}

// workTableExists returns an SQL condition that holds if the table of jobs exists.
func workTableExists(ledger driver.Ledger) string {
	return "EXISTS (SELECT 1 FROM main.sqlite_master WHERE name = " +
		dialect.QuoteText(ledger.WorkTable()) + " COLLATE NOCASE)"
}

// stepRunner returns a function that runs a step of units[0], and records the step's background work.
func (c *conn) stepRunner(ctx context.Context, units []driver.Unit, attempt driver.Attempt) func(driver.Step) error {
	site, index := c.site(c.ledger), -1
	return func(step driver.Step) (err error) {
		own := sqlledger.Own(step.Name)
		if index++; step.Name != "" && !c.file.open {
			if err := site.Admit(ctx, index, sqlwork.FileAt(units, index)); err != nil {
				return refusal(ctx, own, err)
			}
		}
		if step.Mends {
			return refusal(ctx, own, site.Mend(ctx, step))
		} else if step.Batches != nil {
			if step, err = site.TakeFunc(ctx, step); err != nil {
				return refusal(ctx, own, err)
			}
		}
		if err := c.runStep(ctx, step, attempt.LockWait); err != nil {
			return err
		}
		return refusal(ctx, own, site.DropAbandoned(ctx, step))
	}
}

// takeMarked returns what is to run in the place of a statement.
func (c *conn) takeMarked(
	ctx context.Context, step driver.Step, statement sqltext.Statement,
) (sqltext.Statement, error) {
	if statement.Mark == 0 || step.InPlace || step.Resumes != nil {
		return statement, nil
	}
	recorder, err := c.site(c.ledger).NewRecorder(ctx, step)
	if err != nil {
		return statement, err
	}
	if statement, err = recorder.Take(ctx, statement); err != nil {
		return statement, err
	}
	return statement, recorder.MakeRoom(ctx)
}

// workDatabase is a connection as a [sqlwork.Database].
type workDatabase struct{ *conn }

func (d workDatabase) Write(ctx context.Context, statement string) (changed int64, err error) {
	err = sqlledger.Poll(ctx, sqlledger.Forever, func() error {
		result, err := d.sql.ExecContext(context.WithoutCancel(ctx), statement)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return wrapIfBusy(err)
	})
	return changed, err
}

func (d workDatabase) Catalog(ctx context.Context) (*sqlwork.Catalog, error) {
	rows, err := d.rows(ctx, `SELECT iif(rootpage = 0, 'code', 'table'), name, sql FROM main.sqlite_master
	WHERE type IN ('table', 'view') -- A virtual table has no pages either, and may read other tables.
UNION ALL SELECT 'code', column1, '' FROM (VALUES ('sqlite_master'), ('sqlite_schema'))
UNION ALL SELECT 'trigger', tbl_name, sql FROM main.sqlite_master WHERE type = 'trigger'
UNION ALL SELECT 'part', name, tbl_name FROM main.sqlite_master WHERE type IN ('index', 'trigger')
UNION ALL SELECT iif(on_delete || on_update GLOB '*CASCADE*' OR on_delete || on_update GLOB '*SET *', 'cascade', 'key'),
		k."table", m.name
	FROM main.sqlite_master AS m, pragma_foreign_key_list(m.name, 'main') AS k WHERE m.type = 'table'`)
	if err != nil {
		return nil, err
	}
	catalog := sqlwork.NewCatalog(rows)
	catalog.CheckedAtEnd, err = d.rows(ctx, `SELECT k."table", m.name, on_delete
	FROM main.sqlite_master AS m, pragma_foreign_key_list(m.name, 'main') AS k, pragma_foreign_keys AS enforced
	WHERE m.type = 'table' AND enforced.foreign_keys`)
	if err != nil {
		return nil, err
	}
	catalog.OnUpdate, err = d.rows(ctx, `SELECT k."table", m.name, k."from",
		coalesce(k."to", (SELECT name FROM pragma_table_info(k."table", 'main') WHERE pk = k.seq + 1))
	FROM main.sqlite_master AS m, pragma_foreign_key_list(m.name, 'main') AS k
	WHERE m.type = 'table' AND on_update NOT IN ('NO ACTION', 'RESTRICT')`)
	if err != nil {
		return nil, err
	}
	catalog.OnDelete, err = d.rows(ctx, `SELECT k."table", m.name, k."from", on_delete
	FROM main.sqlite_master AS m, pragma_foreign_key_list(m.name, 'main') AS k
	WHERE m.type = 'table' AND on_delete NOT IN ('NO ACTION', 'RESTRICT')`)
	return catalog, err
}

// exactLiteral spells out the bytes of any text but plain ASCII, since quote() stops at a NUL.
// The plus sign takes away the affinity that CAST gives.
const exactLiteral = `iif(typeof($column) = 'text' AND ($column GLOB '*[^ -~]*' OR instr($column, char(0))),
	'+CAST(' || quote(CAST($column AS BLOB)) || ' AS TEXT)', quote($column))`

// Key implements [sqlwork.Database]. It never returns a rowid that the table does not declare as a
// column, since VACUUM renumbers those.
func (d workDatabase) Key(ctx context.Context, table []sqltext.Token) ([]sqlwork.Column, error) {
	source, name := sqlparse.JoinName(table), dialect.QuoteText(table[len(table)-1].Value())
	answers, err := d.Query(ctx, "SELECT 1 FROM "+source+" LIMIT 0", fmt.Sprintf(`
SELECT '', name, hidden, type = 'INTEGER' COLLATE NOCASE, pk AS place FROM pragma_table_xinfo(%s) WHERE pk
UNION ALL SELECT i.name, c.name, c.hidden, 0, k.seqno
	FROM pragma_index_list(%[1]s) AS i, pragma_index_info(i.name) AS k, pragma_table_xinfo(%[1]s) AS c
	WHERE i."unique" AND NOT i.partial AND c.cid = k.cid AND NOT EXISTS (SELECT 1 FROM pragma_index_info(i.name)
		WHERE cid NOT IN (SELECT cid FROM pragma_table_xinfo(%[1]s) WHERE "notnull"))
ORDER BY 1, place`, name))
	if err != nil {
		return nil, err
	}
	var key []sqlwork.Column
	for _, row := range answers[1] {
		if row[0] != answers[1][0][0] {
			break
		}
		column := sqlwork.Column{Name: row[1], Literal: exactLiteral, Moves: row[2] != "0"}
		if row[3] == "1" {
			column.Aliases = []string{"rowid", "oid", "_rowid_"}
		}
		key = append(key, column)
	}
	return key, nil
}

func (d workDatabase) Estimate(ctx context.Context, table string) (int64, error) {
	count, err := d.value(ctx, "SELECT count(*) FROM "+table)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(count, 10, 64)
}
