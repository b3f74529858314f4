package mysql

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// losses are the things that an earlier run's session held and this one lacks,
// each with the line that made it, or 0 if only the server knew of it.
type losses map[thing]int32

// resume brings back what it can of an earlier run's session, and refuses to go
// on if the rest of the file needs anything else.
func (r *unitRun) resume(ctx context.Context, from *driver.Resumption) error {
	earlier, err := decodeSnapshot(from.Session)
	if err != nil {
		return fmt.Errorf("read what an unfinished file had left in its session: %w", err)
	}
	if !slices.ContainsFunc(from.Done, canChangeSession) && !slices.ContainsFunc(from.Done, locksTables) {
		return nil
	}
	r.file.touched = true
	if err := r.keepSettings(ctx); err != nil {
		return err
	}
	lost := losses{}
	locking, err := r.replay(ctx, from.Done, lost)
	if err == nil && from.Session != "" {
		err = r.restore(ctx, earlier, lost)
	}
	var counted []string
	if err == nil && lost.lacks(use{thing: lastInsertID}) {
		counted, err = r.countedTables(ctx)
	}
	if err == nil && !from.Accepted {
		err = r.refuseLosses(ctx, from.Rest, lost, counted)
	}
	if err == nil {
		err = r.standIn(ctx, lost)
	}
	if err == nil && locking != nil {
		if err = r.lockTables(ctx, *locking); err == nil {
			r.noteRun(task{Statement: *locking, effect: changesSchema})
		}
	}
	return refusal(ctx, sqlledger.Own("go on with an unfinished file"), err)
}

// replay sends again the settings that evaluate nothing, and notes what the other
// statements may have left. It returns the LOCK TABLES that was in force, if any.
func (r *unitRun) replay(ctx context.Context, done []sqltext.Statement, lost losses) (*sqltext.Statement, error) {
	var locking *sqltext.Statement
	// A routine that the file has dropped again is known only from the file.
	calls := slices.ContainsFunc(done, func(s sqltext.Statement) bool { return firstWords(s).At("call") })
	for _, statement := range done {
		head := firstWords(statement)
		switch {
		case locksTables(statement):
			locking = &statement
		case head.At("unlock"):
			locking = nil
		}
		own := r.usesIn(statement.SQL)
		if evaluatesNothing(statement) && !slices.ContainsFunc(own, lost.lacks) {
			// What it names may be gone, which matters only if the rest needs it.
			if err := r.setting(ctx, statement); err == nil {
				lost.regain(own)
				continue
			} else if connectionFailed(err) {
				return nil, err
			}
		}
		if !canChangeSession(statement) && !calls && !head.At("drop") {
			continue
		}
		uses, err := r.usesOf(ctx, statement)
		if err != nil {
			return nil, err
		}
		if lost.suffer(uses, statement.Line); canChangeSession(statement) {
			keepsState := hasWord(statement.SQL, "@")
			r.noteRun(task{Statement: statement, effect: effectOf(statement), keepsState: keepsState, stored: true})
		}
	}
	return locking, nil
}

func (l losses) lacks(u use) bool {
	_, lost := l[u.thing]
	return lost && u.action == needs
}

// suffer updates the losses for a statement that is not sent again: what it made is lost, and what
// it dropped no longer is.
func (l losses) suffer(uses []use, line int32) {
	for _, use := range uses {
		switch use.action {
		case makes:
			l[use.thing] = line
		case drops:
			delete(l, use.thing)
		case needs:
		}
	}
}

func (l losses) regain(uses []use) {
	for _, use := range uses {
		if use.action != needs {
			delete(l, use.thing)
		}
	}
}

var isNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// restore brings back what it can from the snapshot of the earlier session, and updates the losses
// to match.
func (r *unitRun) restore(ctx context.Context, earlier snapshot, lost losses) error {
	variables, err := r.userVariables(ctx)
	if err != nil {
		return err
	}
	for name, checksum := range earlier.Variables {
		// The lexer ends a name at a dot.
		first, _, _ := strings.Cut(name, ".")
		if missing := (thing{variable, first}); variables[name] != checksum {
			lost[missing] += 0 // keeps the line, if that is known
		}
	}
	if earlier.Settings != nil {
		if err := r.restoreSettings(ctx, *earlier.Settings); err != nil {
			return err
		}
	}
	// If the counts differ, a statement that was settled by hand has run since the snapshot was taken.
	if earlier.Sent != r.file.sent {
		return nil
	}
	r.file.snapshot.InsertID = earlier.InsertID
	if err := r.restoreInsertID(ctx); err != nil {
		return err
	}
	maps.DeleteFunc(lost, func(t thing, _ int32) bool {
		_, listed := r.file.original[t.name]
		return t == lastInsertID || t == currentDatabase || t.kind == setting && listed && earlier.Settings != nil
	})
	r.catalog = nil
	return r.exec(ctx, "USE "+dialect.QuoteName(cmp.Or(earlier.Database, r.schema)))
}

