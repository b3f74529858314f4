package secret

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSuspect(t *testing.T) {
	for _, text := range []string{
		"postgres://db", "app:x@db/app", "u:x@tcp(db)/app", "host=db PASSWORD = x", "Server=db;Pwd=x", "postgres:/app:x@db",
	} {
		assert.True(t, Suspect(text), text)
	}
	for _, text := range []string{
		"add_users", "reset password", `C:\Users\me@corp\db`, "origin/main@{1}",
		"/home/me@corp/db", "me@server", "-c search_path=app",
	} {
		assert.False(t, Suspect(text), text)
	}
}

func TestAnAtSignInAPathIsNoLogin(t *testing.T) {
	assert.NoError(t, CheckURL("sqlite:///home/me@corp/app.db"))
	for _, url := range []string{"postgres:///app:x@db/app", "postgres:///app?password=x@y", "postgres://app:x/y@db/app"} {
		assert.Error(t, CheckURL(url), url)
	}
}
