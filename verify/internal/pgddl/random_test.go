package pgddl_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// A random schema is a start, and then edits of which the server takes those that make
// sense. Each <a|b> is a choice, and each $x a name or a type that holds for the edit.
// Every type takes the value '1' and every constraint allows it, so rows fit any schema.
const randomStart = `
CREATE TYPE e AS ENUM ('1', 'a'); CREATE DOMAIN d AS int;
CREATE FUNCTION f(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TABLE t1 (a int PRIMARY KEY, b int, c text);
CREATE TABLE t2 (a serial PRIMARY KEY, b e, c d);
CREATE TABLE t3 (a int NOT NULL, b varchar(5)) PARTITION BY LIST (a);
CREATE TABLE t4 PARTITION OF t3 DEFAULT`

var randomEdits = strings.Split(strings.TrimSpace(`
CREATE TABLE $t (a <int|bigint|serial> <PRIMARY KEY|NOT NULL>, b $y)
CREATE TABLE $t () INHERITS ($u)
CREATE TABLE $t PARTITION OF $u FOR VALUES IN (<2|3>)
DROP TABLE $t CASCADE
ALTER TABLE $t <ATTACH PARTITION $u FOR VALUES IN (<2|3>)|DETACH PARTITION $u|INHERIT $u|NO INHERIT $u>
ALTER TABLE $t ADD $c $y <|NOT NULL|DEFAULT '1'|UNIQUE>
ALTER TABLE $t ADD $c $y
ALTER TABLE $t ADD $c int GENERATED ALWAYS AS (<f(1)|length($k::text)>) STORED
ALTER TABLE $t DROP $c CASCADE
ALTER TABLE $t ALTER $c TYPE $y USING $c::text::$y
ALTER TABLE $t DROP $c CASCADE; ALTER TABLE $t ADD $c $y
ALTER TABLE $t ALTER $c <SET NOT NULL|DROP NOT NULL|SET DEFAULT '1'|SET DEFAULT f(1)|DROP DEFAULT|SET STATISTICS 5>
ALTER TABLE $t ALTER $c <ADD GENERATED ALWAYS AS IDENTITY|DROP IDENTITY|SET DEFAULT nextval('s')|SET STORAGE MAIN>
CREATE SEQUENCE s <|AS int|CACHE 2> <|OWNED BY $t.$c>
<DROP SEQUENCE s CASCADE|ALTER SEQUENCE s OWNED BY $t.$c>
ALTER TABLE $t ADD <|CONSTRAINT $n> <PRIMARY KEY ($c)|UNIQUE ($c)|UNIQUE (a, b)>
ALTER TABLE $t ADD <|CONSTRAINT $n> CHECK (<$c <> '2'|$c IN ('1', 'a')|f($c) > 0>) <|NOT VALID>
ALTER TABLE $t ADD <|CONSTRAINT $n> FOREIGN KEY ($c) REFERENCES $u ($k) <|ON DELETE CASCADE|DEFERRABLE>
ALTER TABLE $t ADD <|CONSTRAINT $n> FOREIGN KEY ($c) REFERENCES $u
ALTER TABLE $t DROP CONSTRAINT <$n|$t_pkey> CASCADE
CREATE <|UNIQUE> INDEX <|$n> ON $t (<$c|$c, $k|f($c)>) <|WHERE $k = '1'>
<DROP INDEX $n CASCADE|ALTER INDEX $n RENAME TO $m|COMMENT ON INDEX $n IS 'x'>
ALTER TABLE $t <REPLICA IDENTITY FULL|REPLICA IDENTITY USING INDEX $n|CLUSTER ON $n|SET (fillfactor = 50)>
CREATE <|MATERIALIZED> VIEW $v AS SELECT $c <|, f(1)> FROM <$t|$t|$w> <|GROUP BY a>
CREATE OR REPLACE VIEW $v AS SELECT <a|a, b|*> FROM $t
DROP <|MATERIALIZED> VIEW $v CASCADE
DROP FUNCTION f CASCADE; CREATE FUNCTION f(<n|m> <int|int8>) RETURNS <int|int2> IMMUTABLE LANGUAGE sql AS 'SELECT 1'
CREATE OR REPLACE FUNCTION h(<|x $y>) RETURNS <SETOF $t|SETOF $v> LANGUAGE plpgsql AS 'BEGIN END'
CREATE OR REPLACE FUNCTION k() RETURNS text BEGIN ATOMIC SELECT $c::text FROM <$t|$v>; END
CREATE OR REPLACE TRIGGER $n BEFORE <INSERT|UPDATE OF $c> ON $t FOR EACH ROW <|WHEN (new.$k = '1')> EXECUTE FUNCTION g()
CREATE POLICY $n ON $t <|FOR SELECT> USING (<$c = '1'|f(1) = 1|EXISTS (SELECT $k FROM $v)>)
CREATE STATISTICS $n ON a, b FROM $t
ALTER TYPE e ADD VALUE '<b|c>' <|BEFORE 'a'>
DROP TYPE e CASCADE; CREATE TYPE e AS ENUM (<'a', '1'|'1', 'a', 'z'>); ALTER TABLE $t ADD IF NOT EXISTS $c e
DROP DOMAIN d CASCADE; CREATE DOMAIN d AS <int|bigint|e>; ALTER TABLE $t ADD IF NOT EXISTS $c d
ALTER DOMAIN d <SET DEFAULT '1'|SET DEFAULT f(1)|ADD CHECK (VALUE::text <> '2')>
<GRANT|GRANT> SELECT <|($c)> ON <$t|$v> TO pg_monitor
COMMENT ON <TABLE $t|COLUMN $t.$c|VIEW $v|FUNCTION f|TYPE e|CONSTRAINT $n ON $t> IS '<x|y>'
ALTER DEFAULT PRIVILEGES <|IN SCHEMA public> GRANT <SELECT ON TABLES|USAGE ON SEQUENCES> TO pg_monitor`), "\n")

