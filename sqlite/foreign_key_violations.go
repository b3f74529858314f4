package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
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

// brokenKeys returns a query that describes each violation that the file has added, given queries
// for the earlier and the present orphans.
func (f *file) brokenKeys(was, now string) string {
	query := fmt.Sprintf(newOrphans, was, now)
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
	return f.orphansNoted && (checkedTransaction || !f.open)
}

// orphans are the rows that violate one key.
type orphans struct {
	// tables has the child and the parent, as two SQL strings.
	tables string

	// count is SQLite's own, and marks has a mark for each row, with spaces between them.
	count, marks string
}

// listOrphans asks table by table, since SQLite refuses to check a table whose key refers to columns
// that are not unique. Such a key is listed with an empty parent.
func (c *conn) listOrphans(ctx context.Context, resuming bool) (all []orphans, err error) {
	children, err := c.fromCatalog(ctx, `SELECT quote(lower(name)), quote(db) FROM catalog
		WHERE type = 'table' AND lower(sql) LIKE '%references%'`)
	for _, child := range children {
		listed, err := c.orphansOf(ctx, child[0], child[1], resuming)
		if says(err, "foreign key mismatch") {
			listed = []orphans{{tables: child[0] + ", ''", count: "1"}}
		} else if err != nil {
			return nil, fmt.Errorf("check the foreign keys of %s: %w", child[0], err)
		}
		all = append(all, listed...)
	}
	return all, err
}

// asQueries returns a query for each of two lists. SQLite takes seconds to parse a row for each of many marks. So
// the marks that occur in just the same places are written as one, with their counts added, which changes no verdict.
func asQueries(was, now []orphans) (wasQuery, nowQuery string) {
	keys := slices.Concat(was, now)
	counts, places := make([]map[string]int, len(keys)), map[string]string{}
	for i, key := range keys {
		counts[i] = map[string]int{}
		for mark := range strings.FieldsSeq(key.marks) {
			counts[i][mark]++
		}
		for mark, n := range counts[i] {
			places[mark] += strconv.Itoa(n) + " in " + strconv.Itoa(i) + ";"
		}
	}
	rows := make([]string, len(keys))
	for i, key := range keys {
		totals := map[string]int{}
		for mark, n := range counts[i] {
			totals[places[mark]] += n
		}
		values := []string{fmt.Sprintf(", (%s, '*', %s)", key.tables, key.count)}
		for mark, n := range totals {
			values = append(values, fmt.Sprintf(", (%s, '%s', %d)", key.tables, mark, n))
		}
		rows[i] = strings.Join(values, "")
	}
	const list = `SELECT column1 AS child, column2 AS parent, column3 AS mark, column4 AS n
  FROM (VALUES ('', '', '', 0)%s)`
	return fmt.Sprintf(list, strings.Join(rows[:len(was)], "")), fmt.Sprintf(list, strings.Join(rows[len(was):], ""))
}

// marksQuery writes the query for the marks of one key's orphans. A mark is the values that the row
// refers to, since a rebuild renumbers rows, and some have no rowid. The plus signs leave a
// comparison to the parent's affinity, as a key does. If the parent table is missing, every row that
// refers to it is an orphan.
const marksQuery = `SELECT printf('SELECT group_concat(%%s, '' '') FROM "%%w"."%%w" AS child WHERE %%s %%s',
  mark, %[2]s, %[1]s, refers,
  iif(matches IS NULL, '',
    printf('AND NOT EXISTS (SELECT 1 FROM "%%w"."%%w" AS parent WHERE %%s)', %[2]s, parent, matches)))
FROM (SELECT k."table" AS parent,
    group_concat(printf('hex(child."%%w") || '',''', k."from"), ' || ') AS mark,
    group_concat(printf('child."%%w" IS NOT NULL', k."from"), ' AND ') AS refers,
    group_concat(iif(referred.name IS NULL, NULL, printf('parent."%%w" = +child."%%w"', referred.name, k."from")),
      ' AND ') AS matches
  FROM pragma_foreign_key_list(%[1]s, %[2]s) AS k
  LEFT JOIN pragma_table_xinfo(k."table", %[2]s) AS referred
    ON referred.name = k."to" COLLATE NOCASE OR k."to" IS NULL AND referred.pk = k.seq + 1
  WHERE k.id = %[3]s)`

// orphansOf returns the orphans of each key that a child violates. The child and its schema are SQL strings.
func (c *conn) orphansOf(ctx context.Context, child, schema string, resuming bool) (all []orphans, _ error) {
	keys, err := c.rows(ctx,
		"SELECT fkid, quote(lower(parent)), count(*) "+violations(child+", "+schema, resuming)+" GROUP BY fkid")
	for _, key := range keys {
		query, err := c.value(ctx, fmt.Sprintf(marksQuery, child, schema, key[0]))
		if err != nil {
			return nil, err
		}
		marks, err := c.value(ctx, query)
		if err != nil {
			return nil, err
		}
		all = append(all, orphans{tables: child + ", " + key[1], count: key[2], marks: marks})
	}
	return all, err
}

func (c *conn) noteOrphans(ctx context.Context, unit driver.Unit) (err error) {
	if c.keys.checked && !c.file.orphansNoted {
		c.file.orphansBefore, err = c.listOrphans(ctx, resumes(unit))
		c.file.orphansNoted = err == nil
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
	faults, err := c.fromCatalog(ctx, c.file.brokenKeys(asQueries(c.file.orphansBefore, now)))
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
