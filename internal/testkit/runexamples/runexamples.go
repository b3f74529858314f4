// Package runexamples gives a package's godoc examples a database, so that they
// can read like a program and still run as tests.
package runexamples

import (
	"context"
	"flag"
	"log"
	"os"
	"testing"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// Main is a TestMain. It points DATABASE_URL at a throwaway server, or skips the
// examples if the database tests are being skipped.
func Main(m *testing.M) {
	flag.Parse()
	if os.Getenv("TEST_POSTGRES_URL") == "" || flag.Lookup("test.fuzz").Value.String() != "" {
		must(flag.Set("test.skip", "^Example"))
		m.Run()
		return
	}
	server, err := pgtest.Start(context.Background())
	must(err)
	must(os.Setenv("DATABASE_URL", server.URL()))
	m.Run()
	must(server.Stop())
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
