// Pawl writes, applies and inspects database migrations. Run pawl --help, or see
// docs/command.md.
package main

import (
	"os"
	"runtime/debug"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/mysqlurl"
	"github.com/pawlmigrate/pawl/cli/pgurl"
	"github.com/pawlmigrate/pawl/cli/sqliteurl"
	"github.com/pawlmigrate/pawl/cli/verifyverbs"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise/envsub"
	"github.com/pawlmigrate/pawl/stepwise/terntemplate"
)

func main() {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		version = build.Main.Version
	}
	os.Exit(cli.Main(cli.Config{
		Version:  version,
		Backends: []cli.Backend{pgurl.Backend(), sqliteurl.Backend(), mysqlurl.Backend()},
		Options:  []engine.Option{envsub.Option(), terntemplate.Option()},
		Verbs:    verifyverbs.Verbs(),
	}))
}
