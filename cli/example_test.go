package cli_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
)

var migrations = source.Memory(map[string]string{"1_users.sql": "CREATE TABLE users (id INTEGER PRIMARY KEY);"})

// A product mounts the verbs under its own command, on its own files and its own database.
func ExampleCommand() {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)

	for _, verb := range []string{"check", "up", "check"} {
		root := &cobra.Command{Use: "shop"}
		root.AddCommand(cli.Command(cli.Config{
			Use:     "migrate",
			Policy:  cli.Stepwise(),
			Source:  migrations,
			Connect: func(context.Context) (driver.Driver, error) { return sqlite.New(db), nil },
		}))

		// A program leaves out these three lines, and passes the code to os.Exit.
		root.SetArgs([]string{"migrate", verb})
		root.SetOut(io.Discard)
		root.SetErr(io.Discard)
		fmt.Println("shop migrate", verb, "exits", cli.ExitCode(root.Execute()))
	}
	// Output:
	// shop migrate check exits 1
	// shop migrate up exits 0
	// shop migrate check exits 0
}

type fileList struct {
	Files []string `json:"files"`
}

func (l fileList) WriteText(w io.Writer) error {
	_, err := fmt.Fprintln(w, l.Files)
	return err
}

// A verb of the product's own gets --json, and the exit codes of the others.
func ExampleVerb() {
	list := func(_ context.Context, call *cli.Call) (cli.Report, error) {
		project, err := call.Project()
		if err != nil {
			return nil, err
		}
		files, err := project.Source.List(".")
		return fileList{files}, err
	}
	command := cli.Command(cli.Config{
		Policy: cli.Stepwise(),
		Source: migrations,
		Verbs: []cli.Verb{{
			Use:    "files",
			Short:  "List the files that are built in",
			Define: func(*pflag.FlagSet) cli.Action { return list },
		}},
	})

	command.SetArgs([]string{"files"})
	if err := command.Execute(); err != nil {
		log.Fatal(err)
	}
	// Output: [1_users.sql]
}
