package layout

import (
	"fmt"
	"math"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/flyway"
	"github.com/pawlmigrate/pawl/source"
)

// Kind is what a migration is made of.
type Kind uint8

// The kinds.
const (
	SQL Kind = iota + 1
	Go
	Repeatable
)

// Migration is what the names of its files say of a migration.
type Migration struct {
	Kind    Kind
	Version int64
	Name    string

	// Written is the version as the name has it.
	Written string

	// DownFile is empty unless the down has a file of its own.
	File, DownFile string

	Layout *Layout

	// isDown is set for a file that has yet to be paired with its up.
	isDown bool
}

// Digits is the written version without its dashes.
func (m *Migration) Digits() string { return strings.ReplaceAll(m.Written, "-", "") }

const digits = "0123456789"

var (
	errTooLarge = fmt.Errorf("the version is too large: %w", advice.Of("it can be 9223372036854775807 at most"))
	errMisnamed = fmt.Errorf("misnamed: %w",
		advice.Of("start it with its version, as in 0001_name.sql, or with R_ if it is repeatable, and end it "+
			"in lowercase .sql"))
)

// parseName reads a file's name. The result has no Kind if the file is not a migration. It avoids
// regular expressions, which would cost more than all the rest of a run that has nothing to do.
func parseName(file string) (m Migration, err error) {
	switch folder, base := path.Split(file); {
	case isFlywayName(base):
		m, err = parseFlywayName(base)
	case folder == "":
		m, err = parseNumberedName(base)
	case isInOwnFolder(file) && leading(folder, digits) != "":
		m, err = parseFolderName(folderOf(file), base)
	}
	m.File = file
	return m, err
}

func parseNumberedName(file string) (m Migration, err error) {
	stem, isSQL := strings.CutSuffix(file, ".sql")
	m = Migration{Kind: SQL, Layout: Plain, Written: leading(file, digits)}
	switch isNumbered := m.Written != ""; {
	case isSQL && strings.HasPrefix(stem, "R_"):
		return parseRepeatableName(stem)
	case isSQL && isNumbered:
	case isSQL && flyway.IsCallback(stem):
		return m, errCallback
	case source.IsSQL(file):
		return m, errMisnamed
	case isNumbered && strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") &&
		!unicode.IsLetter(rune(file[len(m.Written)])):
		m.Kind, stem = Go, strings.TrimSuffix(file, ".go")
	default:
		return Migration{}, nil
	}
	if end := path.Ext(stem); strings.EqualFold(end, ".up") || strings.EqualFold(end, ".down") {
		m.Layout, m.isDown, stem = Pair, len(end) == len(".down"), stem[:len(stem)-len(end)]
	}
	if m.Version, err = strconv.ParseInt(m.Written, 10, 64); err != nil {
		return m, errTooLarge
	}
	m.Name = strings.TrimLeft(stem[len(m.Written):], "_-. ")
	return m, nil
}

func parseRepeatableName(stem string) (Migration, error) {
	if strings.Contains(stem, ".") && downExtension().MatchString(stem) {
		return Migration{}, fmt.Errorf("a repeatable file has no down: %w", advice.Of("remove this one"))
	}
	// This is a stored format: the FNV-1a hash of the name, with its top two bits set to 10.
	version := math.MinInt64 | engine.LockKey(stem)&(1<<62-1)
	return Migration{Kind: Repeatable, Layout: Plain, Version: version, Name: stem}, nil
}

// folderFiles are the files of a migration that has a folder to itself.
var folderFiles = map[string]Migration{
	"migration.sql": {Kind: SQL, Layout: Prisma},
	"up.sql":        {Kind: SQL, Layout: Diesel},
	"down.sql":      {Kind: SQL, Layout: Diesel, isDown: true},
}

func isInOwnFolder(file string) bool {
	_, rest, _ := strings.Cut(file, "/")
	return folderFiles[rest].Kind != 0
}

func folderOf(file string) string {
	folder, _, _ := strings.Cut(file, "/")
	return folder
}

const timeForm = "20060102150405"

func parseFolderName(folder, file string) (m Migration, err error) {
	m = folderFiles[file]
	m.Written = strings.TrimRight(leading(folder, digits+"-"), "-")
	m.Name = strings.TrimLeft(folder[len(m.Written):], "_-. ")
	m.Version, err = timeOrNumber(m.Written)
	return m, err
}

// timeOrNumber turns a written version into a number. A time is taken to the second, however many
// digits it has, so that the numbers are in the same order as the names.
func timeOrNumber(written string) (int64, error) {
	number := strings.NewReplacer("-", "", ".", "").Replace(written)
	if startsWithDate(number) {
		number = (number + "000000")[:len(timeForm)]
	}
	version, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return 0, errTooLarge
	}
	return version, nil
}

var dashedDate = lazyPattern(`^\d{4}-\d\d-\d\d([-.]\d+\b)?`)

// takeDate gives a file such as 2023-01-20.1-name.sql its date as its version, and not its year.
func (m *Migration) takeDate() {
	if written := dashedDate().FindString(m.File); written != "" {
		m.Version, _ = timeOrNumber(written) // It is too short to fail.
		m.Written, m.Name = written, strings.TrimLeft(strings.TrimSuffix(m.File[len(written):], ".sql"), "_-. ")
	}
}

func startsWithDate(number string) bool {
	const date = len("20060102")
	return len(number) >= date && isTime(timeForm[:date], number[:date])
}

func isTime(form, number string) bool {
	t, err := time.Parse(form, number)
	return err == nil && t.Year() >= 1970
}

// leading returns the start of text that is made of the given characters.
func leading(text, characters string) string {
	return text[:len(text)-len(strings.TrimLeft(text, characters))]
}

// A name may well start with "revert" and be an up, so that word counts only at the end.
const (
	downWords    = `down|dwon|donw|downgrade|undo|roll[_ -]?back`
	reverseWords = downWords + `|revert|reverse|back[_ -]?out|backwards?`
)

var (
	downExtension = lazyPattern(`(?i)\.(` + reverseWords + `)([^a-z]|$)`)

	downName = lazyPattern(`(?i)^(` + downWords + `)([^a-z]|$)` +
		`|(^|[^a-z])(` + reverseWords + `)([^a-z]+(v|copy|script))?[^a-z]*$` +
		`|(?-i:[a-z](Down|Downgrade|Undo|Roll[bB]ack|Revert|Reverse)$)`)
)

// refuseNamedLikeDown finds files such as 2_users_rollback.sql and 2_users.undo.sql.
func refuseNamedLikeDown(src source.Source, m *Migration) error {
	if m.Kind != SQL || !m.Layout.namesMayMislead ||
		!downName().MatchString(m.Name) && !downExtension().MatchString(m.Name) {
		return nil
	}
	return source.Errorf(src.Path(m.File), 0, "this is named like a down, and would run as an up: %w",
		advice.Of("end its name in .down.sql, or in .up.sql if it is one"))
}

func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
