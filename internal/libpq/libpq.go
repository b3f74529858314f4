// Package libpq reads a connection string as psql does. pgx knows most of
// libpq's parameters, and sends the others to the server, which refuses them.
package libpq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// harmless parameters change neither the server that is reached nor how safely.
// Go keeps a connection alive by itself, and a login that needs one of the
// credentials fails without it.
var harmless = []string{
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
	"load_balance_hosts", "sslcompression", "sslkeylogfile", "gsslib", "gssdelegation",
	"scram_client_key", "scram_server_key", "oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope",
}

// parameters are those that pgx left for the server.
type parameters map[string]string

// take removes a parameter and returns its value, or else the value of its environment variable.
func (p parameters) take(name, variable string) string {
	value, given := p[name]
	delete(p, name)
	if !given {
		return os.Getenv(variable)
	}
	return value
}

// ParseConfig is [pgxpool.ParseConfig] for all of libpq's parameters, wherever they are given. It
// refuses one that asks for security which pgx cannot give. Only a [*pgconn.ParseConfigError] can
// quote the text.
func ParseConfig(text string) (*pgxpool.Config, error) {
	text, err := spellOutTransport(text)
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(text)
	if err != nil {
		return nil, err
	}
	conn := &config.ConnConfig.Config
	given := parameters(conn.RuntimeParams)
	addresses := given.take("hostaddr", "PGHOSTADDR")
	delete(given, "requiressl")
	if name := given.take("fallback_application_name", ""); name != "" {
		given["application_name"] = cmp.Or(given["application_name"], name)
	}
	if given["client_encoding"] == "auto" {
		delete(given, "client_encoding")
	}
	for _, name := range harmless {
		delete(given, name)
	}
	err = cmp.Or(refuseUnsupported(conn, given), limitTLSVersions(conn, given), useAddresses(conn, addresses))
	if err != nil {
		return nil, err
	}
	return config, nil
}

// spellOutTransport says in pgx's terms what hostaddr and requiressl mean for
// TLS, which pgx sets up as it parses.
func spellOutTransport(text string) (string, error) {
	conn, err := pgconn.ParseConfig(text)
	if err != nil {
		return "", err
	}
	given := parameters(conn.RuntimeParams)
	addresses := given.take("hostaddr", "PGHOSTADDR")
	if addresses != "" && slices.ContainsFunc(endpoints(conn), isSocket) {
		text = With(text, "host", addresses)
		if conn, err = pgconn.ParseConfig(text); err != nil {
			return "", err
		}
	}
	requiresTLS := strings.HasPrefix(given.take("requiressl", "PGREQUIRESSL"), "1")
	if requiresTLS && slices.ContainsFunc(endpoints(conn), isPlainTCP) {
		text = With(text, "sslmode", "require")
	}
	return text, nil
}

// endpoints lists what pgx tries, in order. A host may come twice: with TLS and without.
func endpoints(conn *pgconn.Config) []*pgconn.FallbackConfig {
	first := &pgconn.FallbackConfig{Host: conn.Host, Port: conn.Port, TLSConfig: conn.TLSConfig}
	return append([]*pgconn.FallbackConfig{first}, conn.Fallbacks...)
}

func isSocket(e *pgconn.FallbackConfig) bool {
	network, _ := pgconn.NetworkAddress(e.Host, e.Port)
	return network == "unix"
}

func usesTLS(e *pgconn.FallbackConfig) bool { return e.TLSConfig != nil }

func isPlainTCP(e *pgconn.FallbackConfig) bool { return !isSocket(e) && !usesTLS(e) }

func refuseUnsupported(conn *pgconn.Config, given parameters) error {
	overTLS, overSocket := slices.ContainsFunc(endpoints(conn), usesTLS), slices.ContainsFunc(endpoints(conn), isSocket)
	const revocation = "check for revoked certificates"
	for _, demand := range []struct {
		name, variable, what string
		applies              bool
		optional             []string
	}{
		{"gssencmode", "PGGSSENCMODE", "encrypt with GSSAPI", true, []string{"disable", "prefer"}},
		{"sslcrl", "PGSSLCRL", revocation, overTLS, nil},
		{"sslcrldir", "PGSSLCRLDIR", revocation, overTLS, nil},
		{"requirepeer", "PGREQUIREPEER", "check who owns the server's socket", overSocket, nil},
	} {
		value := given.take(demand.name, demand.variable)
		if value != "" && demand.applies && !slices.Contains(demand.optional, value) {
			return fmt.Errorf("%s (or %s) asks pawl to %s, which it cannot do: "+
				"remove it, or run the output of plan in psql: %w",
				demand.name, demand.variable, demand.what, errors.ErrUnsupported)
		}
	}
	return nil
}

func limitTLSVersions(conn *pgconn.Config, given parameters) error {
	versions := map[string]uint16{
		"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11,
		"tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
	}
	least, leastKnown := versions[strings.ToLower(given.take("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"))]
	most, mostKnown := versions[strings.ToLower(given.take("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"))]
	if !leastKnown || !mostKnown {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version take TLSv1 to TLSv1.3")
	}
	for _, e := range endpoints(conn) {
		if usesTLS(e) {
			e.TLSConfig.MinVersion, e.TLSConfig.MaxVersion = least, most
		}
	}
	return nil
}

// useAddresses connects to the addresses in hostaddr. The names in host still
// serve for the certificate and the password file.
func useAddresses(conn *pgconn.Config, list string) error {
	if list == "" {
		return nil
	}
	addresses := strings.Split(list, ",")
	hosts := slices.CompactFunc(endpoints(conn), func(a, b *pgconn.FallbackConfig) bool {
		return a.Host == b.Host && a.Port == b.Port
	})
	if len(hosts) > 1 && len(hosts) != len(addresses) {
		return fmt.Errorf("hostaddr needs an address for each of the %d hosts, and has %d", len(hosts), len(addresses))
	}
	known := map[string][]string{}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return errors.New("hostaddr takes IP addresses: give a name as host")
		}
		host := hosts[min(i, len(hosts)-1)]
		known[host.Host] = append(known[host.Host], net.JoinHostPort(address, strconv.Itoa(int(host.Port))))
	}
	lookUp := conn.LookupFunc
	conn.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if addresses, ok := known[host]; ok {
			return addresses, nil
		}
		return lookUp(ctx, host)
	}
	return nil
}

// IsURL reports whether a connection string is a URL, and not a list of settings.
func IsURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// With adds a setting to the end of a connection string, where it overrides an earlier one.
func With(text, key, value string) string {
	if !IsURL(text) {
		if strings.HasSuffix(text, "=") && strings.Count(text[strings.LastIndexByte(text, ' ')+1:], "=") == 1 {
			text += "''" // an empty value would swallow what follows
		}
		return text + " " + key + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
	}
	address, query, _ := strings.Cut(text, "?")
	setting := key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	return address + "?" + strings.TrimPrefix(strings.TrimSuffix(query, "&")+"&"+setting, "&")
}
