package postgres

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The SQLSTATEs that pawl acts on.
const (
	undefinedTable    = "42P01"
	undefinedColumn   = "42703"
	duplicatePrepared = "42P05"
	noPrivilege       = "42501"
	lockNotAvailable  = "55P03"
	deadlockDetected  = "40P01"
)

const (
	// begin overrides a stricter default, under which the read after the lock
	// would see the database as it was before the wait.
	begin = "BEGIN ISOLATION LEVEL READ COMMITTED"

	// Going back to the savepoint frees table locks, and keeps the advisory lock.
	savepoint       = "SAVEPOINT pawl"
	backToSavepoint = "ROLLBACK TO SAVEPOINT pawl"
)

func quoteName(name string) string { return dialect.QuoteName(name) }
func quoteText(text string) string { return dialect.QuoteText(text) }

func qualified(schema, name string) string {
	if schema == "" {
		return quoteName(name)
	}
	return quoteName(schema) + "." + quoteName(name)
}

// each joins the SQL for each of the items with commas.
func each[T any](items []T, sql func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = sql(item)
	}
	return strings.Join(parts, ", ")
}

// millis never gives zero, which as a timeout would mean none.
func millis(d time.Duration) string {
	return strconv.FormatInt(min(max(d.Milliseconds(), 1), 1<<31-1), 10)
}

// block returns a DO statement, with a dollar tag that the body does not hold.
func block(body string) string {
	tag := "$pawl$"
	for n := 1; strings.Contains(body, tag); n++ {
		tag = fmt.Sprintf("$pawl%d$", n)
	}
	if !strings.HasPrefix(body, "\n") {
		body = " " + body + " "
	}
	return "DO " + tag + " BEGIN" + body + "END " + tag
}

// checkName refuses what the server would silently cut short.
func checkName(kind, name string) error {
	const maxLength = 63
	if len(name) > maxLength || strings.ContainsRune(name, 0) {
		return fmt.Errorf("the %s name %q cannot be used: PostgreSQL keeps %d bytes of a name, and no NUL", kind, name, maxLength)
	}
	return nil
}
