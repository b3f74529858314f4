package pgtest

import (
	"fmt"
	"regexp"
	"strings"
)

// An Option configures [Start] and [New].
type Option func(*config)

// WithSetting sets a parameter in postgresql.conf. The defaults trade
// durability for speed (fsync and full_page_writes are off) and allow 300
// connections. Where the server listens cannot be set.
func WithSetting(name, value string) Option {
	return func(c *config) { c.settings = append(c.settings, setting{name, value}) }
}

// WithBinaries names the folder that holds postgres and initdb.
func WithBinaries(dir string) Option {
	return func(c *config) { c.bin = dir }
}

type config struct {
	bin      string
	settings []setting
}

type setting struct{ name, value string }

// synchronous_commit stays on: with fsync off it is cheap, and without it
// Crash would lose committed transactions.
const defaultSettings = `
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 300
fsync = off
full_page_writes = off
wal_init_zero = off
logging_collector = off
`

var (
	settingName  = regexp.MustCompile(`^[\pL_][\pL\d_]*(\.[\pL_][\pL\d_]*)?$`)
	valueEscaper = strings.NewReplacer(`'`, `''`, `\`, `\\`, "\n", `\n`)
)

// render returns the lines to add to postgresql.conf, where the last mention
// of a name wins.
func (c *config) render() (string, error) {
	var conf strings.Builder
	conf.WriteString(defaultSettings)
	for _, s := range c.settings {
		name := strings.ToLower(s.name)
		switch {
		case !settingName.MatchString(name):
			return "", fmt.Errorf("%q is not the name of a setting", s.name)
		case name == "listen_addresses", name == "port", name == "unix_socket_directories":
			return "", fmt.Errorf("%s cannot be set: the server picks a loopback port, which its URL gives", name)
		}
		fmt.Fprintf(&conf, "%s = '%s'\n", name, valueEscaper.Replace(s.value))
	}
	return conf.String(), nil
}
