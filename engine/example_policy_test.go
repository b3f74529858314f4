package engine_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
)

// inOrder is a policy that applies a list of files, numbered from 1, in a transaction each.
type inOrder struct{ migrations []*engine.Migration }

func (inOrder) Ledger() driver.Ledger {
	return driver.Ledger{
		Tables:  []driver.Table{{Name: "versions", Layout: driver.History}},
		LockKey: engine.LockKey("versions"),
	}
}

func (inOrder) Version(state driver.State) int64 { return int64(len(state.Tables[0].Records)) }

func (p inOrder) build() int64 { return int64(len(p.migrations)) }

func (p inOrder) Admit(state driver.State) error {
	return engine.Admit(p.Version(state), p.build(), engine.MinBuild(state))
}

func (p inOrder) Decide(_ context.Context, view engine.View) (work engine.Work, err error) {
	for _, migration := range p.migrations[min(p.Version(view.State), p.build()):] {
		prepared, err := migration.Prepare()
		if err != nil {
			return engine.Work{}, err
		}
		work.Units = append(work.Units, engine.Unit{Version: migration.Version, Unit: driver.Unit{
			Steps:   []driver.Step{prepared.Step},
			Changes: []driver.Change{{Action: driver.Insert, Record: prepared.Record}},
		}})
	}
	return work, nil
}

func (p inOrder) Describe(context.Context, engine.View) (engine.Status, error) {
	return engine.Status{Build: p.build()}, nil
}

// This is a whole policy. The engine gives it the lock, the lock budget, events and errors.
func ExampleNew() {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	drv := sqlite.New(db)

	var policy inOrder
	config, err := engine.Configure(&policy, []engine.Option{engine.WithBuildName("shop v1")})
	if err != nil {
		log.Fatal(err)
	}
	files := engine.NewFiles(source.Memory(map[string]string{
		"users.sql": "CREATE TABLE users (id INTEGER PRIMARY KEY);",
		"email.sql": "ALTER TABLE users ADD email TEXT;",
	}), drv.Backend().Dialect, config)
	policy.migrations = []*engine.Migration{
		files.Migration(1, "users", "users.sql"),
		files.Migration(2, "email", "email.sql"),
	}

	migrator := engine.New(drv, policy, config)
	for range 2 {
		result, err := migrator.Migrate(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("from %d to %d\n", result.From, result.To)
	}
	// Output:
	// from 0 to 2
	// from 2 to 2
}
