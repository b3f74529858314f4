package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The file is a stored format: a key may be added to it, and none changed.
func TestEveryKey(t *testing.T) {
	s, err := Load("testdata/pawl.toml")
	require.NoError(t, err)
	assert.Equal(t, Settings{
		Policy: "mapbroker", Dir: filepath.FromSlash("testdata/db/schema"),
		URL: "postgres://app@localhost/app", Schema: "app", Table: "versions",
		MaxFileSize: Size{128 << 20}, IdleTimeout: Duration{20 * time.Second}, StandbyWait: Duration{time.Minute},
		LockBudget: LockBudget{Duration{100 * time.Millisecond}, Duration{2 * time.Second}, Duration{10 * time.Minute}},
		MapBroker: MapBroker{
			NumShards: 16, RestoreAllFunctions: true, KeepNewerFunctions: true,
			Variants: Variants{
				{Prefix: "cf_map_", Placeholders: map[string]string{"__DATA_TYPE__": "JSONB", "__EMPTY__": "'{}'"}},
			},
		},
		Stepwise: Stepwise{OutOfOrder: true, AdoptedTable: "old_versions"},
		Verify:   Verify{Setup: filepath.FromSlash("testdata/db/setup.sql"), HotTables: []string{"orders", "events_*"}},
		Drift:    Drift{Ignore: []string{"events_20*"}},
		Base:     "testdata", URLBase: "testdata",
	}, s)
}

func load(t *testing.T, text string) (Settings, error) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile(FileName, []byte(text), 0o666))
	return Load(FileName)
}

func TestSizeCanBeABareNumber(t *testing.T) {
	s, err := load(t, "max_file_size = 1000")
	require.NoError(t, err)
	assert.Equal(t, Size{1000}, s.MaxFileSize)
}

func TestFaultsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"\npolicy = sqlqueue":                 `pawl.toml:2:`,
		"dir = 'a'\ndir = 'b'":                `pawl.toml:2:`,
		"[mapbroker]\nnum_shards = 'many'":    `pawl.toml:2:`,
		"[lock_budget]\nfirst_wait = 50":      `pawl.toml:2: expected a time with its unit`,
		"\nidle_timeout = 5\n\ndir = 'a'\n":   `pawl.toml:2: expected a time with its unit`,
		"idle_timeout = '-1s'":                `pawl.toml:1:16: expected a time with its unit`,
		"max_file_size = '9999999999999GiB'":  `expected a number of bytes`,
		"num_shards = 4":                      `pawl.toml:1: unknown key "num_shards"`,
		"[mapbroker]\nreshard_from = 4":       `pawl.toml:2: unknown key "mapbroker.reshard_from"`,
		"[[mapbroker.variants]]\nprefx = 'a'": `pawl.toml:2: unknown key "mapbroker.variants.prefx"`,
		"standby_wait = '0s'":                 `pawl.toml:1:16: expected a time with its unit, above zero`,
		"max_file_size = 0":                   `pawl.toml:1: expected a number of bytes above zero`,
		"Base = 'x'":                          `unknown key "Base"`,
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	s, err := Load("testdata/pawl.toml")
	require.NoError(t, err)
	t.Setenv("PAWL_SCHEMA", "from_environment")
	t.Setenv("PAWL_TABLE", "from_environment")
	t.Setenv("PAWL_NUM_SHARDS", "")
	given := new(Settings).Flags()
	require.NoError(t, given.Parse([]string{
		"--table=from_flag", "--out-of-order=false", "--hot-table=a,b", "--hot-table=c", "--variant=x_=TEXT",
	}))

	require.NoError(t,
		s.Override([]string{"schema", "table", "num-shards", "out-of-order", "hot-table", "variant"}, given))
	assert.Equal(t, "from_environment", s.Schema)
	assert.Equal(t, "from_flag", s.Table)
	assert.Equal(t, 16, s.MapBroker.NumShards)
	assert.False(t, s.Stepwise.OutOfOrder)
	assert.Equal(t, []string{"a,b", "c"}, s.Verify.HotTables)
	assert.Equal(t, Variants{{"x_", map[string]string{"__DATA_TYPE__": "TEXT"}}}, s.MapBroker.Variants)
}
