package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/internal/sqlwork"
	"github.com/pawlmigrate/pawl/sqltext"
)

var workFlavor = sqlwork.Flavor{
	Flavor:       &flavor,
	Millis:       "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
	Join:         "CONCAT(%s, %s)",
	Tokens:       codeTokens,
	ReadDDL:      readMarkedDDL,
	SessionWords: []string{"last_insert_id", "row_count", "found_rows", "rownum"},
	ChangesSession: func(statement sqltext.Statement) bool {
		head := firstWords(statement)
		setsVariable := head.At("set", "@") && !hasWord(statement.SQL, "@@", ",")
		return head.AtAny("set", "use", "lock") && !setsVariable || isTemporary(head)
	},
}

func readMarkedDDL(statement sqltext.Statement) (sqlwork.DDL, error) {
	words := sqlparse.Cursor(slices.Collect(statement.Tokens(dialect)))
	if words.AcceptAny("create", "drop") {
		words.AcceptAny("unique", "fulltext", "spatial")
		if words.Accept("index") && words.SkipPast("on") {
			if table := words.QualifiedName(); table != nil {
				return sqlwork.DDL{Table: table}, nil
			}
		}
	} else if words.Accept("alter", "table") {
		table := words.QualifiedName()
		if table != nil && !slices.ContainsFunc(words.List(), changesShape) {
			return sqlwork.DDL{Table: table}, nil
		}
	}
	return sqlwork.DDL{}, statement.RefuseMark("MySQL can do that only for an UPDATE, a DELETE, an INSERT … SELECT, " +
		"CREATE INDEX, DROP INDEX, and an ALTER TABLE that adds or drops an index or a constraint, or modifies a column")
}

// changesShape reports whether a clause of ALTER TABLE has an effect that this build's queries may
// need at once.
func changesShape(clause sqlparse.Cursor) bool {
	if clause.AcceptAny("add", "drop") {
		return !clause.AtAny("index", "key", "unique", "fulltext", "spatial", "constraint", "primary", "foreign", "check")
	}
	return !clause.AtAny("modify", "algorithm", "lock")
}

// jobLock returns the start of the name of a job's lock, which the job's id completes. The session
// that is working on the job holds that lock.
func jobLock(ledger driver.Ledger, schema string) string {
	return strings.TrimSuffix(lockName(schema+"."+ledger.WorkTable(), 0), "0'") + "job "
}

func (c *conn) site(ledger driver.Ledger) sqlwork.Site {
	schema := cmp.Or(ledger.Schema, c.schema)
	// A job that changes rows holds its lock too. It is told from DDL by its progress, which is JSON.
	busy := "(progress NOT LIKE '{%' AND progress <> '' " +
		"AND IS_USED_LOCK(CONCAT(" + jobLock(ledger, schema) + "', id)) IS NOT NULL)"
	return sqlwork.Site{
		Flavor: &workFlavor, DB: workDatabase{c}, Schema: schema, Ledger: ledger, MayHaveWork: &c.mayHaveWork, Busy: busy,
	}
}

// workTableExists returns an SQL condition that holds if the table of jobs exists. With no schema,
// it looks in the current database.
func workTableExists(ledger driver.Ledger, schema string) string {
	database := "DATABASE()"
	if schema != "" {
		database = dialect.QuoteText(schema)
	}
	return "EXISTS (SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = " + database +
		" AND TABLE_NAME = " + dialect.QuoteText(ledger.WorkTable()) + ")"
}

// arrangeWork replaces each marked statement that is not to run now with one that records its job.
// It runs before the unit's transaction, since creating the table of jobs would commit that. units
// starts with the current unit.
func (r *unitRun) arrangeWork(ctx context.Context, units []driver.Unit) error {
	if i := slices.IndexFunc(r.unit.Steps, isNamed); i >= 0 && r.opensFile {
		if err := r.site(r.ledger).Admit(ctx, i, sqlwork.FileAt(units, i)); err != nil {
			return refusal(ctx, sqlledger.Own(r.unit.Steps[i].Name), err)
		}
	}
	r.unit.Steps = slices.Clone(r.unit.Steps)
	for i, step := range r.unit.Steps {
		if !step.Mends && step.Batches == nil && (!step.Marked || step.InPlace) {
			continue
		}
		var err error
		if r.unit.Steps[i], err = r.arrangeStep(ctx, step, sqlwork.FileAt(units, i)); err != nil {
			return err
		}
	}
	return nil
}

