package cli

import (
	"go/token"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var typedNames = map[string]string{
	"add_users":              "add_users",
	"Add Users":              "add_users",
	"AddUsers":               "add_users",
	"add-users.sql":          "add_users",
	"  add\tOAuth2 ids\n":    "add_oauth2_ids",
	"Ajouté l’été":           "ajoute_lete",
	"../../etc/passwd":       "etc_passwd",
	"ｗｉｄｅ":                   "wide",
	"用户":                     "",
	"add 用户":                 "",
	"---":                    "",
	strings.Repeat("a", 101): "",
}

func TestMigrationName(t *testing.T) {
	for typed, want := range typedNames {
		name, err := MigrationName(typed)
		assert.Equal(t, want, name, typed)
		assert.Equal(t, want == "", err != nil, typed)
	}
}

func TestPackageName(t *testing.T) {
	for dir, want := range map[string]string{
		"db/schema": "schema", "My SQL-files": "mysqlfiles", "2024": "migrations",
		"go": "migrations", "main": "migrations", "..": "migrations",
	} {
		assert.Equal(t, want, packageName(dir), dir)
	}
}

func FuzzNames(f *testing.F) {
	for typed := range typedNames {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		assert.True(t, token.IsIdentifier(packageName(typed)))
		name, err := MigrationName(typed)
		if err != nil {
			return
		}
		assert.Regexp(t, `^[a-z0-9]+(_[a-z0-9]+)*$`, name)
		again, _ := MigrationName(name)
		assert.Equal(t, name, again)
	})
}
