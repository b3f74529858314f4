// Package layout reads a directory of migrations as its own tool would: which
// files are migrations, their order, and where the up and the down of each lie.
// It knows nothing of databases.
package layout

import "strings"

// Layout is one tool's way of naming and annotating files.
type Layout struct {
	// Name is what messages call the layout.
	Name string

	// sortsAsText is set if the tool runs migrations in order of name, not of number.
	sortsAsText bool

	// namesMayMislead is set if nothing but its name says that a file is an up.
	namesMayMislead bool

	// If needsUp is set, a blank up is refused as forgotten. If needsDown is set, a blank down counts
	// as missing.
	needsUp, needsDown bool

	// annotation returns the command in a line comment that starts like one of the layout's.
	annotation func(comment string) (command string, found bool)

	// commands and options give the effect of each annotation, by its text in lower case. A command may
	// be followed by options, if the layout has any.
	commands, options map[string]effect

	// opener and divider are the annotations that open the up and the down.
	opener, divider string

	// settings returns the name of the companion file that can say that a migration runs with no transaction.
	settings func(file string) string

	// upName and downName are the files of a new migration, given its version and its name.
	upName, downName string
}

// effect is what an annotation does.
type effect uint8

const (
	opensUp effect = 1 << iota
	opensDown
	opensBlock
	closesBlock
	noTransaction
	neverTransaction // in either direction
	substitutionOn
	substitutionOff
)

const ternDivider = "---- create above / drop below ----"

// The layouts. A file's name selects one, and its annotations can then select another.
var (
	Plain = &Layout{Name: "plain", namesMayMislead: true, needsUp: true, upName: "%s_%s.sql"}
	Pair  = &Layout{Name: "golang-migrate", upName: "%s_%s.up.sql", downName: "%s_%s.down.sql"}

	Goose = &Layout{
		Name: "goose", opener: "-- +goose Up", divider: "-- +goose Down", upName: "%s_%s.sql",
		annotation: afterPrefix("+goose"),
		commands: map[string]effect{
			"up": opensUp, "down": opensDown, "statementbegin": opensBlock, "statementend": closesBlock,
			"no transaction": neverTransaction, "envsub on": substitutionOn, "envsub off": substitutionOff,
		},
	}
	SQLMigrate = &Layout{
		Name: "sql-migrate", opener: "-- +migrate Up", divider: "-- +migrate Down", upName: "%s-%s.sql",
		annotation: afterPrefix("+migrate "),
		commands: map[string]effect{
			"up": opensUp, "down": opensDown, "statementbegin": opensBlock, "statementend": closesBlock,
		},
		options: map[string]effect{"notransaction": noTransaction},
	}
	Dbmate = &Layout{
		Name: "dbmate", opener: "-- migrate:up", divider: "-- migrate:down", upName: "%s_%s.sql",
		annotation: func(comment string) (string, bool) {
			comment = strings.TrimSpace(comment[len("--"):])
			return comment, strings.HasPrefix(comment, "migrate:")
		},
		commands: map[string]effect{"migrate:up": opensUp, "migrate:down": opensDown},
		options:  map[string]effect{"transaction:false": noTransaction, "transaction:true": 0},
	}
	Tern = &Layout{
		Name: "tern", divider: ternDivider, needsDown: true, upName: "%s_%s.sql",
		annotation: func(comment string) (string, bool) {
			return "disable-tx", comment == "---- tern: disable-tx ----"
		},
		commands: map[string]effect{"disable-tx": noTransaction},
	}

	Atlas  = &Layout{Name: "Atlas", sortsAsText: true, upName: "%s_%s.sql"}
	Prisma = &Layout{Name: "Prisma", sortsAsText: true, upName: "%s_%s/migration.sql"}
	Diesel = &Layout{
		Name: "Diesel", sortsAsText: true, upName: "%s_%s/up.sql", downName: "%s_%s/down.sql",
		settings: func(file string) string { return folderOf(file) + "/metadata.toml" },
	}
	Flyway = &Layout{
		Name: "Flyway", upName: "V%s__%s.sql",
		settings: func(file string) string { return file + ".conf" },
	}
)

// annotated are the layouts that are known by their annotations.
var annotated = []*Layout{Goose, SQLMigrate, Dbmate, Tern}

// afterPrefix returns a function that gives the command after a prefix. It ignores extra dashes, as
// goose does.
func afterPrefix(prefix string) func(comment string) (string, bool) {
	return func(comment string) (string, bool) {
		command, found := strings.CutPrefix(strings.Trim(comment, "- \t"), prefix)
		return strings.TrimSpace(command), found
	}
}

// Direction is the way in which a migration runs.
type Direction uint8

// The directions.
const (
	Up Direction = iota
	Down
)