// arrangeStep is given the parts of the step's file, from that step on.
func (r *unitRun) arrangeStep(ctx context.Context, step driver.Step, file []driver.Step) (driver.Step, error) {
	if step.Mends {
		err := r.begin(ctx, precautions{})
		if err == nil {
			err = r.site(r.ledger).Mend(ctx, step)
		}
		return driver.Step{}, refusal(ctx, sqlledger.Own("mend the background work"), err)
	}
	doing := sqlledger.Own(step.Name)
	if step.Batches != nil {
		step, err := r.site(r.ledger).TakeFunc(ctx, step)
		return step, refusal(ctx, doing, err)
	}
	statements, err := sqlledger.Statements(step)
	if err != nil || !slices.ContainsFunc(statements, func(s sqltext.Statement) bool { return s.Mark > 0 }) {
		return step, err
	}
	recorder, err := r.site(r.ledger).NewRecorder(ctx, step, file[min(1, len(file)):]...)
	for i := 0; i < len(statements) && err == nil; i++ {
		if statements[i].Mark > 0 {
			doing = statements[i]
			statements[i], err = recorder.Take(ctx, doing)
		}
	}
	if step.Statements = driver.Statements(statements...); err == nil {
		err = recorder.MakeRoom(ctx)
	}
	return step, refusal(ctx, doing, err)
}

// dropAbandoned removes the jobs that a down has given up. It runs after the unit's commit. If it
// never runs, the engine later finds that those jobs were reverted.
func (r *unitRun) dropAbandoned(ctx context.Context) error {
	for _, step := range r.unit.Steps {
		if step.Abandons && r.mayHaveWork {
			return cmp.Or(r.site(r.ledger).DropAbandoned(ctx, step), r.exec(ctx, commitStatement))
		}
	}
	return nil
}

// workDatabase is a connection as a [sqlwork.Database].
type workDatabase struct{ *conn }

func (d workDatabase) Query(ctx context.Context, queries ...string) ([]driver.Rows, error) {
	return sqlledger.Queries(ctx, d.sql, queries)
}

