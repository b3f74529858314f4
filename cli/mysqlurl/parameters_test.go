package mysqlurl

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/mysql/mysqltest"
)

func TestParametersThatAreRefused(t *testing.T) {
	for query, want := range map[string]string{
		"x-migrations-table=versions":    "--adopted-table",
		"x-no-lock=true":                 "golang-migrate",
		"x-statement-timeout=5":          "max_statement_time",
		"ssl-mode=sometimes":             "must be DISABLED, PREFERRED",
		"ssl-mode=VERIFY_CA":             "needs ssl-ca",
		"ssl-mode=REQUIRED&tls=false":    "keep one",
		"ssl-ca=/absent/ca.pem":          "read the URL's ssl-ca",
		"default-character-set=utf8mb4":  `"default-character-set" is neither`,
		"strict=true":                    `"strict" is neither`,
		"tls=custom&x-tls-cert=/a/b.pem": "read the URL's ssl-cert",
	} {
		_, err := parse("mysql://app@db/shop?" + query)
		assert.ErrorContains(t, err, want, query)
	}
}

// selfSigned writes a certificate for an address, and its key.
func selfSigned(t *testing.T, address string) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test"}, NotAfter: time.Now().Add(time.Hour),
		NotBefore: time.Now().Add(-time.Hour), IPAddresses: []net.IP{net.ParseIP(address)},
		IsCA: true, BasicConstraintsValid: true,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private)
	require.NoError(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	write := func(kind string, content []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600))
		return path
	}
	return write("CERTIFICATE", signed), write("PRIVATE KEY", encoded)
}

func TestSSLModes(t *testing.T) {
	stranger, _ := selfSigned(t, "127.0.0.1")
	for _, address := range []string{"127.0.0.1", "127.0.0.2"} {
		certificate, key := selfSigned(t, address)
		server := mysqltest.New(t, "--ssl-cert="+certificate, "--ssl-key="+key, "--ssl-ca="+certificate)
		identity := map[bool]string{true: "encrypted", false: "refused"}[address == "127.0.0.1"]
		for query, want := range map[string]string{
			"ssl-mode=DISABLED":                              "plain",
			"ssl-mode=PREFERRED":                             "encrypted",
			"ssl-mode=required&timeout=9s":                   "encrypted",
			"ssl-mode=VERIFY_CA&ssl-ca=" + certificate:       "encrypted",
			"ssl-mode=VERIFY_CA&ssl-ca=" + stranger:          "refused",
			"ssl-ca=" + stranger:                             "refused",
			"ssl-mode=VERIFY_IDENTITY":                       "refused",
			"ssl-mode=VERIFY_IDENTITY&ssl-ca=" + certificate: identity,
			"tls=custom&x-tls-ca=" + certificate:             identity,
		} {
			config, err := parse("mysql://" + server.DSN() + "?" + query)
			require.NoError(t, err, query)
			db, err := openDB(config)
			require.NoError(t, err)
			var cipher string
			err = db.QueryRow("SHOW SESSION STATUS LIKE 'Ssl_cipher'").Scan(new(string), &cipher)
			require.NoError(t, db.Close())
			if want == "refused" {
				assert.ErrorContains(t, err, "certificate", query)
			} else if assert.NoError(t, err, query) {
				assert.Equal(t, want == "encrypted", cipher != "", query)
			}
		}
	}
}
