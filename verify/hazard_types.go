package verify

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// changesType reports whether a column's type has changed. A type that was only renamed,
// or that only accepts more values, does not count.
func (j *judge) changesType(before, after *schema.Object) bool {
	switch j.dialect {
	case sqltext.SQLite:
		return affinityOf(before.Type) != affinityOf(after.Type)
	case sqltext.MySQL:
		return !widensOnMySQL(before.Type, after.Type)
	default:
		return changesPostgresType(before, after)
	}
}

func changesPostgresType(before, after *schema.Object) bool {
	oldName, oldLimits := splitType(before.Type)
	newName, newLimits := splitType(after.Type)
	isText := func(name string) bool { return name == "text" || name == "character varying" }
	switch {
	case before.Type == after.Type, before.Column.TypeID == after.Column.TypeID && slices.Equal(oldLimits, newLimits):
		return false
	case oldName != newName && (!isText(oldName) || !isText(newName)), oldName == "character" || oldName == "bit":
		return true
	case len(newLimits) == 0:
		return false
	}
	return len(oldLimits) != len(newLimits) || newLimits[0] < oldLimits[0] ||
		!slices.Equal(oldLimits[1:], newLimits[1:])
}

// splitType splits a type such as numeric(10,2) into its name and its limits.
func splitType(text string) (name string, limits []int) {
	name, rest, found := strings.Cut(text, "(")
	if !found {
		return text, nil
	}
	inside, after, _ := strings.Cut(rest, ")")
	for limit := range strings.SplitSeq(inside, ",") {
		number, err := strconv.Atoi(limit)
		if err != nil {
			return text, nil
		}
		limits = append(limits, number)
	}
	return name + after, limits
}

// affinityOf returns the affinity of a declared type, by the rules in SQLite's
// documentation. SQLite ignores everything else about the type.
func affinityOf(declared string) string {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(declared, part) })
	}
	switch {
	case has("INT"):
		return "INTEGER"
	case has("CHAR", "CLOB", "TEXT"):
		return "TEXT"
	case has("BLOB") || declared == "":
		return "BLOB"
	case has("REAL", "FLOA", "DOUB"): //nolint:misspell // These are the letters that SQLite looks for.
		return "REAL"
	}
	return "NUMERIC"
}

// mysqlFamilies groups the types that a client reads in the same way. Within a group,
// each type can hold every value of the types before it.
var mysqlFamilies = [][]string{
	{"tinyint", "smallint", "mediumint", "int", "bigint"},
	{"tinyint unsigned", "smallint unsigned", "mediumint unsigned", "int unsigned", "bigint unsigned"},
	{"tinytext", "text", "mediumtext", "longtext"}, {"varchar", "text", "mediumtext", "longtext"},
	{"tinyblob", "blob", "mediumblob", "longblob"}, {"varbinary", "blob", "mediumblob", "longblob"},
}

func widensOnMySQL(old, now string) bool {
	if form, values, _ := strings.Cut(old, "("); form == "enum" || form == "set" {
		has := tokenTextsOf(sqltext.MySQL, now)
		return has[0] == form && !slices.ContainsFunc(tokenTextsOf(sqltext.MySQL, values), func(value string) bool {
			return !slices.Contains(has, value)
		})
	}
	oldName, oldLimits := splitType(old)
	newName, newLimits := splitType(now)
	for _, family := range mysqlFamilies {
		// For an integer, the number in brackets is only a display width.
		if from, to := slices.Index(family, oldName), slices.Index(family, newName); from >= 0 && to >= 0 &&
			(from != to || !strings.HasPrefix(oldName, "var")) {
			return from <= to
		}
	}
	if oldName != newName || oldName == "binary" || oldName == "bit" || len(oldLimits) > len(newLimits) {
		return old == now
	}
	return len(oldLimits) == 0 || newLimits[0] >= oldLimits[0] && slices.Equal(oldLimits[1:], newLimits[1:])
}
