package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestOnboardAndUpgrade(t *testing.T) {
	pool, err := pgxpool.New(t.Context(), pgtest.Database(t))
	require.NoError(t, err)
	defer pool.Close()
	all, err := newTenants(pool, 2)
	require.NoError(t, err)
	require.NoError(t, all.upgrade(t.Context()), "with no tenants")
	expect := func(status int, method, path, body string) string {
		t.Helper()
		answer := httptest.NewRecorder()
		routes(pool, all).ServeHTTP(answer, httptest.NewRequest(method, path, strings.NewReader(body)))
		assert.Equal(t, status, answer.Code, answer.Body.String())
		return answer.Body.String()
	}

	// An earlier release made these two, and somebody has changed one by hand.
	for _, name := range []string{"old", "broken"} {
		_, err = all.one(name).MigrateTo(t.Context(), 1)
		require.NoError(t, err)
	}
	_, err = pool.Exec(t.Context(),
		"INSERT INTO tenant_old.notes (body) VALUES ('kept'); ALTER TABLE tenant_broken.notes ADD written_at int")
	require.NoError(t, err)
	require.NoError(t, all.upgrade(t.Context()))
	assert.Contains(t, expect(http.StatusOK, "GET", "/tenants/old/notes", ""), "kept")
	expect(http.StatusServiceUnavailable, "GET", "/tenants/broken/notes", "")

	expect(http.StatusNotFound, "POST", "/tenants/new-1/notes", "hello")
	expect(http.StatusBadRequest, "PUT", "/tenants/a*", "")
	expect(http.StatusCreated, "PUT", "/tenants/new-1", "")
	expect(http.StatusOK, "PUT", "/tenants/new-1", "")
	expect(http.StatusOK, "POST", "/tenants/new-1/notes", "hello")
	assert.Regexp(t, `^\[\{"body":"hello","written_at":"[^"]+"\}\]\n$`,
		expect(http.StatusOK, "GET", "/tenants/new-1/notes", ""))
	assert.Contains(t, expect(http.StatusOK, "GET", "/tenants", ""), `"name":"tenant_broken","state":"done","version":1`)
}
