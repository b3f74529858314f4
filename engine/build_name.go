package engine

import (
	"cmp"
	"os"
	"path"
	"runtime/debug"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// WithBuildName sets the name that new records give for the build that applied them, such as a release's name
// or a commit. The default is the name and the version that the Go toolchain has stamped on the program.
func WithBuildName(name string) Option {
	return Option{common: func(c *Config) { c.buildName = name }}
}

// programNamed describes this process. What cannot be found out is left empty, since no run depends on it.
func programNamed(buildName string) driver.Program {
	host, _ := os.Hostname()
	return driver.Program{Host: storable(host), Build: storable(cmp.Or(buildName, stampedBuild()))}
}

func stampedBuild() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	return strings.TrimSpace(path.Base(info.Path) + " " + info.Main.Version)
}

// storable keeps to ASCII, which a database can store whatever its encoding.
func storable(text string) string {
	return strings.Map(func(c rune) rune {
		if c < ' ' || c > '~' {
			return '?'
		}
		return c
	}, text)
}
