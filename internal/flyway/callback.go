// Package flyway has what both a source and stepwise need to know about the names of Flyway's files.
package flyway

import (
	"regexp"
	"strings"
	"sync"
)

var callback = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(before|after)(Each)?` +
		`(Migrate|Undo|Clean|Info|Validate|Baseline|Repair|Connect|Repeatables|Versioned)\w*$`)
})

// IsCallback reports whether a file's name, without its extension, is that of a callback such as afterMigrate.
func IsCallback(stem string) bool {
	// The prefixes spare most starts the cost of compiling the pattern.
	return stem == "createSchema" ||
		(strings.HasPrefix(stem, "before") || strings.HasPrefix(stem, "after")) && callback().MatchString(stem)
}
