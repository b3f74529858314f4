// Sqlqueue is a small job queue that uses the policy of the same name.
//
//	sqlqueue [-release N] processor
//	sqlqueue [-release N] [-listen ADDRESS] producer
//
// The processor migrates the database at DATABASE_URL, and then turns requests
// into results by putting their text in capitals. The producer runs no DDL, and
// refuses to start until a processor has migrated. It serves:
//
//	PUT /requests/ID   queues the body
//	GET /results/ID    200 and the result, 202 while it waits, 410 if it expired
//
// A real program is one release. This one holds four, so that an upgrade can be
// tried without building each: see releases.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	_ "github.com/lib/pq"

	"github.com/pawlmigrate/pawl/examples/internal/service"
)

func main() {
	number := flag.Int("release", len(releases), "the release to be")
	address := flag.String("listen", "127.0.0.1:8081", "the producer's address")
	flag.Parse()

	service.Main(func(ctx context.Context, databaseURL string) error {
		release, ok := releases[*number]
		switch {
		case !ok:
			return fmt.Errorf("there is no release %d: choose 1 to %d", *number, len(releases))
		case flag.NArg() == 1 && flag.Arg(0) == "processor":
			return runProcessor(ctx, databaseURL, release)
		case flag.NArg() == 1 && flag.Arg(0) == "producer":
			return runProducer(ctx, databaseURL, release, *address)
		}
		return errors.New("usage: sqlqueue [-release N] [-listen ADDRESS] processor|producer")
	})
}
