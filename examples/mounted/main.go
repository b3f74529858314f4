// Mounted is a product with a command line of its own, myapp, under which
// pawl's verbs work on the migrations that are built into it:
//
//	myapp migrate status
//	myapp migrate up
//	myapp users
//
// It links pgx, and nothing for SQLite, MySQL or verify.
package main

import (
	"context"
	"embed"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/pgurl"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

//go:embed migrations
var files embed.FS

func main() {
	os.Exit(cli.ExitCode(command().Execute()))
}

func command() *cobra.Command {
	root := &cobra.Command{Use: "myapp", Short: "A product that migrates its own database"}
	root.AddCommand(&cobra.Command{Use: "users", Short: "Count the users", RunE: countUsers})
	root.AddCommand(cli.Command(cli.Config{
		Use:    "migrate",
		Policy: cli.Stepwise(),
		Source: source.FS(files, "migrations"),
		Options: []engine.Option{
			stepwise.WithTable("myapp_migrations"), stepwise.WithGo(2, "add_admin", addAdmin, removeAdmin),
		},
		Backends: []cli.Backend{pgurl.Backend()},
	}))
	return root
}

func addAdmin(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "INSERT INTO users (name) VALUES ($1)", "admin")
	return err
}

func removeAdmin(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "DELETE FROM users WHERE name = $1", "admin")
	return err
}

func countUsers(cmd *cobra.Command, _ []string) error {
	conn, err := pgx.Connect(cmd.Context(), os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer conn.Close(cmd.Context())

	var count int
	if err := conn.QueryRow(cmd.Context(), "SELECT count(*) FROM users").Scan(&count); err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), count)
	return err
}
