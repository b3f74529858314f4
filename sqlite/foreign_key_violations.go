package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

const (
	tableNames = "(SELECT lower(name) FROM catalog)"

	// The two lists of orphans have a row for each child, parent and mark, and n is the number of orphans. A mark
	// tells orphans apart, so that one which the file mends does not excuse one which it adds. The mark '*' has
	// SQLite's own count of them all. A table that has gone may have been renamed, so its orphans count as
	// those of any other.
	newOrphans = `SELECT iif(parent = '', printf('a key of %%s refers to columns that are missing or not unique', child),
    printf('%%d more of the rows in %%s would have no parent in %%s', added, child, parent))
  FROM (WITH was AS (%s), now AS (%s),
    changes AS (SELECT * FROM now UNION ALL
      SELECT pair.child, pair.parent, mark, -n FROM (SELECT DISTINCT child, parent FROM now) AS pair, was
      WHERE (was.child = pair.child OR was.child NOT IN ` + tableNames + `) AND (was.parent = pair.parent
        OR '' NOT IN (was.parent, pair.parent) AND was.parent NOT IN ` + tableNames + `))
    SELECT child, parent, max(sum(n * (mark = '*')), sum(n * (mark <> '*'))) AS added
    FROM (SELECT child, parent, mark, sum(n) AS n FROM changes GROUP BY 1, 2, 3) WHERE n > 0 GROUP BY 1, 2)
  WHERE added > 0`
	parentExists = "(parent = '' OR parent IN " + tableNames + ")"

	// A rebuild that moves the old table aside first loses the keys to it, which no count shows while a child is empty.
	strandedKeys = `
  UNION SELECT printf('a key of %%s followed its parent to the name %%s, which was then dropped', name, k."table")
  FROM catalog CROSS JOIN pragma_foreign_key_list(name, db) AS k
  WHERE type = 'table' AND k."table" COLLATE NOCASE IN (%s) AND lower(k."table") NOT IN ` + tableNames
)

// violations returns the FROM and WHERE of a query on the rows of one child, or of all, that have no
// row in a parent. A file that resumes may have stopped half-way through a rebuild. A missing parent
// table is then the file's to bring back, and does not count as an earlier violation.
func violations(childAndSchema string, resuming bool) string {
	return fmt.Sprintf(`FROM pragma_foreign_key_check(%s) AS v
  WHERE NOT %t OR lower(parent) IN (SELECT lower(name) FROM sqlite_master)`, childAndSchema, resuming)
}

// orphansInScript returns a query that lists the orphans. A script is written without knowing the tables,
// so it reads a row's key with the shell's sha3_query, and the hash is the mark. A row that has no rowid
// cannot be read that way. Its mark is random, and so it always counts as new.
func orphansInScript(resuming bool) string {
	return `SELECT lower("table") AS child, lower(parent) AS parent, iif(v.rowid IS NULL, randomblob(16),
    (SELECT sha3_query(printf('SELECT %s FROM "%w" WHERE _rowid_ = %d',
      group_concat(printf('"%w"', k."from")), v."table", v.rowid))
    FROM pragma_foreign_key_list(v."table") AS k WHERE k.id = v.fkid)) AS mark, 1 AS n
  ` + violations("", resuming)
}

// brokenKeys returns a query that describes each violation that the file has added, given a query
// for the present orphans.
func (f *file) brokenKeys(now string) string {
	query := fmt.Sprintf(newOrphans, f.orphansBefore, now)
	switch {
	case f.open:
		// A later part of the file may finish the rebuild.
		return query + " AND " + parentExists
	case f.renamed != nil:
		return query + fmt.Sprintf(strandedKeys, strings.Join(f.renamed, ", "))
	}
	return query
}

// needsVerdict reports whether the keys are checked as a unit ends: before a checked commit, and with the file.
func (f *file) needsVerdict(checkedTransaction bool) bool {
	return f.orphansBefore != "" && (checkedTransaction || !f.open)
}

