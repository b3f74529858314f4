package verify_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/schema"
)

var migrations = source.FS(fstest.MapFS{
	"0001_jobs.sql": {Data: []byte("CREATE TABLE jobs (id bigint PRIMARY KEY);")},
	"0002_due.sql":  {Data: []byte("ALTER TABLE jobs ADD due timestamp DEFAULT clock_timestamp();")},
}, ".")

func ExampleRun() {
	report, err := verify.Run(context.Background(), verify.Config{
		Policy:     verify.SQLQueue(),
		Source:     migrations,
		ScratchURL: os.Getenv("TEST_POSTGRES_URL"), // if it is empty, a throwaway server is started
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := report.WriteText(os.Stdout); err != nil {
		log.Fatal(err)
	}
	// Output:
	// Locks on existing tables:
	//   0002_due.sql:1: ACCESS EXCLUSIVE on public.jobs
	// Passed: naming, transactional, no-guards, converges, applies, compatible, needs-drain, table-scan, waiver
	// Not checked: immutable, rollback (no earlier release was given)
	//
	// 0002_due.sql:1: table-rewrite: public.jobs is rewritten under an ACCESS EXCLUSIVE lock, so nobody can read or write it until every row has been copied
	//     fix: do it in steps, the slow ones in the background:
	//         ALTER TABLE jobs ADD due timestamp without time zone;
	//         ALTER TABLE jobs ALTER due SET DEFAULT clock_timestamp();
	//         -- pawl:background
	//         UPDATE jobs SET due = clock_timestamp() WHERE due IS NULL;
	//
	// 1 finding.
}

func ExampleRule() {
	timeZones := verify.Rule{Name: "time-zones", Run: func(ctx context.Context, pass *verify.Pass) error {
		upgrades, err := pass.Upgrades(ctx)
		for _, upgrade := range upgrades {
			for _, change := range upgrade.Changes {
				if c := change.After; c != nil && c.Kind == schema.Column && c.Type == "timestamp without time zone" {
					pass.Report(change.Edits[0].Statement.Statement, c.Name+" has no time zone", "use timestamptz")
				}
			}
		}
		return err
	}}

	report, err := verify.Run(context.Background(), verify.Config{
		Policy:     verify.SQLQueue(),
		Source:     migrations,
		Rules:      []verify.Rule{timeZones},
		ScratchURL: os.Getenv("TEST_POSTGRES_URL"),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Findings[1])
	// Output:
	// 0002_due.sql:1: time-zones: public.jobs.due has no time zone
	//     fix: use timestamptz
}
