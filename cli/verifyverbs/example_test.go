package verifyverbs_test

import (
	"log"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/sqliteurl"
	"github.com/pawlmigrate/pawl/cli/verifyverbs"
	"github.com/pawlmigrate/pawl/source"
)

func ExampleVerbs() {
	command := cli.Command(cli.Config{
		Policy:   cli.Stepwise(),
		Source:   source.Memory(map[string]string{"1_users.sql": "CREATE TABLE users (id INTEGER PRIMARY KEY);"}),
		Backends: []cli.Backend{sqliteurl.Backend()},
		Verbs:    verifyverbs.Verbs(),
	})
	command.SetArgs([]string{"dump", "--scratch-url", "sqlite::memory:"})
	if err := command.Execute(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// table users
	//   column id INTEGER
	//   constraint pkey PRIMARY KEY (id)
}
