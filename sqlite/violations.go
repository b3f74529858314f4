package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// violations counts the rows of each child table that have no row in a parent
// table. Rows are counted rather than listed, since a rebuild renumbers them.
type violations map[link]int

// link has lower-case names. The parent is empty for a key that SQLite cannot
// check, because it refers to columns that are not unique.
type link struct{ child, parent string }

// findViolations also lists every table.
func (c *conn) findViolations(ctx context.Context) (found violations, tables []string, err error) {
	rows, err := c.fromCatalog(ctx,
		"SELECT lower(name), db, lower(sql) LIKE '%references%' FROM catalog WHERE type = 'table'")
	found = violations{}
	for _, row := range rows {
		child, schema := row[0], row[1]
		if tables = append(tables, child); row[2] != "1" {
			continue
		}
		const orphans = "SELECT lower(parent), count(*) FROM pragma_foreign_key_check(%s, %s) GROUP BY 1"
		counts, err := c.rows(ctx, fmt.Sprintf(orphans, dialect.QuoteText(child), dialect.QuoteText(schema)))
		if says(err, "foreign key mismatch") {
			found[link{child: child}] = 1
		} else if err != nil {
			return nil, nil, fmt.Errorf("check the foreign keys of %s: %w", child, err)
		}
		for _, count := range counts {
			n, _ := strconv.Atoi(count[1])
			found[link{child, count[0]}] += n
		}
	}
	return found, tables, err
}

func (c *conn) noteViolations(ctx context.Context, unit driver.Unit) error {
	if !c.keys.checked || c.file.before != nil {
		return nil
	}
	found, tables, err := c.findViolations(ctx)
	if resumes(unit) {
		// The file may have stopped half-way through a rebuild, and must still bring the parents back.
		maps.DeleteFunc(found, func(l link, _ int) bool { return l.parent != "" && !slices.Contains(tables, l.parent) })
	}
	c.file.before = found
	return err
}

// checkKeys refuses a transaction, or a file, that leaves more violations than the file found.
func (c *conn) checkKeys(ctx context.Context, unit driver.Unit) error {
	if c.file.before == nil || c.file.open && (!c.keys.checked || !c.inTransaction) {
		return nil
	}
	after, tables, err := c.findViolations(ctx)
	if err = cmp.Or(err, c.checkRenamed(ctx, unit)); err != nil {
		return err
	}
	var faults []string
	for l, count := range after {
		switch added := count - c.file.before.excuse(l, tables); {
		case added <= 0:
		case l.parent == "":
			faults = append(faults, "a key of "+l.child+" refers to columns that are missing or not unique")
		case c.file.open && !slices.Contains(tables, l.parent):
			// A later part of the file may finish the rebuild.
		default:
			faults = append(faults, fmt.Sprintf("%d more of the rows in %s would have no parent in %s", added, l.child, l.parent))
		}
	}
	if faults == nil {
		return nil
	}
	slices.Sort(faults)
	return brokenKeys(unit, strings.Join(faults, ", "),
		"copy every parent row, or delete or update the children in the same migration")
}

// strandedChild is a query for a table whose key refers to a name that no table has.
func strandedChild(name string) string {
	return fmt.Sprintf(`SELECT child.name
  FROM main.sqlite_master AS child, pragma_foreign_key_list(child.name, 'main') AS k
  WHERE child.type = 'table' AND k."table" = %[1]s COLLATE NOCASE
  AND NOT EXISTS (SELECT 1 FROM main.sqlite_master WHERE name = %[1]s COLLATE NOCASE)`, dialect.QuoteText(name))
}

// checkRenamed refuses a rebuild that moves the old table aside first. The keys
// follow it and are lost with it, which no count shows while a child is empty.
func (c *conn) checkRenamed(ctx context.Context, unit driver.Unit) error {
	if c.file.open {
		return nil
	}
	for _, name := range c.file.renamed {
		if child, err := c.value(ctx, strandedChild(name)); err != nil {
			return err
		} else if child != "" {
			return brokenKeys(unit,
				fmt.Sprintf("a key of %s followed its parent to the name %s, which was then dropped", child, name),
				"create the new table under another name, copy the rows, drop the old table, then rename the new one")
		}
	}
	return nil
}

func brokenKeys(unit driver.Unit, detail, advice string) error {
	const message = "FOREIGN KEY constraint failed"
	return &driver.StatementError{Statement: sqlledger.Own(describe(unit)), Message: message, Detail: detail, Advice: advice, Err: errors.New(message)}
}

// excuse is how many of a link's violations were there before, perhaps under
// the name of a table that has since been renamed.
func (v violations) excuse(l link, tables []string) (count int) {
	became := func(was, is string) bool { return was == is || !slices.Contains(tables, was) && was != "" && is != "" }
	for was, n := range v {
		if became(was.child, l.child) && became(was.parent, l.parent) {
			count += n
		}
	}
	return count
}
