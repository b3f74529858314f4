package author_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify/author"
)

func ExampleDiff() {
	config := author.Config{
		Policy:     author.SQLQueue(),
		Source:     source.Memory(map[string]string{"0001_users.sql": "CREATE TABLE users (id bigint PRIMARY KEY);"}),
		ScratchURL: os.Getenv("TEST_POSTGRES_URL"), // With none, a throwaway server is started.
	}
	wanted := author.SQL(`
		CREATE TABLE users (id bigint PRIMARY KEY, email text);
		CREATE INDEX users_email ON users (email);`)

	draft, err := author.Diff(context.Background(), config, author.DiffOptions{Name: "add_email", To: wanted})
	if err != nil {
		log.Fatal(err)
	}
	// draft.Write("migrations") would put it on disk.
	fmt.Println(draft.Files[0].Name)
	fmt.Print(draft.Files[0].Text)
	// Output:
	// 0002_add_email.sql
	// ALTER TABLE users ADD COLUMN email text;
	//
	// -- pawl:background
	// CREATE INDEX users_email ON users (email);
}

func ExampleSquash() {
	config := author.Config{
		Policy: author.SQLQueue(),
		Source: source.Memory(map[string]string{
			"0001_plans.sql": "CREATE TABLE plans (name text); INSERT INTO plans VALUES ('free');",
			"0002_seats.sql": "ALTER TABLE plans ADD seats int; UPDATE plans SET seats = 1;",
		}),
		ScratchURL: os.Getenv("TEST_POSTGRES_URL"),
	}
	draft, err := author.Squash(context.Background(), config, author.SquashOptions{Through: 2, Release: "v1.4.0"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(draft.Files[0].Name, "replaces", draft.Removed)
	// Output: 0002_squashed.sql replaces [0001_plans.sql 0002_seats.sql]
}
