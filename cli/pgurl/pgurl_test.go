package pgurl

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/secret"
)

// FuzzPassword puts marks at both ends of a password. However the middle breaks
// the URL, no mark may reach an error, or anything that a client names in one.
// Nothing here connects.
func FuzzPassword(f *testing.F) {
	for _, middle := range []string{
		"", "@", "?", "#", "%", "/", ":", " ", "'", `\`, "&", "=", "&a=", " a=", "/a?b=", "@[", "%00", "\n", "`: ",
	} {
		f.Add(middle)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		password := "sekrit" + middle + "hunter"
		forms := []string{"postgres://app:%s@db:5432/app", "postgres://app:%s@db/app?sslmode=sometimes"}
		// Where the password is a setting, a second setting within it is just that.
		if !strings.Contains(middle, "=") || len(middle) <= len("&abc=") {
			forms = append(forms, "postgres://app@db/app?password=%s",
				"host=db password=%s user=app", "host=db password='%s' user=app")
		}
		for _, form := range forms {
			text := fmt.Sprintf(form, password)
			assert.NotRegexp(t, "sekrit|hunter", visible(text), text)
		}
	})
}

func visible(text string) string {
	if err := secret.CheckURL(text); err != nil {
		return err.Error()
	}
	config, err := parse(text)
	if err != nil {
		return err.Error()
	}
	conn := config.ConnConfig
	return fmt.Sprint(conn.Host, conn.Port, conn.User, conn.Database, conn.RuntimeParams)
}

func TestEncodedPasswordArrivesWhole(t *testing.T) {
	const password = `a@b?c#d%e/f g&h=i'\+`
	t.Setenv("PGPASSWORD", password)
	for _, target := range []cli.Target{
		{URL: "postgres://" + url.UserPassword("app", password).String() + "@db/app?search_path=a&work_mem=1MB"},
		{URL: "postgres://app:overridden@db/app", Base: "."},
		{URL: "host=db user=app dbname=app password=", Base: "."},
	} {
		text, err := ConnString(target)
		require.NoError(t, err)
		config, err := parse(text)
		require.NoError(t, err)
		assert.Equal(t, password, config.ConnConfig.Password)
		assert.Equal(t, cli.ConnectTimeout, config.ConnConfig.ConnectTimeout)
	}
}
