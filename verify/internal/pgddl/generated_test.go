package pgddl_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// randomFamily returns statements that link four tables, and give them a column c in various ways.
// The server refuses many of them.
func randomFamily(r *rand.Rand) (statements []string) {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	column := func() string {
		return "c int" + pick("", " GENERATED ALWAYS AS (a * 2) STORED", " GENERATED ALWAYS AS (a * 3) STORED")
	}
	parted := r.IntN(4) == 0
	names := []string{"p", "q", "t", "u"}
	r.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for i, name := range names {
		create := "CREATE TABLE " + name + " (a int" + pick("", ", "+column()) + ")"
		switch {
		case parted:
			create += " PARTITION BY LIST (a)"
		case i > 0:
			create += pick("", " INHERITS ("+pick(names[:i]...)+")", " INHERITS ("+names[i-1]+", "+names[0]+")")
		}
		statements = append(statements, create)
	}
	for range 6 {
		link := "INHERIT " + pick(names...)
		if parted {
			link = "ATTACH PARTITION " + pick(names...) + " DEFAULT"
		}
		statements = append(statements, "ALTER TABLE "+pick(names...)+" "+pick(link, "ADD "+column()))
	}
	return statements
}

func TestADumpOfChildrenWithTheirOwnExpressionsIsRightOrRefused(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	for seed := range uint64(160) {
		var history strings.Builder
		db.exec("BEGIN")
		for _, statement := range randomFamily(rand.New(rand.NewPCG(seed, 0))) {
			if db.try("SAVEPOINT s; "+statement) == nil {
				history.WriteString(statement + ";\n")
			} else {
				db.exec("ROLLBACK TO s")
			}
		}
		wanted := db.read()
		db.exec("ROLLBACK")

		var dump strings.Builder
		if err := pgddl.Dump(&dump, wanted, usual); err != nil {
			require.ErrorContains(t, err, "no order works: change the schema", history.String())
			continue
		}
		require.Empty(t, schema.Diff(db.after(dump.String()), wanted), "%s\n%s", &history, &dump)
	}
}

func TestADumpKeepsAPartitionsOwnExpression(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	const tables = `CREATE TABLE p (a int, c int%s) PARTITION BY LIST (a);
		CREATE TABLE t (a int, c int GENERATED ALWAYS AS (a * 2) STORED); ALTER TABLE p ATTACH PARTITION t DEFAULT`
	// From PostgreSQL 16 on, the parent's column has to be generated too. Before, it must not be.
	parent := ""
	if db.query("SELECT current_setting('server_version_num')::int >= 160000") == "[t]\n" {
		parent = " GENERATED ALWAYS AS (a * 3) STORED"
	}
	db.exec(dumped(t, db.after(fmt.Sprintf(tables, parent)), usual))
	require.Equal(t, "[10]\n", db.query("INSERT INTO t (a) VALUES (5) RETURNING c"))
}
