package stepwise_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/stepwise"
)

// accounts has each migration's, in order.
func (d *database) accounts(f files) (accounts []*driver.Account) {
	d.t.Helper()
	status, err := d.migrator(f).Status(d.t.Context())
	require.NoError(d.t, err)
	for _, migration := range status.Migrations {
		accounts = append(accounts, migration.Account)
	}
	return accounts
}

func (d *database) dropAccountColumns() {
	for _, column := range list("applied_by", "applied_host", "applied_build", "finished_at", "duration_us") {
		d.exec("ALTER TABLE pawl_migrations DROP COLUMN " + column)
	}
}

func TestARecordSaysWhoAppliedIt(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		f := files{"1_adopted.sql": "SELECT 1", "2_log.sql": createLog}
		_, err := d.migrator(f, engine.WithBuildName("baseline")).Baseline(t.Context(), 1, nil)
		require.NoError(t, err)
		d.migrate(f, engine.WithBuildName("it's v1\x00"))

		f["2_log.sql"] += "; SELECT 2"
		_, err = d.migrator(f, engine.WithBuildName("repair")).Repair(t.Context(), nil)
		require.NoError(t, err)

		host, _ := os.Hostname()
		accounts := d.accounts(f)
		assert.Equal(t, driver.Program{Host: host, Build: "baseline"}, accounts[0].Program)
		assert.Zero(t, accounts[0].Duration, "nothing ran")
		assert.Equal(t, driver.Program{Host: host, Build: "it's v1?"}, accounts[1].Program)
		assert.NotEmpty(t, accounts[1].Role)
		assert.Positive(t, accounts[1].Duration)
	})
}

func TestATableWithoutAccountsGainsThemWithItsNextRecord(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		f := files{"1_log.sql": createLog}
		d.migrate(f)
		d.dropAccountColumns()
		assert.Empty(t, d.migrate(f))
		assert.Nil(t, d.accounts(f)[0])

		f["2_row.sql"] = "INSERT INTO log VALUES (1)"
		d.migrate(f)
		accounts := d.accounts(f)
		assert.Nil(t, accounts[0])
		assert.NotNil(t, accounts[1])

		// This is what an older build does as it runs a repeatable file again.
		d.exec("UPDATE pawl_migrations SET applied_at = '2037-01-01 00:00:00'")
		assert.Nil(t, d.accounts(f)[1])
	})
}

func TestARoleThatCannotWidenTheTableStillMigrates(t *testing.T) {
	t.Parallel()
	d, f := onPostgres(t), files{"1_log.sql": createLog}
	d.migrate(f)
	d.dropAccountColumns()
	role, url := pgtest.Role(t, d.url)
	d.exec("GRANT ALL ON log, pawl_migrations TO " + role)

	f["2_row.sql"] = "INSERT INTO log VALUES (1)"
	assert.Equal(t, list("2_row.sql"), open(t, "pgx", url, pgxdriver.FromDB).migrate(f))
}

// The server sleeps for at least as long as it is asked to, so no load can break these bounds.
func TestTheDurationCoversEveryPartOfAFile(t *testing.T) {
	t.Parallel()
	const sleep = "SELECT pg_sleep(0.03);\n"
	f := files{
		"1_one.sql":   sleep,
		"2_parts.sql": "BEGIN;\n" + sleep + "COMMIT;\nBEGIN;\n" + sleep + "COMMIT;",
		"3_bare.sql":  "-- +goose NO TRANSACTION\n-- +goose Up\n" + sleep + sleep + sleep,
	}
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) {
		d := onPostgres(t)
		d.through(t, c, d.url, 2).migrate(f)
		for i, account := range d.accounts(f) {
			assert.GreaterOrEqual(t, account.Duration, time.Duration(i+1)*30*time.Millisecond, i+1)
		}
	})
}

func TestEventsCarryTheContextAndEndInACommitOrAFailure(t *testing.T) {
	type key struct{}
	eachBackend(t, func(t *testing.T, d *database) {
		var outcomes []engine.Event
		listen := engine.WithListener(func(ctx context.Context, event engine.Event) {
			assert.Equal(t, "trace", ctx.Value(key{}))
			switch event := event.(type) {
			case engine.Failed:
				event.Duration = 0
				outcomes = append(outcomes, event)
			case engine.Committed:
				outcomes = append(outcomes, event)
			}
		})
		ctx, f := context.WithValue(t.Context(), key{}, "trace"), files{"1_log.sql": createLog, "2_bad.sql": "SELECT typo"}
		result, err := d.migrator(f, listen).Migrate(ctx)
		bad := engine.Started{Step: engine.Step{Version: 2, Name: "2_bad.sql", RecordedAs: "bad"}, Number: 2, Total: 2}
		assert.Equal(t, []engine.Event{
			engine.Committed{Steps: result.Steps, Version: 1}, engine.Failed{Started: bad, Err: err},
		}, outcomes)

		outcomes = nil
		_, err = d.migrator(f.with("1_log.sql", "SELECT 1"), listen).Migrate(ctx)
		require.ErrorIs(t, err, engine.ErrChecksumMismatch)
		assert.Equal(t, []engine.Event{engine.Failed{Err: err}}, outcomes)
	})
}

func TestAPlanStopsAtAVersion(t *testing.T) {
	t.Parallel()
	d, f := onSQLite(t), files{"1_a.sql": "SELECT 'a'", "2_b.sql": "SELECT 'b'", "3_c.sql": "SELECT 'c'"}
	var live, offline strings.Builder
	require.NoError(t, d.migrator(f).PlanTo(t.Context(), &live, 2))
	require.NoError(t, d.migrator(f).PlanBetween(t.Context(), &offline, 1, 2))
	assert.Contains(t, live.String(), "from version 0 to version 2")
	assert.Contains(t, offline.String(), "from version 1 to version 2")
	assert.NotContains(t, live.String()+offline.String(), "'c'")
	require.Error(t, d.migrator(f).PlanTo(t.Context(), &live, 4))
}

func TestATimestampStartsANewNumbering(t *testing.T) {
	now := time.Date(2027, 1, 2, 15, 4, 5, 0, time.FixedZone("", 3600))
	for last, want := range map[string]string{
		"0007_a.sql": "20270102140405_b.sql", "20280101000000_a.sql": "20280101000001_b.sql",
	} {
		made, err := stepwise.NewTimestampedFiles(files{last: "SELECT 1"}.source(), "b", now)
		require.NoError(t, err)
		assert.Contains(t, made, want)
	}
}
