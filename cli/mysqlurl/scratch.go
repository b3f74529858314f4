package mysqlurl

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	client "github.com/go-sql-driver/mysql"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/sqltext"
)

// scratch makes a database, and an account with rights on that one alone. So the server itself keeps the
// migrations out of its other databases, even where they put their SQL together at run time.
func scratch(ctx context.Context, text string) (_ driver.Driver, _ func() error, err error) {
	if text == "" {
		return nil, nil, errors.New("on MySQL, this needs --scratch-url: a server on which it may create and drop " +
			"a database")
	}
	config, err := parse(text)
	if err != nil {
		return nil, nil, err
	}
	s := &scratchServer{}
	if s.admin, err = openDB(config); err != nil {
		return nil, nil, err
	}
	// No statement is cancelled, so that Ctrl-C leaves nothing behind.
	ctx = context.WithoutCancel(ctx)
	defer func() {
		if err != nil {
			err = errors.Join(err, s.discard(ctx))
		}
	}()

	config = config.Clone()
	config.DBName = "pawl_scratch_" + strings.ToLower(rand.Text())
	if err := s.create(ctx, "DATABASE "+config.DBName, ""); err != nil {
		return nil, nil, fmt.Errorf("create a scratch database: %w", err)
	}
	// An account that may not make another is trusted to be limited itself.
	if err := s.confine(ctx, config); err != nil && !isDenial(err) {
		return nil, nil, fmt.Errorf("create an account for the scratch database: %w", err)
	}
	db, err := openDB(config)
	if err != nil {
		return nil, nil, err
	}
	return mysql.New(db), func() error { return errors.Join(db.Close(), s.discard(ctx)) }, nil
}

type scratchServer struct {
	admin *sql.DB

	// made has what to write after DROP, for each thing that has been created.
	made []string
}

func (s *scratchServer) create(ctx context.Context, object, clauses string) error {
	_, err := s.admin.ExecContext(ctx, "CREATE "+object+clauses)
	if err == nil {
		s.made = append(s.made, object)
	}
	return err
}

func (s *scratchServer) discard(ctx context.Context) error {
	var errs []error
	for _, object := range slices.Backward(s.made) {
		if _, err := s.admin.ExecContext(ctx, "DROP "+object); err != nil {
			errs = append(errs, fmt.Errorf("drop the scratch %s: %w", object, err))
		}
	}
	return errors.Join(append(errs, s.admin.Close())...)
}

// confine changes a configuration's login to that of a new account.
func (s *scratchServer) confine(ctx context.Context, config *client.Config) error {
	var host string
	var logsCode bool
	const factsSQL = "SELECT SUBSTRING_INDEX(USER(), '@', -1), @@log_bin AND NOT @@log_bin_trust_function_creators"
	if err := s.admin.QueryRowContext(ctx, factsSQL).Scan(&host, &logsCode); err != nil {
		return err
	}
	// A user's name has 32 characters at most. The password's suffix satisfies a server that demands
	// several kinds of character.
	user, password := config.DBName[:32], rand.Text()+"a1-"
	account := "'" + user + "'@" + sqltext.MySQL.QuoteText(host)
	if err := s.create(ctx, "USER "+account, " IDENTIFIED BY '"+password+"'"); err != nil {
		return err
	}
	grants := []string{"ALL ON `" + strings.ReplaceAll(config.DBName, "_", `\_`) + "`.*"}
	if logsCode {
		// Without this, such a server refuses every trigger and function. It gives no right to another database.
		grants = append(grants, "SUPER ON *.*")
	}
	for _, grant := range grants {
		if _, err := s.admin.ExecContext(ctx, "GRANT "+grant+" TO "+account); err != nil {
			return err
		}
	}
	config.User, config.Passwd = user, password
	return nil
}

func isDenial(err error) bool {
	const onDatabase, toUser, onTable, forPrivilege = 1044, 1045, 1142, 1227
	refused, ok := errors.AsType[*client.MySQLError](err)
	return ok && slices.Contains([]uint16{onDatabase, toUser, onTable, forPrivilege}, refused.Number)
}
