package sqltext_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

func ExampleDialect_Parse() {
	script, err := sqltext.Postgres.Parse("0002_notes.sql", `-- Notes.
ALTER TABLE orders ADD note text DEFAULT ';';
DO $$ BEGIN PERFORM 1; END $$;`)
	if err != nil {
		log.Fatal(err)
	}
	for _, statement := range script.Statements {
		fmt.Println(statement.Line, statement.SQL)
	}
	// Output:
	// 2 ALTER TABLE orders ADD note text DEFAULT ';'
	// 3 DO $$ BEGIN PERFORM 1; END $$
}

func ExampleDialect_Checksum() {
	before := sqltext.Postgres.Checksum("UPDATE t SET a=1")
	fmt.Println(before == sqltext.Postgres.Checksum("UPDATE t\r\n   SET a = 1; -- reformatted"))
	fmt.Println(before == sqltext.Postgres.Checksum("UPDATE t SET a=2"))
	// Output:
	// true
	// false
}

func ExampleScript_InOneTransaction() {
	script, err := sqltext.Postgres.Parse("0003_fill.sql", "UPDATE t SET a = 1;\nCOMMIT;")
	if err != nil {
		log.Fatal(err)
	}
	_, err = script.InOneTransaction()
	fmt.Println(strings.ReplaceAll(err.Error(), ": ", ":\n"))
	// Output:
	// 0003_fill.sql:2:1:
	// COMMIT would interfere with the transaction that the migration runs in:
	// remove it (only one BEGIN and COMMIT around the whole file are accepted)
}

func ExampleStatement_Position() {
	statement := sqltext.Statement{SQL: "SELECT id,\n  nope FROM users", Line: 7, Column: 1}
	line, column, text := statement.Position(14)
	fmt.Printf("%d | %s\n  | %*s\n", line, text, column, "^")
	// Output:
	// 8 |   nope FROM users
	//   |   ^
}
