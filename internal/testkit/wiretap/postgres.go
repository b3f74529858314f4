package wiretap

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
)

// The kinds of message that matter here.
const (
	startup      = 0 // has no kind on the wire; a cancel request looks the same
	query        = 'Q'
	parse        = 'P'
	syncPoint    = 'S'
	flush        = 'H'
	functionCall = 'F'
	password     = 'p'
	terminate    = 'X'

	readyForQuery  = 'Z'
	copyInResponse = 'G'
)

// declineEncryption answers the requests for TLS and GSSAPI that a client may
// open with, since the proxy could not read what would follow.
func declineEncryption(from *bufio.Reader, to io.Writer) error {
	const size, sslRequest, gssRequest = 8, 80877103, 80877104
	for {
		packet, err := from.Peek(size)
		if err != nil {
			return err
		}
		if code := binary.BigEndian.Uint32(packet[4:]); code != sslRequest && code != gssRequest {
			return nil
		}
		_, _ = from.Discard(size) // Peek has buffered them
		if _, err := to.Write([]byte{'N'}); err != nil {
			return err
		}
	}
}

// A frame follows the messages in a stream that arrives in arbitrary pieces.
type frame struct {
	header    [5]byte // the kind, then a length that counts itself
	filled    int
	remaining int
}

func (f *frame) kind() byte { return f.header[0] }
func (f *frame) size() int  { return max(int(binary.BigEndian.Uint32(f.header[1:]))-4, 0) }

// advance consumes data up to the end of the current message. body is the part
// of it that follows the header.
func (f *frame) advance(data []byte) (n int, body []byte, complete bool) {
	if f.filled < len(f.header) {
		n = copy(f.header[f.filled:], data)
		if f.filled += n; f.filled < len(f.header) {
			return n, nil, false
		}
		f.remaining = f.size()
	}
	body = data[n:min(len(data), n+f.remaining)]
	if f.remaining -= len(body); f.remaining == 0 {
		f.filled = 0
	}
	return n + len(body), body, f.remaining == 0
}

// A conversation tells where the round trips of one connection begin. Counting changes of direction
// would not do: the server answers a long pipeline while the client is still writing it.
type conversation struct {
	proxy          *Proxy
	request, reply frame
	text           []byte // the body of the request, where it is needed

	last       byte // the kind of the last complete request
	unanswered int  // the ReadyForQuery messages that the server owes
	answered   bool // the client has what it was waiting for
	counted    bool // the current round trip is in the tally
}

func (p *Proxy) postgresScanners() (fromClient, fromServer scanner) {
	c := &conversation{proxy: p, request: frame{filled: 1}} // the first message starts at its length
	return c.fromClient, c.fromServer
}

func (c *conversation) fromClient(data []byte) (int, bool) {
	if c.answered {
		c.answered, c.counted = false, false
	}
	n, body, complete := c.request.advance(data)
	kind := c.request.kind()
	if (kind == query || kind == parse) && (c.proxy.keepStatements || c.request.size() <= longestPing) {
		c.text = append(c.text, body...)
	}
	if complete {
		c.finishRequest(kind)
	}
	return n, complete
}

func (c *conversation) finishRequest(kind byte) {
	// A COPY that fails is answered before its data ends, so look back instead.
	if endsCopy(c.last) && kind != syncPoint && c.unanswered == 0 {
		c.counted = false
	}
	text := c.text
	c.last, c.text = kind, c.text[:0]
	if awaitsReady(kind) {
		c.unanswered++
	}
	if kind == startup || kind == password || kind == terminate || (kind == query && isPing(text)) {
		return
	}
	tally := &c.proxy.tally
	if !c.counted {
		c.counted = true
		tally.roundTrips++
	}
	if c.proxy.keepStatements && (kind == query || kind == parse) {
		if kind == parse {
			_, text, _ = bytes.Cut(text, []byte{0}) // the statement's name comes first
		}
		text, _, _ = bytes.Cut(text, []byte{0})
		tally.statements = append(tally.statements, string(text))
	}
}

func (c *conversation) fromServer(data []byte) (int, bool) {
	n, _, complete := c.reply.advance(data)
	if !complete {
		return n, false
	}
	kind := c.reply.kind()
	// The server ignores a Sync that was sent between COPY and its data.
	if kind == readyForQuery || (kind == copyInResponse && c.last == syncPoint) {
		c.unanswered = max(c.unanswered-1, 0)
	}
	stillWriting := c.request.filled > 0
	caughtUp := awaitsReady(c.last) && (c.unanswered == 0 || kind == copyInResponse)
	if !stillWriting && (caughtUp || c.last == flush) {
		c.answered = true
	}
	return n, true
}

func awaitsReady(kind byte) bool { return kind == query || kind == syncPoint || kind == functionCall }

// endsCopy reports CopyDone and CopyFail.
func endsCopy(kind byte) bool { return kind == 'c' || kind == 'f' }

const longestPing = len("-- ping\x00")

func isPing(body []byte) bool {
	switch string(body) {
	case "-- ping\x00", ";\x00", "\x00":
		return true
	}
	return false
}