func (r *unitRun) restoreSettings(ctx context.Context, changed map[string]string) error {
	current, err := r.settings(ctx)
	wanted := maps.Clone(r.file.original)
	maps.Copy(wanted, changed)
	for _, name := range slices.Sorted(maps.Keys(current)) {
		value := wanted[name]
		if current[name] == value {
			continue
		}
		if value == "" && name == "character_set_results" {
			value = "NULL"
		} else if !isNumber.MatchString(value) {
			value = dialect.QuoteText(value)
		}
		// The list also has the server's own variables, which no file has set in this session.
		err := r.exec(ctx, fmt.Sprintf("SET SESSION %s = %s", dialect.QuoteName(name), value))
		if err != nil && !slices.Contains([]uint16{globalVariable, readOnlyVariable, readOnlyInSession}, number(err)) {
			return err
		}
	}
	return err
}

// refuseLosses finds the first statement that needs something lost. A row
// inserted into one of the counted tables renews LAST_INSERT_ID().
func (c *conn) refuseLosses(ctx context.Context, rest []sqltext.Statement, lost losses, counted []string) error {
	lost = maps.Clone(lost)
	for _, statement := range rest {
		if len(lost) == 0 {
			break
		}
		uses, err := c.usesOf(ctx, statement)
		if err != nil {
			return err
		}
		// Stored code may or may not make what it names, so that counts only within this statement.
		within := maps.Clone(lost)
		for _, use := range uses {
			if within.lacks(use) {
				return sessionLost(statement, use.thing, lost[use.thing])
			}
			if use.action != needs && (use.thing != lastInsertID || effectOf(statement) == runsMany) {
				delete(within, use.thing)
			}
		}
		if e := effectOf(statement); e == changesSession || e == changesRows {
			lost.regain(slices.DeleteFunc(c.usesIn(statement.SQL), func(u use) bool {
				return u.thing == lastInsertID && !insertsInto(statement, counted)
			}))
		}
		if evaluatesNothing(statement) {
			continue
		}
		// Any statement may depend on a setting or a lock, without naming it.
		for _, t := range slices.SortedFunc(maps.Keys(lost), thing.compare) {
			if t.kind == setting || t.kind == userLock {
				return sessionLost(statement, t, lost[t])
			}
		}
	}
	return nil
}

// countedTables returns the tables that have an AUTO_INCREMENT column, which sets LAST_INSERT_ID().
func (c *conn) countedTables(ctx context.Context) (names []string, err error) {
	rows, err := sqlledger.Query(ctx, c.sql, "SELECT LOWER(TABLE_NAME) FROM information_schema.COLUMNS "+
		"WHERE TABLE_SCHEMA = DATABASE() AND EXTRA LIKE '%auto_increment%'"+noLimit)
	return slices.Concat(rows...), err
}

func insertsInto(statement sqltext.Statement, tables []string) bool {
	head := firstWords(statement)
	if !head.AcceptAny("insert", "replace") {
		return false
	}
	head.Accept("into")
	return slices.Contains(tables, nameOf(head.Next()))
}

func sessionLost(statement sqltext.Statement, t thing, line int32) error {
	origin := " was set"
	if t.kind == temporaryTable || t.kind == prepared {
		origin = " was made"
	}
	if line != 0 {
		origin += fmt.Sprintf(" on line %d", line)
	}
	message := t.String() + origin + " by an earlier run, and ended with its connection"
	return refuse(statement, driver.ErrSessionLost, message, "")
}

// standIn prepares a statement under each lost name, so that the file can still
// deallocate it. To execute one is an error.
func (r *unitRun) standIn(ctx context.Context, lost losses) error {
	const failing = "'SELECT (SELECT 1 UNION SELECT 2)'"
	for t := range lost {
		if t.kind == prepared {
			if err := r.exec(ctx, "PREPARE "+dialect.QuoteName(t.name)+" FROM "+failing); err != nil {
				return err
			}
		}
	}
	return nil
}
