//go:build unix

package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/pgclients"
)

const (
	tryToAddColumn = "BEGIN " + addColumn + " EXCEPTION WHEN duplicate_table THEN NULL; WHEN division_by_zero OR OTHERS THEN NULL; END"
	columnIsThere  = "pg_attribute WHERE attrelid = 'orders'::regclass AND attname = 'note'"
)

func TestBlockThatCatchesEverythingStillGivesWayAndTriesAgain(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		blocks := []string{
			"DO $x$ " + tryToAddColumn + " $x$;",
			"DO LANGUAGE plpgsql 'BEGIN PERFORM ''it''''s''; " + tryToAddColumn + "; EXCEPTION WHEN OTHERS THEN NULL; END';",
			"DO $$ BEGIN DROP TABLE IF EXISTS absent; " + tryToAddColumn + "; END $$;",
		}
		if !p.oneTransaction {
			blocks = append(blocks, "DO $$ BEGIN COMMIT; "+tryToAddColumn+"; END $$;")
		}
		for _, block := range blocks {
			d := newDatabase(t)
			d.install(p)
			reader := d.begin("TABLE orders")
			r := p.start(t, pick(dice(t), pgclients.All).Open(t, d.url), []string{block})
			awaitEvent[engine.Retrying](r, 1)
			reader.commit()
			r.succeeds()
			require.True(t, d.exists(columnIsThere), block)
		}
	})
}

func TestBlockThatNamesTheTimeoutGetsIt(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.install(sqlqueuePolicy)
	reader := d.begin("TABLE orders")
	block := "DO $$ BEGIN " + addColumn + " EXCEPTION WHEN lock_not_available THEN NULL; WHEN OTHERS THEN NULL; END $$;"
	sqlqueuePolicy.start(t, pgclients.Pgx.Open(t, d.url), []string{block}).succeeds()
	reader.commit()
	require.False(t, d.exists(columnIsThere))
}

func TestFunctionThatCatchesEverythingWaitsForItsLock(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		for _, call := range []string{"SELECT rig.try(); SELECT rig.try();", "DO $$ BEGIN PERFORM rig.try(); END $$;"} {
			d := newDatabase(t)
			d.install(p)
			d.exec("CREATE FUNCTION rig.try() RETURNS void LANGUAGE plpgsql AS $$ " + tryToAddColumn + " $$; CREATE TABLE other AS SELECT 1 n")
			reader, writer := d.begin("TABLE orders"), d.begin("UPDATE other SET n = 2")
			r := p.start(t, pick(dice(t), pgclients.All).Open(t, d.url), []string{call + "UPDATE other SET n = 3;"})
			d.awaitQueue("orders")
			d.throughout("200ms", func() { require.True(t, d.exists(queued("orders"))) })
			reader.commit()

			awaitEvent[engine.Retrying](r, 1) // the next statement has the budget again
			writer.commit()
			r.succeeds()
			require.True(t, d.exists(columnIsThere), call)
		}
	})
}

func TestNamingAFunctionThatCatchesEverythingKeepsTheBudget(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.install(sqlqueuePolicy)
	d.exec("CREATE FUNCTION rig.quiet() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; EXCEPTION WHEN OTHERS THEN RETURN NEW; END'")
	writer := d.begin("DELETE FROM orders WHERE false")
	r := sqlqueuePolicy.start(t, pgclients.Pgx.Open(t, d.url),
		[]string{"DO $$ BEGIN CREATE TRIGGER quiet AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION rig.quiet(); END $$;"})
	awaitEvent[engine.Retrying](r, 1)
	writer.commit()
	r.succeeds()
}

func TestBlockThatCatchesEverythingKeepsItsMeaningAndItsPositions(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.install(sqlqueuePolicy)
	drv := pgclients.Pgx.Open(t, d.url)
	const opening = "DO $$ DECLARE others int := 1; BEGIN\n" + tryToAddColumn + ";\n"
	err := sqlqueuePolicy.start(t, drv, []string{opening + "  SELEC 'é'; END $$;"}).fails()
	require.ErrorContains(t, err, sqlqueuePolicy.file(2)+":4:3:")
	sqlqueuePolicy.start(t, drv, []string{opening + "CASE WHEN false THEN NULL; WHEN others > 0 THEN NULL; END CASE; END $$;"}).succeeds()
}
