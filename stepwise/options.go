package stepwise

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// DefaultTable is the version table, unless [WithTable] names another.
const DefaultTable = "pawl_migrations"

type settings struct {
	common       engine.Config
	table        string
	outOfOrder   bool
	adoption     bool
	adoptedTable string
	functions    []*functions
}

// functions is a migration written in Go.
type functions struct {
	version int64
	name    string
	tx      reflect.Type

	// run is indexed by direction.
	run [2]func(ctx context.Context, tx any) error

	// batches is set by [WithBatches], and takes the place of the up's function.
	batches *driver.BatchFunc
}

func configure(options []engine.Option) (set settings, err error) {
	set.table = DefaultTable
	if set.common, err = engine.Configure(&set, options); err != nil {
		return set, fmt.Errorf("stepwise: %w", err)
	} else if set.table == "" {
		return set, errors.New("stepwise: the version table needs a name")
	}
	return set, nil
}

// WithTable names the version table. The lock's key is [engine.LockKey] of
// "pawl:" and the table's name.
func WithTable(name string) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.table = name })
}

// WithOutOfOrder applies a migration that is numbered below one already applied,
// as when a long-lived branch is merged. Without it that is [ErrOutOfOrder].
func WithOutOfOrder() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.outOfOrder = true })
}

// WithAdoption makes Migrate first do what [Migrator.Adopt] does, on a database
// that has another tool's version table and no history of pawl's. On any other
// database it changes nothing, so it can stay in the program.
func WithAdoption() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.adoption = true })
}

// WithAdoptedTable names the other tool's version table, as "table" or
// "schema.table", where that is not the tool's default in pawl's own schema.
func WithAdoptedTable(name string) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.adoptedTable = name })
}

// WithGo adds a migration written in Go, which takes its place among the files
// by its version. down may be nil.
//
// Tx is the client's transaction type: pgx.Tx, *sql.Tx or *sqlx.Tx, or an
// interface that it implements. pawl commits the transaction together with the
// migration's record. A function may be called again after a rollback, when it
// has had to wait too long for a table lock.
func WithGo[Tx any](version int64, name string, up, down func(ctx context.Context, tx Tx) error) engine.Option {
	added := newFunctions(version, name, up, down)
	return engine.PolicyOption(func(s *settings) { s.functions = append(s.functions, added) })
}

func newFunctions[Tx any](version int64, name string, up, down func(context.Context, Tx) error) *functions {
	added := &functions{version: version, name: name, tx: reflect.TypeFor[Tx]()}
	for dir, run := range []func(context.Context, Tx) error{up, down} {
		if run != nil {
			added.run[dir] = func(ctx context.Context, tx any) error { return run(ctx, tx.(Tx)) }
		}
	}
	return added
}