// listOrphans lists the orphans now, and returns a query that gives that same list at any later
// time. It asks table by table, since SQLite refuses to check a table whose key refers to columns
// that are not unique. Such a key is listed with an empty parent.
func (c *conn) listOrphans(ctx context.Context, resuming bool) (string, error) {
	children, err := c.fromCatalog(ctx, `SELECT quote(lower(name)), quote(db) FROM catalog
		WHERE type = 'table' AND lower(sql) LIKE '%references%'`)
	values := []string{"('', '', '', 0)"}
	for _, child := range children {
		listed, err := c.orphansOf(ctx, child[0], child[1], resuming)
		if says(err, "foreign key mismatch") {
			listed = []string{"(" + child[0] + ", '', '*', 1)"}
		} else if err != nil {
			return "", fmt.Errorf("check the foreign keys of %s: %w", child[0], err)
		}
		values = append(values, listed...)
	}
	const list = "SELECT column1 AS child, column2 AS parent, column3 AS mark, column4 AS n FROM (VALUES %s)"
	return fmt.Sprintf(list, strings.Join(values, ", ")), err
}

// orphansQueries writes a query for each violated key. That query marks each orphan with the values
// that it refers to, since a rebuild renumbers rows, and some have no rowid. The plus signs leave a
// comparison to the parent's affinity, as a key does. If the parent table is missing, every row that
// refers to it is an orphan.
const orphansQueries = `SELECT printf('SELECT printf(''(%%%%Q, %%%%Q, %%%%Q, %%%%d)'', %%Q, %%Q, %%s, count(*))
    FROM "%%w"."%%w" AS child WHERE %%s %%s GROUP BY %%s',
  %[1]s, lower(parent), mark, %[2]s, %[1]s, refers,
  iif(matches IS NULL, '',
    printf('AND NOT EXISTS (SELECT 1 FROM "%%w"."%%w" AS parent WHERE %%s)', %[2]s, parent, matches)),
  mark)
FROM (SELECT k."table" AS parent,
    group_concat(printf('hex(child."%%w")', k."from"), ' || '','' || ') AS mark,
    group_concat(printf('child."%%w" IS NOT NULL', k."from"), ' AND ') AS refers,
    group_concat(iif(referred.name IS NULL, NULL, printf('parent."%%w" = +child."%%w"', referred.name, k."from")),
      ' AND ') AS matches
  FROM pragma_foreign_key_list(%[1]s, %[2]s) AS k
  LEFT JOIN pragma_table_xinfo(k."table", %[2]s) AS referred
    ON referred.name = k."to" COLLATE NOCASE OR k."to" IS NULL AND referred.pk = k.seq + 1
  WHERE k.id IN (SELECT fkid %[3]s) GROUP BY k.id)`

// orphansOf returns a child's orphans as rows for VALUES. The child and its schema are SQL strings.
func (c *conn) orphansOf(ctx context.Context, child, schema string, resuming bool) ([]string, error) {
	found := violations(child+", "+schema, resuming)
	counts, err := c.rows(ctx, fmt.Sprintf(
		`SELECT printf('(%%Q, %%Q, ''*'', %%d)', %s, lower(parent), count(*)) %s GROUP BY lower(parent)`, child, found))
	if err != nil || len(counts) == 0 {
		return nil, err
	}
	queries, err := c.rows(ctx, fmt.Sprintf(orphansQueries, child, schema, found))
	if err != nil {
		return nil, err
	}
	marked, err := c.Query(ctx, slices.Concat(queries...)...)
	return slices.Concat(slices.Concat(append(marked, counts)...)...), err
}

func (c *conn) noteOrphans(ctx context.Context, unit driver.Unit) (err error) {
	if c.keys.checked && c.file.orphansBefore == "" {
		c.file.orphansBefore, err = c.listOrphans(ctx, resumes(unit))
	}
	return err
}

// checkKeys refuses a transaction, or a file, that leaves a violation which the file did not find.
func (c *conn) checkKeys(ctx context.Context, unit driver.Unit) error {
	if !c.file.needsVerdict(c.keys.checked && c.inTransaction) {
		return nil
	}
	now, err := c.listOrphans(ctx, false)
	if err != nil {
		return err
	}
	faults, err := c.fromCatalog(ctx, c.file.brokenKeys(now))
	if err != nil || len(faults) == 0 {
		return err
	}
	err = errors.New("FOREIGN KEY constraint failed")
	return &driver.StatementError{
		Statement: sqlledger.Own(describe(unit)), Message: err.Error(), Err: err,
		Detail: strings.Join(slices.Concat(faults...), ", "),
		Advice: "delete or update the children in the same migration, or rebuild in this order: create the new " +
			"table under another name, copy every row, drop the old table, rename the new one",
		// Outside a transaction the statements have taken effect.
		Partial: !c.inTransaction,
	}
}
