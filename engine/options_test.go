package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConfigure(t *testing.T) {
	type mine struct{ table string }
	type theirs struct{}

	var settings mine
	config, err := Configure(&settings, []Option{
		{}, WithSchema("app"), PolicyOption(func(s *mine) { s.table = "versions" }),
	})
	require.NoError(t, err)
	assert.Equal(t, "app", config.schema)
	assert.Equal(t, "versions", settings.table)

	config, err = Configure(&settings, []Option{
		WithLockBudget(LockBudget{GiveUpAfter: time.Hour}),
		WithLockBudget(LockBudget{MaxWait: time.Second}),
	})
	require.NoError(t, err)
	assert.Equal(t, LockBudget{50 * time.Millisecond, time.Second, time.Hour}, config.budget)

	for want, option := range map[string]Option{
		"another policy": PolicyOption(func(*theirs) {}),
		"lock budget":    WithLockBudget(LockBudget{FirstWait: time.Second, MaxWait: time.Millisecond}),
		"idle timeout":   WithIdleTimeout(0),
		"file size":      WithMaxFileSize(-1),
	} {
		_, err := Configure(&settings, []Option{option})
		assert.ErrorContains(t, err, want)
	}
}

func TestTheWaitDoublesUpToItsMaximum(t *testing.T) {
	waits := func(budget LockBudget) (millis []int64) {
		config, err := Configure(new(struct{}), []Option{WithLockBudget(budget)})
		require.NoError(t, err)
		for _, doublings := range []int{0, 1, 2, 3, 4, 5, 500} {
			millis = append(millis, (&retries{doublings: doublings}).wait(config.budget).Milliseconds())
		}
		return millis
	}
	assert.Equal(t, []int64{50, 100, 200, 400, 800, 800, 800}, waits(LockBudget{}))
	assert.Equal(t, []int64{20, 20, 20, 20, 20, 20, 20}, waits(LockBudget{MaxWait: 20 * time.Millisecond}))
	assert.Equal(t, []int64{2000, 2000, 2000, 2000, 2000, 2000, 2000}, waits(LockBudget{FirstWait: 2 * time.Second}))
}

func TestLockKeyIsFNV1a(t *testing.T) {
	assert.Equal(t, uint64(0x85944171f73967e8), uint64(LockKey("foobar")))
}
