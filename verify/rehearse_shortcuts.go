package verify

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// shortcuts are ways to rehearse an upgrade with less work. If one turns out not to suit the
// migrations, the upgrade is rehearsed again with none.
type shortcuts struct {
	// foreseen has the statements of the new migrations and their downs.
	foreseen []sqltext.Statement

	// triesFresh is set if the release is installed by a fresh install of this build, whose end is rolled back.
	triesFresh bool
}

func (r *run) shortcutsFrom(release *build) (s shortcuts) {
	if release == nil || release.database != nil || !r.policy.Incremental || len(r.Others) > 0 {
		return shortcuts{}
	}
	for _, m := range r.Migrations {
		if release.find(m.Version) != nil {
			continue
		} else if len(m.Files) == 0 {
			return shortcuts{}
		}
		if s.foreseen = append(s.foreseen, m.Up.Statements...); m.Down != nil {
			s.foreseen = append(s.foreseen, m.Down.Statements...)
		}
	}
	// The server stores 'now' in a definition as the time of the install, which only a second install shows.
	readsClock := func(statement sqltext.Statement) bool { return sqlwords.Mentions(statement, "'now'") }
	s.triesFresh = len(r.releases) == 1 && r.dialect() == sqltext.Postgres && !r.policy.CommitsEach &&
		r.extends(release) && !r.anyStatement(readsClock)
	return s
}

// installsThrough reports whether a fresh install takes exactly the same steps as
// installing the release and then upgrading. If so, one rehearsal serves for both.
func (r *run) installsThrough(release *build) bool {
	if release == nil {
		return r.policy.CommitsEach
	}
	return (r.policy.CommitsEach || release.settled) && r.extends(release)
}

// extends reports whether this build is the release with some more migrations at its end.
func (r *run) extends(release *build) bool {
	if release.ownPolicy || len(release.Others)+len(r.Others) > 0 || len(release.Migrations) > len(r.Migrations) {
		return false
	}
	return slices.EqualFunc(release.Migrations, r.Migrations[:len(release.Migrations)], func(old, now Migration) bool {
		return old.Version == now.Version && old.Checksum == now.Checksum
	})
}
