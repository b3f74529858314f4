package stepwise

import (
	"errors"
	"math"
	"path"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// role is what a file is to its directory.
type role uint8

const (
	ignoredFile    role = iota
	wholeFile           // 0001_name.sql
	upFile              // 0001_name.up.sql
	downFile            // 0001_name.down.sql
	goFile              // 0001_name.go
	repeatableFile      // R_name.sql
)

type fileName struct {
	role    role
	version int64

	// digits is the version as it is written.
	digits string
	name   string
}

// parseName avoids regular expressions, which would cost more than the rest of
// a start with nothing to do.
func parseName(file string) (fileName, error) {
	stem, isSQL := strings.CutSuffix(file, ".sql")
	parsed := fileName{role: wholeFile, digits: file[:len(file)-len(strings.TrimLeft(file, "0123456789"))]}
	switch {
	case isSQL && strings.HasPrefix(stem, "R_"):
		if strings.HasSuffix(stem, ".down") {
			return fileName{}, errors.New("a repeatable file has no down: remove this one")
		}
		return fileName{role: repeatableFile, version: repeatableVersion(stem), name: stem}, nil
	case isSQL && parsed.digits != "":
		switch end := strings.ToLower(stem[max(0, strings.LastIndexByte(stem, '.')):]); end {
		case ".up":
			parsed.role, stem = upFile, stem[:len(stem)-len(end)]
		case ".down":
			parsed.role, stem = downFile, stem[:len(stem)-len(end)]
		}
	case source.IsSQL(file), parsed.digits != "" && hasOtherSQLExtension(file):
		return fileName{}, errors.New("misnamed: start it with its version, as in 0001_name.sql, or with R_ if it is repeatable, and end it in lowercase .sql")
	case parsed.digits != "" && strings.HasSuffix(file, ".go") && !unicode.IsLetter(rune(file[len(parsed.digits)])) && !strings.HasSuffix(file, "_test.go"):
		parsed.role, stem = goFile, strings.TrimSuffix(file, ".go")
	default:
		return fileName{}, nil
	}

	var err error
	if parsed.version, err = strconv.ParseInt(parsed.digits, 10, 64); err != nil {
		return fileName{}, errors.New("the version is too large: it can be 9223372036854775807 at most")
	}
	parsed.name = strings.TrimLeft(stem[len(parsed.digits):], "_-. ")
	return parsed, nil
}

// hasOtherSQLExtension recognises 1_name.pgsql, and 1_name.up.pgsql, which golang-migrate
// would run. An editor's copy of a .sql file is not one.
func hasOtherSQLExtension(file string) bool {
	extension := path.Ext(file)
	return !strings.HasPrefix(extension, ".sql") && strings.Contains(extension, "sql")
}

// downName matches the names of files such as 2_users_down.sql and 2_users.undo.sql.
var downName = regexp.MustCompile(`(?i)(^|[^a-z])down$|\.(down|dwon|donw|undo|rollback|revert)([^a-z]|$)`)

// repeatableVersion is a stored format: the FNV-1a hash of the name, with its
// top two bits set to 10. That is below every version and below originVersion.
func repeatableVersion(name string) int64 {
	return math.MinInt64 | engine.LockKey(name)&(1<<62-1)
}