var (
	choice      = regexp.MustCompile(`<((?:[^<>|]| <> | > )*(?:\|(?:[^<>|]| <> | > )*)+)>`)
	randomNames = [][]string{
		{"$t", "t1", "t2", "t3", "t4", "t5"}, {"$u", "t1", "t2", "t3", "t5"}, {"$c", "a", "b", "c", "x"},
		{"$k", "a", "b", "c"},
		{"$v", "v1", "v2"}, {"$w", "v1", "v2"}, {"$n", "n1", "n2"}, {"$m", "n1", "n2"},
		{"$y", "int", "bigint", "text", "varchar(5)", "varchar(9)", "e", "d"},
	}
)

func randomEdit(random *rand.Rand) string {
	edit := randomEdits[random.IntN(len(randomEdits))]
	for choice.MatchString(edit) {
		edit = choice.ReplaceAllStringFunc(edit, func(text string) string {
			options := strings.Split(text[1:len(text)-1], "|")
			return options[random.IntN(len(options))]
		})
	}
	for _, names := range randomNames {
		edit = strings.ReplaceAll(edit, names[0], names[1+random.IntN(len(names)-1)])
	}
	return edit
}

// edit tries some edits, and returns those that the server took.
func (db *database) edit(random *rand.Rand, count int) (taken string) {
	for range count {
		if edit := randomEdit(random); db.try(edit) == nil {
			taken += edit + ";\n"
		}
	}
	return taken
}

// TestRandomSchemas takes two schemas to each other, and asks pg_dump whether they arrived.
// PAWL_SEEDS=1-500 runs a longer series, and PAWL_SEEDS=134 one seed.
func TestRandomSchemas(t *testing.T) {
	t.Parallel()
	low, high, _ := strings.Cut(cmp.Or(os.Getenv("PAWL_SEEDS"), "1-14"), "-")
	first, err := strconv.ParseUint(low, 10, 64)
	require.NoError(t, err)
	last, err := strconv.ParseUint(cmp.Or(high, low), 10, 64)
	require.NoError(t, err)
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			a, b := newDatabase(t), newDatabase(t)
			for _, db := range []*database{a, b} {
				db.exec(randomStart)
				if shared := db.edit(rand.New(rand.NewPCG(seed, 0)), 50); db == a {
					t.Logf("both:\n%s", shared)
				}
			}
			random := rand.New(rand.NewPCG(seed, 1))
			t.Logf("a:\n%s\nb:\n%s", a.edit(random, 15), b.edit(random, 30))

			schemaA, schemaB, dumpA, dumpB := a.read(), b.read(), a.pgDump(), b.pgDump()
			a.arrivesAt(schemaB, dumpB)
			b.arrivesAt(schemaA, dumpA)
		})
	}
}

func (db *database) arrivesAt(wanted schema.Snapshot, dump string) {
	from, options := db.read(), usual
	options.Values = map[string]string{}
	for key, o := range wanted {
		if o.Column != nil && from[key] == nil {
			options.Values[o.Name] = "'1'"
		}
	}
	rowsSQL := db.fill(from, wanted)
	before := db.query(rowsSQL)

	changes, err := pgddl.Plan(from, wanted, options)
	if err != nil && strings.Contains(err.Error(), "in two migrations") {
		db.t.Skip(err)
	}
	require.NoError(db.t, err)
	err = db.apply(changes)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(refusal.Code, "23") {
		db.t.Skip("the rows do not fit: ", err)
	}
	require.NoError(db.t, err, annotated(changes))
	db.requireSchema(wanted, annotated(changes))
	require.Equal(db.t, inAnyOrder(dump), inAnyOrder(db.pgDump()), annotated(changes))
	require.Equal(db.t, before, db.query(rowsSQL), annotated(changes))
}

// fill gives each table a row if it takes one, and returns queries for the values that must last.
func (db *database) fill(from, to schema.Snapshot) (queries string) {
	parts := from.Parts()
	for _, table := range parts[""] {
		if table.Table == nil || table.Table.PartitionBy != "" {
			continue
		}
		values, kept := []string{}, []string{"1"}
		for _, column := range parts[table.Name] {
			if column.Column == nil {
				continue
			}
			if values = append(values, "'1'"); column.Column.IsGenerated() {
				values[len(values)-1] = "DEFAULT"
			} else if now := to[column.Key()]; now != nil && !now.Column.IsGenerated() {
				kept = append(kept, column.Local)
			}
		}
		insert := fmt.Sprintf("INSERT INTO %s OVERRIDING SYSTEM VALUE VALUES (%s)", table.Name,
			strings.Join(values, ", "))
		if now := to[table.Key()]; db.try(insert) == nil && now != nil && now.Table.PartitionBy == "" {
			queries += fmt.Sprintf("SELECT %s FROM ONLY %s;", strings.Join(kept, ", "), table.Name)
		}
	}
	return queries
}
