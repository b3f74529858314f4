package source

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/flyway"
)

// IsSQL reports whether a file claims to be SQL. It ignores letter case, so
// that a policy refuses 0002_a.SQL by name and does not pass it over.
func IsSQL(name string) bool {
	return strings.EqualFold(path.Ext(name), ".sql")
}

// refuseWrongExtension finds a file in dir or its subfolders that is named like a migration, and whose ending
// says neither that it is SQL nor that it is something else. Every policy would pass over it.
func refuseWrongExtension(src Source, dir string, names []string) error {
	for _, name := range names {
		if IsSQL(name) || !hasMigrationsStem(name) || isSomethingElse(strings.ToLower(path.Base(name))) {
			continue
		}
		if file := path.Join(dir, name); !isFolder(src, file) {
			return Errorf(src.Path(file), 0, "misnamed, so it would never run: %w",
				advice.Of("end its name in .sql, or start it with _ if it is no migration"))
		}
	}
	return nil
}

// hasMigrationsStem reports whether a file would be taken for a migration or a callback, or refused as a
// misplaced one, if it ended in .sql. A .txt file or one with no extension is usually a README or a script, so
// neither a numbered folder nor the name "up" is enough for it without the other.
func hasMigrationsStem(name string) bool {
	folder, base := path.Split(name)
	stem, extension, _ := strings.Cut(base, ".")
	fillsFolder := folder != "" && slices.Contains([]string{"up", "down", "migration"}, stem)
	inNumberedFolder := base[0] != '_' && isNumbered(path.Base(folder))
	return isNamedLikeMigration(base) || isNumbered(strings.TrimPrefix(base, "V")) || flyway.IsCallback(stem) ||
		fillsFolder && inNumberedFolder || extension != "" && extension != "txt" && (fillsFolder || inNumberedFolder)
}

// otherFormats are the extensions of documents, data, settings, code and backups. One that is missing here
// causes a refusal, whereas a list of misspellings of .sql would pass over the one that it missed.
var otherFormats = strings.Fields(`.md .rst .adoc .html .pdf .png .jpg .jpeg .gif .svg
	.csv .tsv .json .jsonl .ndjson .geojson .xml .xlsx .parquet .dat .bin .db .sqlite .sqlite3 .gz .zip .log
	.conf .ini .properties .toml .yaml .yml .lock .sum .prisma
	.go .java .kt .class .js .ts .py .rb .rs .php .sh .bash .ps1 .bat .cmd
	.bak .old .orig .rej .swp .tmp .patch .diff`)

// isSomethingElse reports whether a name says that its file is in another format, or is a copy such as 1_name.sql~
// or 1_name.sql.save. Notepad's 1_name.sql.txt is no copy, and golang-migrate would run 1_name.up.json.
func isSomethingElse(name string) bool {
	extension := path.Ext(name)
	_, afterSQL, _ := strings.Cut(name, ".sql")
	switch inner := path.Ext(strings.TrimSuffix(name, extension)); {
	case extension == ".txt", strings.TrimRight(name, ". ") != name:
		return false
	case strings.HasSuffix(name, "~"), afterSQL != "" && !unicode.IsLetter(rune(afterSQL[0])):
		return true
	case inner == ".up", inner == ".down":
		return extension == ".go" || extension == ".md"
	}
	return slices.Contains(otherFormats, extension)
}