func (d workDatabase) Write(ctx context.Context, statement string) (int64, error) {
	result, err := d.sql.ExecContext(ctx, statement)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

const workCatalogQuery = `SELECT IF(e.TRANSACTIONS = 'YES' OR t.TABLE_TYPE = 'VIEW', 'table', 'lasting'),
		CAST(TABLE_NAME AS BINARY), CAST('' AS BINARY)
	FROM information_schema.TABLES AS t LEFT JOIN information_schema.ENGINES AS e ON e.ENGINE = t.ENGINE
	WHERE TABLE_SCHEMA = DATABASE()
UNION ALL SELECT 'code', CAST(ROUTINE_NAME AS BINARY), CAST(ROUTINE_DEFINITION AS BINARY)
	FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()
UNION ALL SELECT 'code', CAST(TABLE_NAME AS BINARY), CAST(VIEW_DEFINITION AS BINARY)
	FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE()
UNION ALL SELECT 'code', CAST(CONCAT(SCHEMA_NAME, '.') AS BINARY), CAST('' AS BINARY)
	FROM information_schema.SCHEMATA WHERE SCHEMA_NAME <> DATABASE()
UNION ALL SELECT 'trigger', CAST(EVENT_OBJECT_TABLE AS BINARY),
		CONCAT(CAST(EVENT_MANIPULATION AS BINARY), ' ON ', CAST(ACTION_STATEMENT AS BINARY))
	FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = DATABASE()
UNION ALL SELECT 'part', CAST(TRIGGER_NAME AS BINARY), CAST(EVENT_OBJECT_TABLE AS BINARY)
	FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = DATABASE()
UNION ALL SELECT IF(DELETE_RULE IN ('CASCADE', 'SET NULL') OR UPDATE_RULE IN ('CASCADE', 'SET NULL'), 'cascade', 'key'),
		CAST(REFERENCED_TABLE_NAME AS BINARY), CAST(TABLE_NAME AS BINARY)
	FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE()` + noLimit

// actionsQuery is a format, which takes the last column and the rule that must be an action.
const actionsQuery = `SELECT r.REFERENCED_TABLE_NAME, r.TABLE_NAME, k.COLUMN_NAME, %s
	FROM information_schema.REFERENTIAL_CONSTRAINTS AS r JOIN information_schema.KEY_COLUMN_USAGE AS k
		ON k.TABLE_NAME = r.TABLE_NAME AND k.CONSTRAINT_NAME = r.CONSTRAINT_NAME
	WHERE r.CONSTRAINT_SCHEMA = DATABASE() AND k.TABLE_SCHEMA = DATABASE() AND k.REFERENCED_TABLE_NAME IS NOT NULL
		AND r.%s IN ('CASCADE', 'SET NULL')` + noLimit

func (d workDatabase) Catalog(ctx context.Context) (*sqlwork.Catalog, error) {
	// This reads the driver's own catalog, which knows the role's privileges.
	if _, err := d.follow(ctx, ""); err != nil {
		return nil, err
	}
	answers, err := d.Query(ctx, workCatalogQuery, fmt.Sprintf(actionsQuery, "r.DELETE_RULE", "DELETE_RULE"),
		fmt.Sprintf(actionsQuery, "k.REFERENCED_COLUMN_NAME", "UPDATE_RULE"))
	if err != nil {
		return nil, err
	}
	catalog := sqlwork.NewCatalog(answers[0])
	catalog.OnDelete, catalog.OnUpdate, catalog.HidesTriggers = answers[1], answers[2], d.catalog.hidesTriggers
	return catalog, nil
}

// Key returns the columns of the first unique index that has no nulls, as InnoDB does to order the rows.
func (d workDatabase) Key(ctx context.Context, table []sqltext.Token) (key []sqlwork.Column, err error) {
	const nonUnique, index, column, nullable = 1, 2, 4, 9 // in SHOW INDEX
	const field, dataType, extra = 0, 1, 5                // in SHOW COLUMNS

	source := sqlparse.JoinName(table)
	answers, err := d.Query(ctx, "SHOW INDEX FROM "+source, "SHOW COLUMNS FROM "+source)
	if err != nil {
		return nil, err
	}
	unfit := map[string]bool{}
	for _, row := range answers[0] {
		unfit[row[index]] = unfit[row[index]] || row[nonUnique] != "0" || row[nullable] != "" || row[column] == ""
	}
	chosen := slices.IndexFunc(answers[0], func(row []string) bool { return !unfit[row[index]] })
	for _, row := range answers[0] {
		i := slices.IndexFunc(answers[1], func(described []string) bool { return described[field] == row[column] })
		if chosen >= 0 && i >= 0 && row[index] == answers[0][chosen][index] {
			key = append(key, keyColumn(row[column], answers[1][i][dataType], strings.ToLower(answers[1][i][extra])))
		}
	}
	return key, nil
}

func keyColumn(name, dataType, extra string) sqlwork.Column {
	column := sqlwork.Column{Name: name, Aliases: []string{"_rowid"}}
	column.Moves = strings.Contains(extra, "on update") || strings.Contains(extra, " generated")
	base, _, _ := strings.Cut(strings.ReplaceAll(dataType, "(", " "), " ")
	switch {
	case base == "enum", base == "set", base == "bit", base == "decimal", base == "year", strings.HasSuffix(base, "int"):
		// An enum is ordered by its number.
		column.Literal = "CONCAT($column + 0)"
	case base == "float", base == "double":
		column.Literal = "CONCAT($column + 0e0)"
	case base == "timestamp":
		// A timestamp's text depends on the session's time zone, and is the same for two moments when the
		// clocks go back.
		column.Literal, column.Compared = "CONCAT(UNIX_TIMESTAMP($column))", "UNIX_TIMESTAMP($column)"
		column.Near = "$column %s FROM_UNIXTIME(%s) %s INTERVAL 3 HOUR"
	case strings.HasSuffix(base, "char"), strings.HasSuffix(base, "text"),
		strings.HasSuffix(base, "binary"), strings.HasSuffix(base, "blob"):
		column.Literal = "CONCAT('_', CHARSET($column), ' x''', HEX($column), '''')"
	default:
		column.Literal = "QUOTE(CAST($column AS CHAR))"
	}
	return column
}

// Estimate asks the optimizer, since MySQL's catalog can be a day out of date.
func (d workDatabase) Estimate(ctx context.Context, table string) (int64, error) {
	plan, err := sqlledger.Query(ctx, d.sql, "EXPLAIN FORMAT=TRADITIONAL SELECT * FROM "+table)
	if err != nil {
		return 0, err
	}
	column := 9
	if d.lock.mariaDB {
		column = 8 // MariaDB's plan has no column for partitions.
	}
	rows, _ := strconv.ParseInt(plan[0][column], 10, 64) // It is NULL for an empty table.
	return rows, nil
}
