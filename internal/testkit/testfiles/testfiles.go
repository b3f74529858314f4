// Package testfiles makes directories of migrations for tests.
package testfiles

import (
	"fmt"

	"github.com/pawlmigrate/pawl/source"
)

// Numbered is a directory that holds 0001_NAME.sql, 0002_NAME.sql and so on.
func Numbered(name string, texts ...string) source.Source {
	files := map[string]string{}
	for i, text := range texts {
		files[fmt.Sprintf("%04d_%s.sql", i+1, name)] = text
	}
	return source.Memory(files)
}
