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

	// A table that has gone may have been renamed, so its orphans count as those of any other.
	newOrphans = `SELECT iif(parent = '', printf('a key of %%s refers to columns that are missing or not unique', child),
    printf('%%d more of the rows in %%s would have no parent in %%s', added, child, parent))
  FROM (SELECT child, parent, n - (SELECT total(was.n) FROM (%s) AS was
    WHERE (was.child = now.child OR was.child NOT IN ` + tableNames + `) AND (was.parent = now.parent
      OR '' NOT IN (was.parent, now.parent) AND was.parent NOT IN ` + tableNames + `)) AS added
    FROM (%s) AS now)
  WHERE added > 0`
	parentExists = "(parent = '' OR parent IN " + tableNames + ")"

	// A rebuild that moves the old table aside first loses the keys to it, which no count shows while a child is empty.
	strandedKeys = `
  UNION SELECT printf('a key of %%s followed its parent to the name %%s, which was then dropped', name, k."table")
  FROM catalog CROSS JOIN pragma_foreign_key_list(name, db) AS k
  WHERE type = 'table' AND k."table" COLLATE NOCASE IN (%s) AND lower(k."table") NOT IN ` + tableNames
)

// orphans returns a query that counts the rows of one child, or of all, that have no row in a
// parent. Rows are counted rather than listed, since a rebuild renumbers them. A file that resumes
// may have stopped half-way through a rebuild. A missing parent table is then the file's to bring
// back, and does not count as an earlier violation.
func orphans(childAndSchema string, resuming bool) string {
	return fmt.Sprintf(`SELECT lower("table") AS child, lower(parent) AS parent, count(*) AS n
  FROM pragma_foreign_key_check(%s)
  WHERE NOT %t OR lower(parent) IN (SELECT lower(name) FROM sqlite_master) GROUP BY 1, 2`, childAndSchema, resuming)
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

// countOrphans counts the orphans now, and returns a query that gives those same counts at any
// later time. It asks table by table, since SQLite refuses to check a table whose key refers to
// columns that are not unique. Such a key is listed with an empty parent.
func (c *conn) countOrphans(ctx context.Context, resuming bool) (string, error) {
	children, err := c.fromCatalog(ctx, `SELECT quote(lower(name)), quote(db) FROM catalog
		WHERE type = 'table' AND lower(sql) LIKE '%references%'`)
	values := []string{"('', '', 0)"}
	for _, child := range children {
		const asValues = "SELECT group_concat(printf(', (%Q, %Q, %d)', child, parent, n), '') FROM "
		counts, err := c.value(ctx, asValues+"("+orphans(child[0]+", "+child[1], resuming)+")")
		if says(err, "foreign key mismatch") {
			counts = ", (" + child[0] + ", '', 1)"
		} else if err != nil {
			return "", fmt.Errorf("check the foreign keys of %s: %w", child[0], err)
		}
		values = append(values, counts)
	}
	const counted = "SELECT column1 AS child, column2 AS parent, column3 AS n FROM (VALUES %s)"
	return fmt.Sprintf(counted, strings.Join(values, "")), err
}

func (c *conn) noteOrphans(ctx context.Context, unit driver.Unit) (err error) {
	if c.keys.checked && c.file.orphansBefore == "" {
		c.file.orphansBefore, err = c.countOrphans(ctx, resumes(unit))
	}
	return err
}

// checkKeys refuses a transaction, or a file, that leaves more violations than the file found.
func (c *conn) checkKeys(ctx context.Context, unit driver.Unit) error {
	if !c.file.needsVerdict(c.keys.checked && c.inTransaction) {
		return nil
	}
	now, err := c.countOrphans(ctx, false)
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
