package mysqlurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	client "github.com/go-sql-driver/mysql"
)

// tlsParameters gives the shell's name for each spelling that other tools use.
var tlsParameters = map[string]string{
	"ssl-mode": "ssl-mode", "ssl_mode": "ssl-mode", "sslmode": "ssl-mode",
	"ssl-ca": "ssl-ca", "ssl_ca": "ssl-ca", "x-tls-ca": "ssl-ca",
	"ssl-cert": "ssl-cert", "ssl_cert": "ssl-cert", "x-tls-cert": "ssl-cert",
	"ssl-key": "ssl-key", "ssl_key": "ssl-key", "x-tls-key": "ssl-key",
}

// migrateParameters says what to do in place of each of golang-migrate's parameters.
var migrateParameters = map[string]string{
	"x-migrations-table":         "remove it, and name that table with --adopted-table",
	"x-no-lock":                  "remove it, since pawl always takes its lock",
	"x-statement-timeout":        "write max_execution_time (MySQL) or max_statement_time (MariaDB) instead",
	"x-tls-insecure-skip-verify": "write ssl-mode=REQUIRED instead",
}

var isVariableName = regexp.MustCompile(`^[\w.@]+$`)

// parseDSN reads a DSN. The client sends any parameter that it does not know to the server, as a
// variable to set, so parseDSN first takes out those that are not variables.
func parseDSN(dsn string) (*client.Config, error) {
	slash := strings.LastIndex(dsn, ")/")
	path, query, _ := strings.Cut(dsn[slash+1:], "?")
	var (
		kept     []string
		security = map[string]string{}
	)
	for parameter := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		switch known := tlsParameters[strings.ToLower(name)]; {
		case parameter == "":
		case known != "":
			var err error
			if security[known], err = url.PathUnescape(value); err != nil {
				return nil, errUnreadable
			}
		case migrateParameters[name] != "":
			return nil, fmt.Errorf("the URL's %s is a parameter of golang-migrate: %s", name, migrateParameters[name])
		case name == "strict" || !isVariableName.MatchString(name):
			return nil, fmt.Errorf("the URL's parameter %.40q is neither an option of the MySQL client "+
				"nor a variable of the server: remove it", name)
		default:
			kept = append(kept, parameter)
		}
	}
	if len(security) > 0 {
		// golang-migrate wants a name of any kind in tls, to go with its certificates.
		if security["ssl-mode"] == "" && slices.ContainsFunc(kept, isTLS) {
			security["ssl-mode"] = "VERIFY_IDENTITY"
		} else if slices.ContainsFunc(kept, isTLS) {
			return nil, errors.New("the URL has both tls and ssl-mode: keep one of them")
		}
		kept = slices.DeleteFunc(kept, isTLS)
	}
	config, err := client.ParseDSN(dsn[:slash+1] + path + "?" + strings.Join(kept, "&"))
	if err != nil {
		return nil, errUnreadable
	}
	if len(security) > 0 {
		err = secure(config, security)
	}
	return config, err
}

func isTLS(parameter string) bool { return strings.HasPrefix(parameter, "tls=") }

// secure gives the parameters the meaning that they have in MySQL's shell.
func secure(config *client.Config, parameters map[string]string) error {
	settings, mode := &tls.Config{}, "PREFERRED"
	if file := parameters["ssl-ca"]; file != "" {
		certificates, err := os.ReadFile(file)
		if err != nil {
			return fmt.Errorf("read the URL's ssl-ca: %w", err)
		}
		settings.RootCAs, mode = x509.NewCertPool(), "VERIFY_CA"
		if !settings.RootCAs.AppendCertsFromPEM(certificates) {
			return fmt.Errorf("the URL's ssl-ca, %s, holds no certificate in PEM form", file)
		}
	}
	if parameters["ssl-cert"] != "" || parameters["ssl-key"] != "" {
		certificate, err := tls.LoadX509KeyPair(parameters["ssl-cert"], parameters["ssl-key"])
		if err != nil {
			return fmt.Errorf("read the URL's ssl-cert and ssl-key: %w", err)
		}
		settings.Certificates = []tls.Certificate{certificate}
	}

	switch strings.ToUpper(strings.ReplaceAll(cmp.Or(parameters["ssl-mode"], mode), "-", "_")) {
	case "DISABLED":
		settings = nil
	case "PREFERRED":
		settings.InsecureSkipVerify, config.AllowFallbackToPlaintext = true, true
	case "REQUIRED":
		settings.InsecureSkipVerify = true
	case "VERIFY_CA":
		if settings.RootCAs == nil {
			return errors.New("ssl-mode=VERIFY_CA needs ssl-ca in the URL, since it does not check the server's name")
		}
		settings.InsecureSkipVerify, settings.VerifyConnection = true, signedBy(settings.RootCAs)
	case "VERIFY_IDENTITY":
	default:
		return errors.New("the URL's ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	config.TLS = settings
	return nil
}

// signedBy checks the server's certificate, but not the name in it.
func signedBy(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
