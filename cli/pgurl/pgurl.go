// Package pgurl lets the command's --url name a PostgreSQL database, through pgx.
package pgurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/secret"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/libpq"
	"github.com/pawlmigrate/pawl/internal/privateconn"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
)

// Backend takes what psql does: a postgres:// URL, a list of keyword=value
// settings, or the PG* variables. Go migrations get a pgx.Tx.
func Backend() cli.Backend {
	return cli.Backend{Example: "postgres://user@host/database", Accepts: accepts, Open: open}
}

var keywordValue = regexp.MustCompile(`^[a-z_]+\s*=`)

func accepts(text string) bool {
	if text == "" {
		// A password or a TLS mode alone does not say which database is meant.
		return slices.ContainsFunc([]string{"PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"},
			func(name string) bool { return os.Getenv(name) != "" })
	}
	return libpq.IsURL(text) || keywordValue.MatchString(text)
}

// ConnString returns a target's connection string, for package verify. pgx.Connect accepts it too,
// if pgx knows all of its parameters. ConnString refuses a target for which an error could show
// part of the password.
func ConnString(target cli.Target) (string, error) {
	text := target.URL
	if target.Base != "" {
		text = withEnvironment(text)
	}
	config, err := parse(text)
	if err != nil {
		return "", err
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		text = libpq.With(text, "connect_timeout", fmt.Sprint(cli.ConnectTimeout.Seconds()))
	}
	if address, query, found := strings.Cut(text, "?"); found && libpq.IsURL(text) {
		// An application's URL may size its pool, which a plain connection would send to the server.
		kept := slices.DeleteFunc(strings.Split(query, "&"),
			func(setting string) bool { return strings.HasPrefix(setting, "pool_") })
		text = address + "?" + strings.Join(kept, "&")
	}
	return text, nil
}

func open(target cli.Target) (driver.Driver, func(), error) {
	text, err := ConnString(target)
	if err != nil {
		return nil, nil, err
	}
	config, err := parse(text)
	if err != nil {
		return nil, nil, err
	}
	conn := config.ConnConfig
	for name := range conn.RuntimeParams {
		if strings.HasPrefix(name, "x-") {
			return nil, nil, errors.New(
				"the URL has an x- parameter of golang-migrate: remove it (--adopted-table replaces x-migrations-table)",
			)
		}
	}
	config.AfterConnect = privateconn.Label
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "pawl")
	config.MinConns, config.MinIdleConns = 0, 0 // they would connect at once
	config.MaxConns = max(config.MaxConns, int32(min(target.Workers, math.MaxInt32)))
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, nil, err
	}
	return pgxdriver.New(pool), pool.Close, nil
}

// withEnvironment lets each variable override its own part of a URL from pawl.toml. If the whole
// URL were ignored instead, setting only PGPORT would lead to some other database.
func withEnvironment(text string) string {
	if os.Getenv("PGHOST") != "" && strings.Contains(text, "hostaddr") {
		text = libpq.With(text, "hostaddr", "") // it is the address of the host that PGHOST replaces
	}
	for _, pair := range [][2]string{
		{"PGHOST", "host"}, {"PGPORT", "port"}, {"PGDATABASE", "dbname"},
		{"PGUSER", "user"}, {"PGSSLMODE", "sslmode"}, {"PGPASSWORD", "password"},
		{"PGHOSTADDR", "hostaddr"},
	} {
		if value := os.Getenv(pair[0]); value != "" {
			text = libpq.With(text, pair[1], value)
		}
	}
	return text
}

// usualSettings are the settings that may follow a password. Any other may really be the end of the
// password, and the server would repeat it in its refusal.
var usualSettings = []string{
	"application_name", "client_encoding", "idle_in_transaction_session_timeout", "lock_timeout",
	"options", "role", "search_path", "statement_timeout", "timezone",
}

func parse(text string) (*pgxpool.Config, error) {
	mend := secret.Encode
	if !libpq.IsURL(text) {
		mend = `put the password in 'single quotes', with a backslash before any ' or \ in it`
	}
	unclear := errors.New(
		"the database URL cannot be read from its password on: check the settings there, put the password last, and " + mend,
	)

	before, isSetting := secret.CutKeyword(text)
	if !libpq.IsURL(text) && secret.Suspect(before) {
		return nil, errMisplaced
	}
	config, err := libpq.ParseConfig(text)
	if _, mayQuote := errors.AsType[*pgconn.ParseConfigError](err); err != nil && !mayQuote {
		return nil, fmt.Errorf("the database URL: %w", err)
	}
	if err != nil {
		if _, err := pgxpool.ParseConfig(secret.Strip(text)); err != nil {
			return nil, fmt.Errorf("the database URL cannot be read (%s): mend it, and %s", reason(err), mend)
		}
		return nil, unclear
	}

	conn := config.ConnConfig
	values := slices.AppendSeq([]string{conn.Host, conn.User, conn.Database}, maps.Values(conn.RuntimeParams))
	if slices.ContainsFunc(values, secret.Suspect) {
		return nil, errMisplaced
	}
	for key := range conn.RuntimeParams {
		if isSetting && !strings.Contains(before, key+"=") && !slices.Contains(usualSettings, strings.ToLower(key)) {
			return nil, unclear
		}
	}
	return config, nil
}

var errMisplaced = errors.New("a password or a URL stands where the host, the user, the database " +
	"or a setting belongs: " +
	"look for an empty value in the database URL, and at the PG* variables")

// reason keeps pgx's words for what is wrong, and drops the text that it quotes.
func reason(err error) string {
	text := err.Error()
	if end := strings.LastIndex(text, "`: "); end >= 0 {
		text = text[end+len("`: "):]
	}
	if strings.Contains(text, `"`) || secret.Suspect(text) {
		return "it is not well formed"
	}
	return text
}
