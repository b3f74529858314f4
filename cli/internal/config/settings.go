// Package config gathers the command's settings from pawl.toml, the
// environment and flags.
package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/secret"
)

// Settings is pawl.toml. A zero value leaves the library's default in place.
type Settings struct {
	Policy      string   `toml:"policy"`
	Dir         string   `toml:"dir"`
	URL         string   `toml:"url"`
	Schema      string   `toml:"schema"`
	Table       string   `toml:"table"`
	MaxFileSize Size     `toml:"max_file_size"`
	IdleTimeout Duration `toml:"idle_timeout"`
	StandbyWait Duration `toml:"standby_wait"`

	Vars       Vars       `toml:"vars"`
	LockBudget LockBudget `toml:"lock_budget"`
	Background Background `toml:"background"`
	MapBroker  MapBroker  `toml:"mapbroker"`
	Stepwise   Stepwise   `toml:"stepwise"`
	Verify     Verify     `toml:"verify"`
	Drift      Drift      `toml:"drift"`

	// Fleet is not in the file, since only some verbs could follow it.
	Fleet Fleet `toml:"-"`

	// ReshardFrom is for one run, so the file cannot hold it.
	ReshardFrom int `toml:"-"`

	// Base is the folder of pawl.toml, if there is one.
	Base string `toml:"-"`

	// URLBase is Base, if the URL comes from the file.
	URLBase string `toml:"-"`
}

// LockBudget is the table [lock_budget].
type LockBudget struct {
	FirstWait   Duration `toml:"first_wait"`
	MaxWait     Duration `toml:"max_wait"`
	GiveUpAfter Duration `toml:"give_up_after"`
}

// Background is the table [background].
type Background struct {
	Rate   int      `toml:"rate"`
	MaxLag Duration `toml:"max_lag"`

	// NoWait is for one run, so the file cannot hold it.
	NoWait bool `toml:"-"`
}

// MapBroker is the table [mapbroker].
type MapBroker struct {
	NumShards           int      `toml:"num_shards"`
	RestoreAllFunctions bool     `toml:"restore_all_functions"`
	KeepNewerFunctions  bool     `toml:"keep_newer_functions"`
	Variants            Variants `toml:"variants"`
	TemplatedMigrations bool     `toml:"templated_migrations"`
	LockName            string   `toml:"lock_name"`
	VersionTable        string   `toml:"version_table"`
	ShardTable          string   `toml:"shard_table"`
	Reshard             bool     `toml:"reshard"`
	RefuseNewer         bool     `toml:"refuse_newer"`
}

// Stepwise is the table [stepwise].
type Stepwise struct {
	OutOfOrder   bool   `toml:"out_of_order"`
	AdoptedTable string `toml:"adopted_table"`
}

// Verify is the table [verify].
type Verify struct {
	ScratchURL string   `toml:"-"`
	Setup      string   `toml:"setup"`
	HotTables  []string `toml:"hot_tables"`
}

// Drift is the table [drift].
type Drift struct {
	Ignore []string `toml:"ignore"`
}

// Fleet names many targets, and says how to work on them.
type Fleet struct {
	Schemas, Canaries []string
	URLsFrom          string
	Parallel          int
	KeepGoing         bool
}

