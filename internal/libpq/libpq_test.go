package libpq

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Nothing here connects. The command's tests do that.
func parse(t *testing.T, text string) *pgconn.Config {
	t.Helper()
	config, err := ParseConfig(text)
	require.NoError(t, err, text)
	return &config.ConnConfig.Config
}

func lookUp(t *testing.T, conn *pgconn.Config, host string) []string {
	addresses, err := conn.LookupFunc(t.Context(), host)
	require.NoError(t, err)
	return addresses
}

func TestOnlyTheServersSettingsAreSentToIt(t *testing.T) {
	conn := parse(t, "host=db sslmode=disable keepalives=1 keepalives_idle=30 tcp_user_timeout=5 gssencmode=prefer "+
		"sslcrl=unused requirepeer=unused requiressl=0 client_encoding=auto fallback_application_name=job work_mem=1MB")
	assert.Equal(t, map[string]string{"application_name": "job", "work_mem": "1MB"}, conn.RuntimeParams)
}

func TestSecurityThatCannotBeGivenIsRefusedByName(t *testing.T) {
	services := filepath.Join(t.TempDir(), "services")
	require.NoError(t, os.WriteFile(services, []byte("[app]\nhost=db\nsslcrl=revoked.pem\n"), 0o600))
	t.Setenv("PGSERVICEFILE", services)
	for text, name := range map[string]string{
		"postgres://db/app?gssencmode=require":                "gssencmode",
		"postgres://db/app?sslmode=require&sslcrldir=revoked": "sslcrldir",
		"host=/run/postgresql requirepeer=postgres":           "requirepeer",
		"service=app sslmode=require":                         "sslcrl",
	} {
		_, err := ParseConfig(text)
		require.ErrorIs(t, err, errors.ErrUnsupported, text)
		assert.ErrorContains(t, err, name+" ")
	}

	t.Setenv("PGGSSENCMODE", "require")
	_, err := ParseConfig("host=db")
	require.ErrorContains(t, err, "PGGSSENCMODE")
	parse(t, "host=db gssencmode=disable")
}

func TestTLSIsAsStrictAsAsked(t *testing.T) {
	tried := endpoints(parse(t, "host=a,b sslmode=prefer requiressl=1 ssl_min_protocol_version=TLSv1.3"))
	require.Len(t, tried, 2)
	for _, e := range tried {
		require.NotNil(t, e.TLSConfig)
		assert.EqualValues(t, tls.VersionTLS13, e.TLSConfig.MinVersion)
	}
	assert.False(t, parse(t, "host=a sslmode=verify-full requiressl=1").TLSConfig.InsecureSkipVerify)
}

func TestHostaddrGivesTheAddressAndHostTheName(t *testing.T) {
	conn := parse(t, "postgres://a:1,b:2/app?hostaddr=127.0.0.1,::1&sslmode=verify-full")
	assert.Equal(t, "a", conn.TLSConfig.ServerName)
	assert.Equal(t, []string{"127.0.0.1:1"}, lookUp(t, conn, "a"))
	assert.Equal(t, []string{"[::1]:2"}, lookUp(t, conn, "b"))

	conn = parse(t, "host=/run/postgresql port=1 hostaddr=127.0.0.1 sslmode=require")
	assert.Equal(t, []string{"127.0.0.1:1"}, lookUp(t, conn, conn.Host))
	assert.NotNil(t, conn.TLSConfig)
}

func TestABadValueIsRefusedAndNotQuoted(t *testing.T) {
	for text, name := range map[string]string{
		"host=db hostaddr=sekrit":                 "hostaddr",
		"host=a,b hostaddr=127.0.0.1":             "hostaddr",
		"host=db ssl_max_protocol_version=sekrit": "ssl_max_protocol_version",
	} {
		_, err := ParseConfig(text)
		require.ErrorContains(t, err, name, text)
		assert.NotContains(t, err.Error(), "sekrit")
	}
}
