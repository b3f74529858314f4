// Package wiretap is a loopback proxy for tests and benchmarks. It counts round
// trips, adds latency, and cuts or freezes connections at a chosen message.
//
// It reads PostgreSQL's protocol when the target is a postgres:// URL. With any
// other scheme, such as mysql://, the bytes are opaque: each read is a message,
// and each turn from the server to the client is a round trip, the handshake's
// included.
package wiretap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// An Option configures [Start].
type Option func(*Proxy)

// WithDelay adds d to every round trip. It is latency: what is sent together
// arrives together, however much it is.
func WithDelay(d time.Duration) Option { return func(p *Proxy) { p.delay = d } }

// WithStatements turns on [Proxy.Statements].
func WithStatements() Option { return func(p *Proxy) { p.keepStatements = true } }

// WithOneConnection neither counts nor cuts a client that arrives while another is connected.
func WithOneConnection() Option { return func(p *Proxy) { p.onlyOne = true } }

// A Proxy passes connections on to one server. Its counts cover all of them.
// It is safe for concurrent use.
type Proxy struct {
	network, target string
	url             string
	postgres        bool
	delay           time.Duration
	keepStatements  bool
	onlyOne         bool
	connected       atomic.Int64

	listener net.Listener
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu              sync.Mutex
	tally           tally
	cutAt, freezeAt int
	thawed          chan struct{} // nil unless frozen
}

type tally struct {
	roundTrips, messages, cuts int
	statements                 []string
}

// Start listens on a loopback port for connections to the server of targetURL.
func Start(targetURL string, options ...Option) (*Proxy, error) {
	u, err := url.Parse(targetURL)
	if err != nil || u.Scheme == "" || u.Opaque != "" {
		return nil, errors.New("wiretap: the target must have the form scheme://user:password@host:port/database")
	}
	p := &Proxy{network: "tcp", target: u.Host, postgres: u.Scheme == "postgres" || u.Scheme == "postgresql"}
	for _, option := range options {
		option(p)
	}
	if p.postgres {
		config, err := pgconn.ParseConfig(targetURL)
		if err != nil {
			return nil, fmt.Errorf("wiretap: %w", err)
		}
		p.network, p.target = pgconn.NetworkAddress(config.Host, config.Port)
		query := u.Query()
		query.Del("host")
		query.Del("port")
		query.Set("sslmode", "disable")
		u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20") // libpq reads + as itself
	}
	if p.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, fmt.Errorf("wiretap: %w", err)
	}
	u.Host = p.Addr()
	p.url = u.String()

	ctx, stop := context.WithCancel(context.Background())
	p.stop = sync.OnceFunc(func() {
		stop()
		_ = p.listener.Close()
	})
	p.workers.Go(func() { p.accept(ctx) })
	return p, nil
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		others := p.connected.Add(1) - 1
		p.workers.Go(func() {
			defer p.connected.Add(-1)
			p.serve(ctx, client, p.onlyOne && others > 0)
		})
	}
}

// URL returns the target's URL through the proxy, without TLS for PostgreSQL.
func (p *Proxy) URL() string { return p.url }

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close ends every connection, frozen or not. Calling it again does nothing.
func (p *Proxy) Close() error {
	p.stop()
	p.workers.Wait()
	return nil
}

// Reset sets the counts to zero and forgets the statements. A fault that is
// armed stays armed.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally = tally{}
}

// RoundTrips returns how often since Reset a client has sent something after
// getting the answer to all it had sent before. A pipeline is one round
// trip however long it is. Start-up, Terminate, cancel requests and the pings
// of pools are not counted.
func (p *Proxy) RoundTrips() int { return p.snapshot().roundTrips }

// Messages returns the number of protocol messages since Reset, of every kind
// and in both directions.
func (p *Proxy) Messages() int { return p.snapshot().messages }

// Statements returns the text of the Query and Parse messages since Reset,
// without pings. It panics without [WithStatements], since a test could
// mistake an empty list for a quiet client.
func (p *Proxy) Statements() []string {
	if !p.keepStatements {
		panic("wiretap: Statements needs the option WithStatements")
	}
	return slices.Clone(p.snapshot().statements)
}

func (p *Proxy) snapshot() tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tally
}
