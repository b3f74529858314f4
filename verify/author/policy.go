package author

import (
	"fmt"
	"path"
	"time"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
)

// Policy is a style of migrating. [SQLQueue], [MapBroker] and [Stepwise] return one.
type Policy struct {
	verify verify.Policy

	// sample is a directory that the policy accepts. It stands in for the real one when only
	// the database is of interest.
	sample files

	// next returns the files of the migration that follows a version. Its up, and its down
	// if it has one, hold [newfile.Scaffold].
	next func(src source.Source, after int64, name string) (map[string]string, error)

	// broker is set for a policy with a template.
	broker func(source.Source) (*mapbroker.Broker, error)
}

// SQLQueue is the policy of package sqlqueue.
func SQLQueue(options ...engine.Option) Policy {
	return Policy{
		verify: verify.SQLQueue(options...),
		sample: files{"0001_sample.sql": "SELECT"},
		next: func(_ source.Source, after int64, name string) (map[string]string, error) {
			return files{fmt.Sprintf("%04d_%s.sql", after+1, name): newfile.Scaffold + "\n"}, nil
		},
	}
}

// Stepwise is the policy of package stepwise. New files follow the directory's layout and numbering.
func Stepwise(options ...engine.Option) Policy {
	return Policy{
		verify: verify.Stepwise(options...),
		sample: files{"9223372036854775807_sample.sql": "SELECT"},
		next: func(src source.Source, _ int64, name string) (map[string]string, error) {
			return stepwise.NewFiles(src, name, time.Now())
		},
	}
}

// MapBroker is the policy of package mapbroker.
func MapBroker(options ...engine.Option) Policy {
	return Policy{
		verify: verify.MapBroker(options...),
		next: func(_ source.Source, after int64, name string) (map[string]string, error) {
			file := path.Join(mapbroker.MigrationsDir, fmt.Sprintf("%03d.sql", after+1))
			return files{file: fmt.Sprintf("-- Migration %03d: %s\n\n%s\n", after+1, name, newfile.Scaffold)}, nil
		},
		broker: func(src source.Source) (*mapbroker.Broker, error) {
			return mapbroker.New(postgres.Offline(), src, options...)
		},
	}
}
