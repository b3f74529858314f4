package sqlite

import (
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

func (l link) String() string { return l.child + "\x00" + l.parent }

func (c *conn) findViolations(ctx context.Context) (found violations, tables []string, err error) {
	answers, err := c.Query(ctx, `SELECT lower(name), sql LIKE '%references%' FROM main.sqlite_master WHERE type = 'table'`)
	if err != nil {
		return nil, nil, err
	}
	found = violations{}
	for _, table := range answers[0] {
		child := table[0]
		if tables = append(tables, child); table[1] != "1" {
			continue
		}
		counts, err := c.Query(ctx, "SELECT lower(parent), count(*) FROM pragma_foreign_key_check("+dialect.QuoteText(child)+", 'main') GROUP BY 1")
		if says(err, "foreign key mismatch") {
			found[link{child: child}] = 1
			continue
		} else if err != nil {
			return nil, nil, fmt.Errorf("check the foreign keys of %s: %w", child, err)
		}
		for _, count := range counts[0] {
			found[link{child, count[0]}], _ = strconv.Atoi(count[1])
		}
	}
	return found, tables, nil
}

func (c *conn) noteViolations(ctx context.Context) (err error) {
	if c.keys.standIn && c.keys.before == nil {
		c.keys.before, _, err = c.findViolations(ctx)
	}
	return err
}

// checkKeys refuses a unit that leaves more violations than it found.
func (c *conn) checkKeys(ctx context.Context, unit driver.Unit) error {
	if !c.keys.standIn {
		return nil
	}
	if err := c.dropActions(ctx); err != nil {
		return err
	}
	after, tables, err := c.findViolations(ctx)
	if err != nil {
		return err
	}
	if err := c.checkRenamed(ctx, unit, tables); err != nil {
		return err
	}
	var faults []string
	for _, l := range slices.SortedFunc(maps.Keys(after), func(a, b link) int { return strings.Compare(a.String(), b.String()) }) {
		added := after[l] - c.keys.before.excuse(l, tables)
		switch {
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
	return brokenKeys(unit, strings.Join(faults, ", "), "copy every parent row, or delete or update the children in the same migration")
}

// checkRenamed refuses a rebuild that moves the old table aside first. The keys
// follow it and are lost with it, which no count shows while a child is empty.
func (c *conn) checkRenamed(ctx context.Context, unit driver.Unit, tables []string) error {
	for _, name := range c.keys.renamed {
		if c.file.open || slices.ContainsFunc(tables, func(table string) bool { return strings.EqualFold(table, name) }) {
			continue
		}
		child, err := c.value(ctx, `SELECT child.name FROM main.sqlite_master AS child, pragma_foreign_key_list(child.name, 'main') AS k
			WHERE child.type = 'table' AND k."table" COLLATE NOCASE = `+dialect.QuoteText(name))
		if err != nil {
			return err
		} else if child != "" {
			return brokenKeys(unit, fmt.Sprintf("a key of %s followed its parent to the name %s, which was then dropped", child, name),
				"rebuild in this order: create the new table under another name, copy the rows, drop the old table, rename the new one")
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
