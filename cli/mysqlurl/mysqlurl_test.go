package mysqlurl

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/cli/internal/secret"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"mysql://app:a%40b%2F@db/shop":             "app a@b/ tcp db:3306 shop",
		"mariadb://app@[::1]:3307/shop?tls=true":   "app  tcp [::1]:3307 shop",
		"mysql://app:a:b@tcp(db:3307)/shop":        "app a:b tcp db:3307 shop",
		"mysql://app@unix(/run/my.sock)/my%20shop": "app  unix /run/my.sock my shop",
	} {
		config, err := parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want,
			fmt.Sprintf("%s %s %s %s %s", config.User, config.Passwd, config.Net, config.Addr, config.DBName))
	}
}

// FuzzPassword checks that neither end of a password reaches an error, or
// anything that a client names in one. Nothing here connects.
func FuzzPassword(f *testing.F) {
	for _, middle := range []string{"", "@", "?", "#", "%", "/", ":", "@tcp(", ")/", "?a="} {
		f.Add(middle)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		text := "mysql://app:sekrit" + middle + "hunter@db:3306/shop"
		assert.NotRegexp(t, "sekrit|hunter", visible(text), text)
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
	return fmt.Sprint(config.User, config.Addr, config.DBName, config.Params)
}