// Flags returns a flag for each setting, which reads and writes it in place.
func (s *Settings) Flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	text := func(p *string, name, usage string) { f.StringVar(p, name, *p, usage) }
	number := func(p *int, name, usage string) { f.IntVar(p, name, *p, usage) }
	toggle := func(p *bool, name, usage string) { f.BoolVar(p, name, *p, usage) }
	list := func(p *[]string, name, usage string) { f.StringArrayVar(p, name, *p, usage) }

	text(&s.Policy, "policy", "the `style`: sqlqueue, mapbroker or stepwise")
	text(&s.Dir, "dir", "the `directory` of migrations")
	text(&s.URL, "url", "the database's `URL` (or set DATABASE_URL)")
	text(&s.Schema, "schema", "the `schema` to migrate, if not the connection's own")
	text(&s.Table, "table", "the version `table`, if not the policy's usual one")
	f.Var(&s.Vars, "var", "a variable, as `NAME=VALUE`, or NAME from the environment (repeatable)")
	f.Var(&s.MaxFileSize, "max-file-size", "refuse a larger file (default 64MiB)")
	f.Var(&s.IdleTimeout, "idle-timeout", "a frozen run loses its locks after (default 10s)")
	f.Var(&s.StandbyWait, "standby-wait", "how long to poll a standby that is behind (default 10s)")
	f.Var(&s.LockBudget.FirstWait, "lock-first-wait", "the first wait for table locks (default 50ms)")
	f.Var(&s.LockBudget.MaxWait, "lock-max-wait", "where that wait stops doubling (default 800ms)")
	f.Var(&s.LockBudget.GiveUpAfter, "lock-give-up-after", "when to give up on table locks (default 5m)")
	number(&s.Background.Rate, "rate", "background work: the most `rows` in a second (default: no limit)")
	f.Var(&s.Background.MaxLag, "max-lag", "background work: wait while a replica is further behind (default 2s)")
	toggle(&s.Background.NoWait, "no-wait", "leave the background work to the verb work")
	number(&s.MapBroker.NumShards, "num-shards", "mapbroker: the `number` of shards")
	number(&s.ReshardFrom, "reshard-from", "mapbroker: the old `number`, with all nodes stopped")
	toggle(&s.MapBroker.RestoreAllFunctions, "restore-all-functions", "mapbroker: even those a newer build extended")
	toggle(&s.MapBroker.KeepNewerFunctions, "keep-newer-functions", "mapbroker: leave a newer build's functions")
	f.Var(&s.MapBroker.Variants, "variant", "mapbroker: a variant, as `PREFIX=TYPE` (repeatable)")
	toggle(&s.MapBroker.TemplatedMigrations, "templated-migrations", "mapbroker: expand migrations for each variant")
	text(&s.MapBroker.LockName, "lock-name", "mapbroker: the `name` of the component's lock")
	text(&s.MapBroker.VersionTable, "version-table", "mapbroker: that table's `name`, after the prefix")
	text(&s.MapBroker.ShardTable, "shard-table", "mapbroker: that table's `name`, after the prefix")
	toggle(&s.MapBroker.Reshard, "reshard", "mapbroker: change the number of shards, whatever it was")
	toggle(&s.MapBroker.RefuseNewer, "refuse-newer", "mapbroker: refuse a database of a higher version")
	toggle(&s.Stepwise.OutOfOrder, "out-of-order", "stepwise: apply migrations that arrived late")
	text(&s.Stepwise.AdoptedTable, "adopted-table", "stepwise: the other tool's version `table`")
	text(&s.Verify.ScratchURL, "scratch-url", "the `URL` of a server for scratch databases (default: start one)")
	text(&s.Verify.Setup, "setup", "a `file` of SQL that prepares each scratch database")
	list(&s.Verify.HotTables, "hot-table", "report rewrites and scans only of this `table` (repeatable)")
	list(&s.Drift.Ignore, "ignore", "leave out objects that match a `pattern` (repeatable)")
	list(&s.Fleet.Schemas, "schemas", "every schema that matches a `pattern`, such as 't*' (repeatable)")
	text(&s.Fleet.URLsFrom, "urls-from", "every database in a `file` of URLs, or - for standard input")
	number(&s.Fleet.Parallel, "parallel", "the `number` of targets to work on at a time (default 4)")
	list(&s.Fleet.Canaries, "canary", "run the targets that match a `pattern` first (repeatable)")
	toggle(&s.Fleet.KeepGoing, "keep-going", "start further targets after one has failed")
	return f
}

// IsSet reports whether a setting has other than its zero value.
func (s *Settings) IsSet(name string) bool {
	return s.Flags().Lookup(name).DefValue != new(Settings).Flags().Lookup(name).DefValue
}

// Variable names the environment variable for a flag.
func Variable(flag string) string {
	return "PAWL_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Override applies the environment, and then the flags that were given, to the
// settings with these names.
func (s *Settings) Override(names []string, given *pflag.FlagSet) error {
	own := s.Flags()
	for _, name := range names {
		values, origin := lookUp(name, given)
		if values == nil {
			continue
		}
		if err := set(own.Lookup(name), values); err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
		if name == "url" {
			s.URLBase = ""
		}
	}
	return nil
}

func lookUp(name string, given *pflag.FlagSet) (values []string, origin string) {
	if flag := given.Lookup(name); flag != nil && flag.Changed {
		return Values(flag), "--" + name
	}
	variables := []string{Variable(name)}
	if name == "url" {
		variables = append(variables, "DATABASE_URL")
	}
	for _, variable := range variables {
		if value := os.Getenv(variable); value != "" {
			return []string{value}, variable
		}
	}
	return nil, ""
}

// Values returns what a flag was given.
func Values(flag *pflag.Flag) []string {
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

func set(flag *pflag.Flag, values []string) error {
	if err := CheckValues(flag.Name, values); err != nil {
		return err
	}
	var err error
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		err = list.Replace(values)
	} else {
		err = flag.Value.Set(values[0])
	}
	if err != nil {
		return Expected(flag)
	}
	return nil
}

// CheckValues refuses a connection string that was given to the wrong flag, since messages about
// that flag would repeat it.
func CheckValues(flag string, values []string) error {
	// --to can name a database, and --value a column that is called password.
	mayLookSecret := strings.HasSuffix(flag, "url") || flag == "to" || flag == "value" || flag == "var"
	if !mayLookSecret && slices.ContainsFunc(values, secret.Suspect) {
		return errMisplacedURL
	}
	return nil
}
