// Package oracle has only tests. They hold pawl to the database's own shell:
// psql, sqlite3 or mariadb, with a session for each file.
//
// Each subtest generates a history of files, splits it into runs, and disturbs
// those with lock holders, typos, cuts, cancellations and kills. Some runs go
// through a plan and the shell. Whenever a run stops, the database must equal the
// shell's after just the statements that pawl says have run. A history ends with
// the shell's rows and schema, or with a refusal of a known kind. Too many
// refusals fail the test.
//
// PAWL_HISTORIES is the number of histories, over all three backends. PAWL_SEED
// repeats the choices of an earlier run, though not the machine's timing. To
// replay one history, name it:
//
//	PAWL_SEED=7 PAWL_HISTORIES=5000 go test -run 'TestSQLite/^1234$' ./internal/testkit/oracle
package oracle
