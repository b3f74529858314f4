package verify

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

// statementsSince returns the statements of the migrations that a release lacks, and of their downs.
// It returns nil if the upgrade may run anything else.
func (r *run) statementsSince(release *build) (statements []sqltext.Statement) {
	if release == nil || release.database != nil || !r.policy.Incremental || len(r.Others) > 0 {
		return nil
	}
	for _, m := range r.Migrations {
		if release.find(m.Version) != nil {
			continue
		} else if len(m.Files) == 0 {
			return nil
		}
		if statements = append(statements, m.Up.Statements...); m.Down != nil {
			statements = append(statements, m.Down.Statements...)
		}
	}
	return statements
}

// installsThrough reports whether a fresh install takes exactly the same steps as
// installing the release and then upgrading. If so, one rehearsal serves for both.
func (r *run) installsThrough(release *build) bool {
	switch {
	case !r.policy.CommitsEach && (release == nil || !release.settled):
		return false
	case release == nil:
		return true
	case release.ownPolicy || len(release.Others)+len(r.Others) > 0 || len(release.Migrations) > len(r.Migrations):
		return false
	}
	return slices.EqualFunc(release.Migrations, r.Migrations[:len(release.Migrations)], func(old, now Migration) bool {
		return old.Version == now.Version && old.Checksum == now.Checksum
	})
}
