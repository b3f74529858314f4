package pgcatalog_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Most of these change the description of a relation that they do not name.
var distantEdits = strings.Split(strings.TrimSpace(`
CREATE SCHEMA far; CREATE TYPE far.e AS ENUM ('a'); CREATE SEQUENCE far.s; CREATE COLLATION far.c FROM "C"
CREATE FUNCTION far.f() RETURNS int IMMUTABLE RETURN 1; CREATE DOMAIN far.d AS int; CREATE TYPE far.p AS (a int)
CREATE TABLE far.t (id int PRIMARY KEY); CREATE TABLE refers (id int REFERENCES far.t)
CREATE TABLE of_enum (e far.e DEFAULT 'a'); CREATE TABLE of_enums (e far.e[] DEFAULT '{a}')
CREATE TABLE of_function (n int DEFAULT far.f()); CREATE TABLE of_sequence (n int DEFAULT nextval('far.s'))
CREATE TABLE of_domain (d far.d); CREATE TABLE of_row (p far.p DEFAULT '(1)')
CREATE TABLE of_text (s text COLLATE far.c)
CREATE VIEW looks AS SELECT id FROM far.t; CREATE TABLE guarded ()
CREATE POLICY p ON guarded USING (1 IN (TABLE looks))
ALTER TABLE far.t RENAME id TO key
ALTER TABLE far.t RENAME TO u
ALTER TABLE far.u RENAME CONSTRAINT t_pkey TO u_pkey
ALTER TABLE far.u DISABLE TRIGGER ALL
ALTER TABLE refers RENAME CONSTRAINT refers_id_fkey TO fk
ALTER VIEW looks RENAME TO sees
ALTER TYPE far.e RENAME VALUE 'a' TO 'b'
ALTER TYPE far.e RENAME TO g
ALTER FUNCTION far.f VOLATILE
ALTER FUNCTION far.f RENAME TO h
ALTER SEQUENCE far.s RENAME TO z
ALTER SEQUENCE far.z SET SCHEMA public
ALTER SEQUENCE z OWNED BY of_sequence.n
ALTER TABLE of_sequence RENAME n TO m
ALTER SEQUENCE z OWNED BY NONE
ALTER DOMAIN far.d SET NOT NULL
ALTER TYPE far.p ADD ATTRIBUTE b int
ALTER COLLATION far.c RENAME TO k
ALTER SCHEMA far RENAME TO near
COMMENT ON CONSTRAINT fk ON refers IS 'one'
COMMENT ON CONSTRAINT fk ON refers IS NULL
ALTER TABLE of_text SET (toast.autovacuum_enabled = false)
CREATE TABLE offspring (id int); ALTER TABLE offspring INHERIT refers
ALTER TABLE offspring NO INHERIT refers
ALTER EXTENSION plpgsql ADD TABLE offspring
ALTER EXTENSION plpgsql DROP TABLE offspring
DROP TABLE near.u CASCADE`), "\n")

func TestARereadGivesWhatAWholeReadDoes(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	var reader pgcatalog.Rereader
	reread := func(sql string) schema.Snapshot {
		whole := after(t, conn, sql)
		again, err := reader.Read(t.Context(), conn)
		require.NoError(t, err)
		for key := range whole {
			require.Equal(t, whole[key], again[key], sql)
		}
		require.Len(t, again, len(whole), sql)
		return again
	}
	reread(base)
	for _, sql := range slices.Concat(edits, distantEdits) {
		reread(sql)
	}

	kept := schema.Key{Kind: schema.Table, Name: "public.of_enum"}
	changed := schema.Key{Kind: schema.Table, Name: "public.offspring"}
	before, during, undone := reread("SELECT"), reread("BEGIN; ALTER TABLE offspring ADD n int"), reread("ROLLBACK")
	require.Same(t, before[kept], during[kept])
	require.NotSame(t, before[changed], during[changed])
	require.Same(t, before[changed], undone[changed])
}
