//go:build !windows && (!unix || aix || solaris)

package sqlite

// With no flock, SQLite's write lock alone keeps runs apart. Each transaction
// checks that nobody else has migrated since the last.
type lockFile struct{}

func takeLock(_, _ string) (*lockFile, error) { return &lockFile{}, nil }
func probeLock(string) error                  { return nil }
func (*lockFile) release() error              { return nil }
