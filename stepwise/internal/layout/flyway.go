package layout

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/flyway"
	"github.com/pawlmigrate/pawl/source"
)

// A version such as 2.1 has no place among whole numbers. In a directory that has
// one, every version is written out with three more parts of three digits each, so
// that 2 is 2000000000 and 2.1 is 2001000000.
const (
	flywayParts     = 4
	flywayPartLimit = 1000
)

var (
	flywayPlaceholder = lazyPattern(`\$\{[^{}\s'"]+\}`)

	// nearlyFlywayName matches a slip such as V2_name.sql, v2__name.sql or V2__name.pgsql.
	nearlyFlywayName = lazyPattern(`(?i)^v\d.*\.\w*sql$`)
)

var errCallback = fmt.Errorf("pawl has no place for Flyway's callbacks: %w",
	advice.Of("if this one can run after the migrations, name it R__name.sql; if not, move it to a folder "+
		"whose name starts with _"))

var errNotSQL = fmt.Errorf("of Flyway's migrations, pawl runs only those that end in lowercase .sql: %w",
	advice.Of("write this one as such a file, or in Go"))

var flywayExtensions = []string{".sql", ".java", ".kt", ".class", ".sh", ".bash", ".py", ".ps1", ".bat", ".cmd"}

// isFlywayName recognises V1__name.sql, its undo U1__name.sql, and the baseline B1__name.sql.
func isFlywayName(file string) bool {
	extension := path.Ext(file)
	if !slices.Contains(flywayExtensions, strings.ToLower(extension)) || !strings.ContainsRune("VUB", rune(file[0])) {
		return false
	}
	version, _, _ := strings.Cut(strings.TrimSuffix(file[1:], extension), "__")
	return leading(version, digits) != "" && leading(version, digits+"._") == version
}

// parseFlywayName reads a name, and takes only the first part of its version. See
// [Directory.numberFlyway].
func parseFlywayName(file string) (m Migration, err error) {
	if path.Ext(file) != ".sql" {
		return m, errNotSQL
	}
	m = Migration{Kind: SQL, Layout: Flyway, isDown: file[0] == 'U'}
	m.Written, m.Name, _ = strings.Cut(strings.TrimSuffix(file[1:], ".sql"), "__")
	if m.Version, err = strconv.ParseInt(leading(m.Written, digits), 10, 64); err != nil {
		return m, errTooLarge
	}
	return m, nil
}

// refuseLeftOutOfFlyway finds a file that Flyway would run, or that is meant for it, and that pawl would pass over.
func (d *Directory) refuseLeftOutOfFlyway(files []string) error {
	for _, file := range files {
		base, extension := path.Base(file), path.Ext(file)
		switch {
		case isFlywayName(base):
		case slices.Contains(flywayExtensions, extension) &&
			flyway.IsCallback(strings.TrimSuffix(base, extension)):
			return source.Errorf(d.src.Path(file), 0, "%w", errCallback)
		case strings.HasPrefix(base, "R__") && extension != ".sql" && slices.Contains(flywayExtensions, extension):
			return source.Errorf(d.src.Path(file), 0, "%w", errNotSQL)
		case nearlyFlywayName().MatchString(base):
			return source.Errorf(d.src.Path(file), 0,
				"misnamed: one of Flyway's migrations is named like V2__name.sql: %w",
				advice.Of("rename it, or move it to a folder whose name starts with _"))
		case base != file && base[0] != '_' && d.isFolder(file):
			return source.Errorf(d.src.Path(file), 0,
				"Flyway would search this link to a folder, and pawl follows only those that are directly in "+
					"%s: %w", d.src.Path("."), advice.Of("move it there, or start its name with _"))
		}
	}
	return nil
}

func (d *Directory) isFolder(name string) bool {
	info, err := fs.Stat(d.src, name)
	return err == nil && info.IsDir()
}

// partsOf splits a version into its parts. It drops zeros at the end, since to Flyway 2.0 is 2.
func partsOf(version string) []string {
	parts := strings.Split(strings.ReplaceAll(version, "_", "."), ".")
	for len(parts) > 1 && strings.Trim(parts[len(parts)-1], "0") == "" {
		parts = parts[:len(parts)-1]
	}
	return parts
}

// numberFlyway writes out the versions of a directory in which any has several parts.
func (d *Directory) numberFlyway(all []Migration) (err error) {
	i := slices.IndexFunc(all, func(m Migration) bool { return m.Layout == Flyway && len(partsOf(m.Written)) > 1 })
	if i < 0 {
		return nil
	}
	d.Dotted = all[i].File
	for i := range all {
		if m := &all[i]; m.Kind != Repeatable {
			if m.Version, err = writeOut(m.Written); err != nil {
				return source.Errorf(d.src.Path(m.File), 0, "%w", err)
			}
		}
	}
	return nil
}

func writeOut(version string) (int64, error) {
	parts := partsOf(version)
	number, fits := parts[0], len(parts) <= flywayParts
	for _, part := range append(parts, "0", "0", "0")[1:flywayParts] {
		value, err := strconv.Atoi(part)
		number, fits = fmt.Sprintf("%s%03d", number, value), fits && err == nil && value < flywayPartLimit
	}
	written, err := strconv.ParseInt(number, 10, 64)
	if err != nil || !fits {
		return 0, fmt.Errorf(
			"pawl cannot order Flyway's version %s among versions with dots, which may have 4 parts, of 9, 3, "+
				"3 and 3 digits: %w", version,
			advice.Of("renumber the files in the same order, and use pawl baseline on the databases that have "+
				"run them"))
	}
	return written, nil
}

// checkFlywayBaselines lets B5__name.sql stand for the files up to V5, once those are gone.
func (d *Directory) checkFlywayBaselines() error {
	isBaseline := func(m *Migration) bool { return m.Layout == Flyway && path.Base(m.File)[0] == 'B' }
	for i := 1; i < len(d.Numbered); i++ {
		if m := d.Numbered[i]; isBaseline(m) || isBaseline(d.Numbered[i-1]) && d.Numbered[i-1].Version == m.Version {
			return source.About(fmt.Errorf(
				"%s and %s: pawl does not choose between one of Flyway's baselines and the files that it "+
					"stands for: %w", d.src.Path(d.Numbered[i-1].File), d.src.Path(m.File),
				advice.Of("move one or the other to a folder whose name starts with _")),
				d.src.Path(d.Numbered[i-1].File), d.src.Path(m.File))
		}
	}
	return nil
}

// byDescription is Flyway's order for repeatable files.
func byDescription(a, b *Migration) int {
	return cmp.Compare(strings.ReplaceAll(a.Name, "_", " "), strings.ReplaceAll(b.Name, "_", " "))
}

// fillPlaceholders replaces each ${name} with its value as it is, inside quotes too, as Flyway does.
func (f *file) fillPlaceholders(sql string) (string, error) {
	if !strings.Contains(sql, "${") {
		return sql, nil
	}
	var filled strings.Builder
	done := 0
	for _, place := range flywayPlaceholder().FindAllStringIndex(sql, -1) {
		name := sql[place[0]+len("${") : place[1]-len("}")]
		value, err := f.files.Vars().Value(name)
		if err != nil {
			return "", source.Errorf(f.path, lineOf(sql, place[0]),
				"Flyway's placeholder: %w; if this is not one, "+
					"write placeholderReplacement=false in %s",
				err, path.Base(Flyway.settings(f.name)))
		}
		filled.WriteString(sql[done:place[0]] + value)
		f.files.NotePasted(f.name)
		done = place[1]
	}
	return filled.String() + sql[done:], nil
}

func lineOf(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }
