// Package sqltext reads SQL as text, with no database. One lexer serves every
// use: [Dialect.Parse] splits a file into statements and says which of them
// cannot share a transaction, [Dialect.Checksum] identifies a file whatever
// its formatting, and [Statement.Position] turns a server's error offset into a
// line and a column.
//
// It finds where statements end and leaves their grammar to the server, which
// gets each one as it was written. Text is read as UTF-8 and as each server
// reads it by default: PostgreSQL with standard_conforming_strings on, MySQL
// without ANSI_QUOTES. A MySQL text is read with NO_BACKSLASH_ESCAPES after it
// sets that mode, or if its quotes close only that way.
package sqltext

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A Dialect is the lexical rules of one backend.
type Dialect uint8

// The dialects. MySQL covers MariaDB too.
const (
	Postgres Dialect = iota + 1
	SQLite
	MySQL
)

// String returns the backend's name.
func (d Dialect) String() string {
	switch d {
	case Postgres:
		return "PostgreSQL"
	case SQLite:
		return "SQLite"
	case MySQL:
		return "MySQL"
	}
	return fmt.Sprintf("Dialect(%d)", uint8(d))
}

// QuoteName returns name as a quoted identifier.
func (d Dialect) QuoteName(name string) string {
	if d == MySQL {
		return enclose(name, "`")
	}
	return enclose(name, `"`)
}

var postgresEscapes = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\x00", `\000`)

// QuoteText returns text as a literal that means the same whatever
// standard_conforming_strings or NO_BACKSLASH_ESCAPES says. It is on one line,
// except in SQLite, whose literals have no escapes.
func (d Dialect) QuoteText(text string) string {
	switch {
	case d == MySQL && utf8.RuneCountInString(text) < len(text):
		// A file's SET NAMES does not change how this is read.
		return fmt.Sprintf("_utf8mb4 X'%X'", text)
	case d == SQLite || !strings.ContainsAny(text, "\\\n\r\x00"):
		return enclose(text, "'")
	case d == MySQL:
		return fmt.Sprintf("_utf8mb4 X'%X'", text)
	}
	return "E" + enclose(postgresEscapes.Replace(text), "'")
}

func enclose(text, quote string) string {
	return quote + strings.ReplaceAll(text, quote, quote+quote) + quote
}
