package stepwise

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/source"
)

// NewTimestampedFiles is [NewFiles] with the time in UTC as the version, as in
// 20270102150405_name.up.sql, whatever the directory has used so far. Two branches
// then do not pick the same number. NewFiles keeps to that numbering afterwards.
func NewTimestampedFiles(src source.Source, name string, now time.Time) (map[string]string, error) {
	files, err := NewFiles(src, name, now)
	if err != nil {
		return nil, err
	}
	const digits = "0123456789"
	stamp, _ := strconv.ParseInt(now.UTC().Format("20060102150405"), 10, 64)
	stamped := make(map[string]string, len(files))
	for file, text := range files {
		start := strings.IndexAny(file, digits)
		rest := strings.TrimLeft(file[start:], digits)
		// The usual next number stands if it is higher, so that the file comes last.
		if next, _ := strconv.ParseInt(file[start:len(file)-len(rest)], 10, 64); next < stamp {
			file = fmt.Sprintf("%s%d%s", file[:start], stamp, rest)
		}
		stamped[file] = text
	}
	return stamped, nil
}
