package wiretap

import (
	"bufio"
	"context"
	"io"
	"iter"
	"net"
	"sync"
)

const bufferSize = 64 << 10

// A scanner follows one direction of a connection. It consumes a prefix of
// data that ends no later than the current message does, and reports whether
// that message is complete. It runs under the proxy's lock, just before the
// bytes are delivered.
type scanner func(data []byte) (n int, complete bool)

// A link joins one client to the server.
type link struct {
	proxy  *Proxy
	hangUp context.CancelFunc
	cut    bool // guarded by proxy.mu
}

func (p *Proxy) serve(ctx context.Context, client net.Conn, ignored bool) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, p.network, p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	requests := bufio.NewReader(client)
	fromClient, fromServer := p.opaqueScanners()
	if p.postgres {
		if declineEncryption(requests, client) != nil {
			return
		}
		fromClient, fromServer = p.postgresScanners()
	}
	if ignored {
		fromClient = func(data []byte) (int, bool) { return len(data), false }
		fromServer = fromClient
	}
	replies := chunks(server)
	if p.delay > 0 {
		replies = delayed(ctx, replies, p.delay)
	}

	l := &link{proxy: p, hangUp: hangUp}
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(ctx, chunks(requests), fromClient, server) })
	l.pump(ctx, replies, fromServer, client)
	pumps.Wait()
}

// chunks yields what r delivers, in a buffer that it reuses.
func chunks(r io.Reader) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		buffer := make([]byte, bufferSize)
		for {
			n, err := r.Read(buffer)
			if (n > 0 && !yield(buffer[:n])) || err != nil {
				return
			}
		}
	}
}

func (l *link) pump(ctx context.Context, from iter.Seq[[]byte], scan scanner, to io.Writer) {
	defer l.hangUp()
	for data := range from {
		for len(data) > 0 {
			n, last := l.admit(ctx, data, scan)
			if n == 0 {
				<-ctx.Done() // the other pump may still be delivering its last message
				return
			}
			// If the peer has gone, the other pump hangs up once it has passed on
			// the peer's last words.
			_, _ = to.Write(data[:n])
			if last {
				return
			}
			data = data[n:]
		}
	}
	if l.proxy.lockThawed(ctx) {
		l.proxy.mu.Unlock()
	}
}

// admit counts the messages in data up to the next fault, and returns how many
// bytes may pass and whether they are the connection's last.
func (l *link) admit(ctx context.Context, data []byte, scan scanner) (n int, last bool) {
	p := l.proxy
	if !p.lockThawed(ctx) {
		return 0, false
	}
	defer p.mu.Unlock()
	for n < len(data) && !l.cut && p.thawed == nil {
		consumed, complete := scan(data[n:])
		n += consumed
		l.cut = complete && p.countMessage()
	}
	return n, l.cut
}

func (p *Proxy) opaqueScanners() (fromClient, fromServer scanner) {
	clientsTurn := true
	fromClient = func(data []byte) (int, bool) {
		if clientsTurn {
			p.tally.roundTrips++
		}
		clientsTurn = false
		return len(data), true
	}
	fromServer = func(data []byte) (int, bool) {
		clientsTurn = true
		return len(data), true
	}
	return fromClient, fromServer
}
