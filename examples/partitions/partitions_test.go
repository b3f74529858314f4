package partitions_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/examples/partitions"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

func withEvents(t *testing.T) (url string) {
	url = pgtest.Database(t)
	pgclients.Exec(t, url, "CREATE TABLE events (at TIMESTAMPTZ NOT NULL) PARTITION BY RANGE (at)")
	return url
}

func keeperOn(t *testing.T, url, day string, options ...engine.Option) *engine.Engine {
	now, err := time.Parse(time.DateOnly, day)
	require.NoError(t, err)
	options = append(options, partitions.WithClock(func() time.Time { return now }))
	keeper, err := partitions.New(pgclients.Pgx.Open(t, url), source.Dir("testdata"), options...)
	require.NoError(t, err)
	return keeper
}

func made(t *testing.T, keeper *engine.Engine) (months []string) {
	result, err := keeper.Migrate(t.Context())
	require.NoError(t, err)
	for _, step := range result.Steps {
		months = append(months, step.Name)
	}
	return months
}

func TestFollowsTheCalendar(t *testing.T) {
	url := withEvents(t)
	december := keeperOn(t, url, "2030-12-31")
	require.ErrorIs(t, december.Check(t.Context()), engine.ErrSchemaMissing)
	require.Equal(t, []string{"2030_12", "2031_01", "2031_02"}, made(t, december))
	require.Empty(t, made(t, december))
	require.Equal(t, "events_2031_02",
		pgclients.Text(t, url, "INSERT INTO events VALUES ('2031-02-28 23:59:59.9+00') RETURNING tableoid::regclass"))

	january := keeperOn(t, url, "2031-01-01")
	require.NoError(t, january.Check(t.Context()))
	require.Equal(t, []string{"2031_03"}, made(t, january))

	afterALongStop := keeperOn(t, url, "2031-08-15", partitions.WithMonthsAhead(0))
	require.ErrorIs(t, afterALongStop.Check(t.Context()), engine.ErrSchemaBehind)
	require.Equal(t, []string{"2031_08"}, made(t, afterALongStop))
}

func TestReplicasMakeEachMonthOnce(t *testing.T) {
	url := withEvents(t)
	var replicas sync.WaitGroup
	var steps atomic.Int64
	for range 8 {
		keeper := keeperOn(t, url, "2030-06-01")
		replicas.Go(func() {
			result, err := keeper.Migrate(t.Context())
			assert.NoError(t, err)
			steps.Add(int64(len(result.Steps)))
		})
	}
	replicas.Wait()
	require.EqualValues(t, 3, steps.Load())
}

func TestStepsAsideForAReader(t *testing.T) {
	url := withEvents(t)
	reader, err := pgclients.Connect(t, url).Begin(t.Context())
	require.NoError(t, err)
	_, err = reader.Exec(t.Context(), "SELECT FROM events")
	require.NoError(t, err)

	endReader := sync.OnceFunc(func() { assert.NoError(t, reader.Commit(t.Context())) })
	result, err := keeperOn(t, url, "2030-06-01", engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.Retrying); ok {
			endReader()
		}
	})).Migrate(t.Context())
	require.NoError(t, err)
	require.Positive(t, result.Retries)
	require.EqualValues(t, 203008, result.To)
}

func TestAMonthThatFailsLeavesTheEarlierOnes(t *testing.T) {
	url := withEvents(t)
	pgclients.Exec(t, url, "CREATE TABLE events_2030_07 ()")
	keeper := keeperOn(t, url, "2030-06-01")
	_, err := keeper.Migrate(t.Context())
	var refused *driver.StatementError
	require.ErrorAs(t, err, &refused)
	require.Contains(t, refused.Location(), "month.sql:1:")

	status, err := keeper.Status(t.Context())
	require.NoError(t, err)
	require.NoError(t, status.Gate)
	var states []engine.State
	for _, month := range status.Migrations {
		states = append(states, month.State)
	}
	require.Equal(t, []engine.State{engine.Applied, engine.Pending, engine.Pending}, states)

	var plan strings.Builder
	require.NoError(t, keeper.Plan(t.Context(), &plan))
	require.Contains(t, plan.String(), "FROM ('2030-07-01 00:00+00') TO ('2030-08-01 00:00+00')")
	require.NotContains(t, plan.String(), "events_2030_06")
}

func TestNewRefusesBadInput(t *testing.T) {
	_, err := partitions.New(postgres.Offline(), source.Dir(t.TempDir()))
	require.ErrorContains(t, err, "month.sql")
	_, err = partitions.New(postgres.Offline(), source.Dir("testdata"), partitions.WithMonthsAhead(-1))
	require.ErrorContains(t, err, "cannot be negative")
	_, err = partitions.New(postgres.Offline(), source.Dir("testdata"), sqlqueue.WithMigrate())
	require.ErrorContains(t, err, "another policy")
}
