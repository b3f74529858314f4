package author

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
)

// GoTreatment says what [Squash] does with a migration in Go. The caller must choose,
// since a function may do anything.
type GoTreatment string

const (
	// RefuseGo makes a migration in Go an error. It is the default.
	RefuseGo GoTreatment = ""

	// RunGo runs the function, and keeps what it leaves in the database.
	RunGo GoTreatment = "run"

	// SkipGo assumes that a function which this program lacks does nothing to a new database.
	SkipGo GoTreatment = "skip"
)

var goFileName = regexp.MustCompile(`^(\d+)(?:[_.\- ]+(.*?))??(?:\.up|\.down)?\.go$`)

// goMigration parses the name of a file that holds a migration in Go.
func goMigration(file string) (m engine.Replaced, ok bool) {
	parts := goFileName.FindStringSubmatch(file)
	if parts == nil || strings.HasSuffix(file, "_test.go") {
		return m, false
	}
	version, err := strconv.ParseInt(parts[1], 10, 64)
	return engine.Replaced{Version: version, Name: parts[2]}, err == nil
}

type withoutGoFiles struct{ source.Source }

func (s withoutGoFiles) List(dir string) ([]string, error) {
	names, err := s.Source.List(dir)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, isGo := goMigration(name)
		return isGo
	}), err
}

// treatGo checks each replaced migration in Go against [SquashOptions].Go. names lists
// all the files.
func (s *squashing) treatGo(names []string) error {
	refusal := func(version int64, remedy string) error {
		return fmt.Errorf("%w: migration %d is written in Go, and may do what a scratch database does not show: "+
			"squash through an earlier version, or %s", ErrNotProved, version, remedy)
	}
	for _, m := range s.replaced {
		if len(m.Files) == 0 && s.Go != RunGo {
			return refusal(m.Version, "pass --go run to keep what it leaves there")
		}
	}
	for _, name := range names {
		m, isGo := goMigration(name)
		if !isGo || m.Version > s.Through {
			continue
		}
		s.removed = append(s.removed, name)
		isRegistered := slices.ContainsFunc(s.replaced, func(r verify.Migration) bool { return r.Version == m.Version })
		if !isRegistered && s.Go != SkipGo {
			return refusal(m.Version, "pass --go skip if it does nothing to a new database")
		} else if !isRegistered && !slices.Contains(s.skipped, m) {
			s.skipped = append(s.skipped, m)
		}
	}
	return nil
}
