package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/cli/internal/secret"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
)

// ConnectTimeout bounds connecting, unless the URL has its own timeout. It is
// long enough for a server that has to wake up.
const ConnectTimeout = 10 * time.Second

// Backend is a kind of database that a URL can name.
type Backend struct {
	// Example is a URL, for messages.
	Example string

	// Accepts reports whether a URL is of this kind. It is also asked about "",
	// for a backend whose own environment variables can name a database.
	Accepts func(url string) bool

	// Open returns a driver without connecting, and a function that closes it.
	// Neither its errors nor the driver's may hold any part of a password.
	Open func(Target) (drv driver.Driver, closeDriver func(), err error)

	// Scratch is set for a kind of database on which verify cannot make a scratch database itself. It
	// returns a driver on a new, empty database, and a function that throws that database away. The URL
	// is --scratch-url, and may be "".
	Scratch func(ctx context.Context, url string) (drv driver.Driver, discard func() error, err error)

	// ScratchLike, if set, turns the database's URL into the one for Scratch when there is no --scratch-url.
	ScratchLike func(url string) string
}

// Target is a database to open.
type Target struct {
	URL string

	// Base is the folder of pawl.toml if the URL comes from there, and otherwise "". Paths in such a
	// URL are relative to Base, and the environment overrides the URL.
	Base string

	Access Access

	// Workers is how many runs will share the driver at a time, if that is more than one.
	Workers int
}

// Access is what a verb does to the database.
type Access uint8

// The kinds of access, from the least.
const (
	Offline Access = iota // never connects, so no URL is needed
	Read                  // changes nothing
	Write                 // changes a database that exists
	Create                // may also create the database, where that is a file
)

// Backend returns the kind of database that a URL names. It refuses a URL whose
// password could be misread.
func (c *Call) Backend(url string) (Backend, error) {
	examples := make([]string, len(c.cfg.Backends))
	for i, backend := range c.cfg.Backends {
		if examples[i] = backend.Example; !backend.Accepts(url) {
			continue
		}
		if err := secret.CheckURL(url); err != nil {
			return backend, usageError{err}
		}
		return backend, nil
	}
	forms := strings.Join(examples, "\n")
	if url == "" {
		return Backend{}, usagef("%w: pass --url or set DATABASE_URL, as in\n%s", errNoDatabase, forms)
	}
	return Backend{}, usagef("the database URL is of no known kind: write it as in\n%s", forms)
}

var errNoDatabase = errors.New("no database is named")

// Target returns the database that the flags, the environment or pawl.toml name.
func (c *Call) Target(access Access) (Backend, Target, error) {
	s, err := c.loadSettings()
	if err != nil {
		return Backend{}, Target{}, err
	}
	if c.usesOwnDriver() {
		return Backend{}, Target{}, usagef("this verb needs --url")
	}
	target := Target{URL: strings.TrimSpace(s.URL), Base: s.URLBase, Access: access, Workers: s.Fleet.Parallel}
	backend, err := c.Backend(target.URL)
	return backend, target, err
}

// driver opens the database without connecting. It stays open until the verb ends. For [Offline]
// with no URL, the driver is PostgreSQL's, with no server.
func (c *Call) driver(ctx context.Context, access Access) (driver.Driver, error) {
	if c.usesOwnDriver() {
		return c.ownDriver(ctx, access)
	}
	backend, target, err := c.Target(access)
	if access == Offline && errors.Is(err, errNoDatabase) {
		return postgres.Offline(), nil
	} else if err != nil {
		return nil, err
	}
	drv, closeDriver, err := backend.Open(target)
	if err != nil {
		return nil, usageError{err}
	}
	c.closers = append(c.closers, closeDriver)
	return drv, nil
}

func (c *Call) usesOwnDriver() bool {
	return c.cfg.Connect != nil && (!c.cfg.offers("url") || !c.cmd.Flags().Changed("url"))
}

func (c *Call) ownDriver(ctx context.Context, access Access) (driver.Driver, error) {
	if access == Offline {
		return postgres.Offline(), nil
	}
	if c.own == nil {
		drv, err := c.cfg.Connect(ctx)
		if err != nil {
			return nil, connectError{err}
		}
		c.own = drv
	}
	return c.own, nil
}

// connectError is a failure of the product's own Connect, which waiting may cure.
type connectError struct{ error }

func (e connectError) Unwrap() error { return e.error }
