package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/mysqlcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// readLiveDriver is readLiveWith for SQLite and MySQL.
func (r *run) readLiveDriver(ctx context.Context) (live liveDatabase, err error) {
	if r.config.LiveDriver == nil || r.config.LiveDriver.Backend().Dialect != r.dialect() {
		return live, fmt.Errorf("the scratch database is %v, and the live one is not", r.dialect())
	}
	err = r.readAtOneVersion(ctx, &live, r.config.LiveDriver, func(ledger driver.Ledger) error {
		return live.readCatalog(ctx, r.config.LiveDriver, ledger)
	})
	return live, err
}

func (live *liveDatabase) readCatalog(ctx context.Context, drv driver.Driver, ledger driver.Ledger) (err error) {
	conn, err := tap.Connect(ctx, drv)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	if _, err := conn.Read(ctx, ledger); err != nil {
		return err
	}
	dialect := drv.Backend().Dialect
	if live.snapshot, err = scratch.ReadCatalog(ctx, dialect, conn); err != nil || dialect != sqltext.MySQL {
		return err
	}
	if err := mysqlcatalog.CheckPrivileges(ctx, conn); err != nil {
		return err
	}
	// A table that names no character set gets its database's.
	answers, err := conn.Query(ctx, scratch.MySQLDefaults)
	if err == nil && len(answers[0]) > 0 {
		live.setup = []sqltext.Statement{{File: "giving the scratch database the live one's collation",
			SQL: answers[0][0][0]}}
	}
	return err
}
