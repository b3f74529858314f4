package postgres

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// The SQLSTATEs that pawl acts on.
const (
	undefinedTable   = "42P01"
	undefinedColumn  = "42703"
	undefinedObject  = "42704"
	noPrivilege      = "42501"
	lockNotAvailable = "55P03"
	deadlockDetected = "40P01"
	notSerializable  = "40001"
	divisionByZero   = "22012"
	uniqueViolation  = "23505"
	duplicateSchema  = "42P06"
	duplicateTable   = "42P07"
	duplicateObject  = "42710"
	internalError    = "XX000"

	// pawl's own checks raise these.
	sessionLost = "PW001"
	pawlRefuses = "PW002"
)

const (
	// These override a stricter default, under which the read after the lock
	// would see the database as it was before the wait.
	readCommitted = "READ COMMITTED"
	setIsolation  = "SET TRANSACTION ISOLATION LEVEL "
	beginReading  = "BEGIN ISOLATION LEVEL " + readCommitted
	begin         = beginReading + " READ WRITE"

	commitAndChain = "COMMIT AND CHAIN"

	// Between calls, a savepoint keeps a query that fails from ending the transaction that has the lock.
	savepoint       = "SAVEPOINT pawl"
	backToSavepoint = "ROLLBACK TO SAVEPOINT pawl"

	// firstUserOID is the lowest that an object can have which did not come with the server.
	firstUserOID = "'16384'"
)

// park readies a transaction to wait for the next call.
var park = []string{"SELECT " + setAll(patient, local), savepoint}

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

func array(items []string) string { return "ARRAY[" + each(items, quoteText) + "]::text[]" }

// millis never gives zero, which as a timeout would mean none.
func millis(d time.Duration) string {
	return strconv.FormatInt(min(max(d.Milliseconds(), 1), 1<<31-1), 10)
}

// block returns a DO statement.
func block(body string) string {
	if !strings.HasPrefix(body, "\n") {
		body = " " + body + " "
	}
	return "DO " + sqltext.DollarQuote(" BEGIN"+body+"END ")
}

// raiseIf returns a statement that fails if a condition holds.
func raiseIf(condition, message, sqlState string) string {
	return block("IF " + condition + " THEN RAISE USING MESSAGE = " +
		quoteText(message) + ", ERRCODE = '" + sqlState + "'; END IF;")
}

// checkName refuses what the server would silently cut short.
func checkName(kind, name string) error {
	const maxLength = 63
	if len(name) > maxLength || strings.ContainsRune(name, 0) {
		return fmt.Errorf("the %s name %q cannot be used: PostgreSQL keeps %d bytes of a name, and no NUL",
			kind, name, maxLength)
	}
	return nil
}
