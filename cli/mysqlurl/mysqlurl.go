// Package mysqlurl lets the command's --url name a MySQL or MariaDB database,
// through go-sql-driver/mysql.
package mysqlurl

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	client "github.com/go-sql-driver/mysql"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/secret"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
)

// Backend takes mysql://user:password@host:port/database, with the client's
// parameters after a question mark. The address can also be in the client's own
// form, tcp(host:port) or unix(/path). The shell's ssl-mode, ssl-ca, ssl-cert and
// ssl-key are parameters too. MYSQL_PWD gives a password that the URL lacks. Go
// migrations get a *sql.Tx.
func Backend() cli.Backend {
	return cli.Backend{Example: "mysql://user@host/database", Accepts: accepts, Open: open, Scratch: scratch}
}

func accepts(text string) bool {
	return strings.HasPrefix(text, "mysql://") || strings.HasPrefix(text, "mariadb://")
}

func open(target cli.Target) (driver.Driver, func(), error) {
	config, err := parse(target.URL)
	if err != nil {
		return nil, nil, err
	}
	db, err := openDB(config)
	if err != nil {
		return nil, nil, err
	}
	return mysql.New(db), func() { _ = db.Close() }, nil
}

func openDB(config *client.Config) (*sql.DB, error) {
	config.Passwd = cmp.Or(config.Passwd, os.Getenv("MYSQL_PWD"))
	config.Logger = &client.NopLogger{}
	connector, err := client.NewConnector(config)
	if err != nil {
		return nil, errUnreadable
	}
	return sql.OpenDB(impatient{connector, cmp.Or(config.Timeout, cli.ConnectTimeout)}), nil
}

var (
	errUnreadable = errors.New("the MySQL URL cannot be read: " +
		"write it as mysql://user:password@host:3306/database, check its parameters, and " + secret.Encode)

	clientAddress = regexp.MustCompile(`^(tcp|unix)\(`)
	hostAndPort   = regexp.MustCompile(`^(\[[^\]]+\]|[^:]+)(:\d+)?$`)
)

// parse reads a URL. It never passes on the errors of the two parsers, which quote what they were given.
func parse(text string) (*client.Config, error) {
	_, address, _ := strings.Cut(text, "://")
	var userinfo string
	if before, after, found := strings.Cut(address, "@"); found {
		userinfo, address = before, after
	}
	if _, isParameter := secret.CutKeyword(address); isParameter {
		// The client would send it to the server as a variable to set.
		return nil, errors.New("a MySQL URL has its password before the @, or in MYSQL_PWD, and not as a parameter")
	}
	if !clientAddress.MatchString(address) {
		host, rest, _ := strings.Cut(address, "/")
		if !hostAndPort.MatchString(host) {
			return nil, errUnreadable
		}
		address = "tcp(" + host + ")/" + rest
	}
	config, err := parseDSN(address)
	if err != nil {
		return nil, err
	}
	user, password, _ := strings.Cut(userinfo, ":")
	if config.User, err = url.PathUnescape(user); err != nil {
		return nil, errUnreadable
	}
	if config.Passwd, err = url.PathUnescape(password); err != nil {
		return nil, errUnreadable
	}
	return config, nil
}

// impatient is a connector that limits the whole time of connecting. The client's own timeout
// covers only the dial.
type impatient struct {
	sqldriver.Connector
	timeout time.Duration
}

func (c impatient) Connect(ctx context.Context) (sqldriver.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn, err := c.Connector.Connect(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("no answer in %v", c.timeout)
	}
	return conn, err
}
