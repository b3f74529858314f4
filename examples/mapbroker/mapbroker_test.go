package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/author"
)

func TestVerify(t *testing.T) {
	var earlier []verify.Release
	for number := 1; number <= len(releases); number++ {
		name, schema := fmt.Sprint("release ", number), releases[number].schema
		t.Run(name, func(t *testing.T) {
			verify.Test(t, verify.Config{
				Policy:     verify.MapBroker(options("cf")...),
				Source:     schema,
				Against:    earlier,
				ScratchURL: pgtest.Database(t),
			})
		})
		earlier = append(earlier, verify.Release{Name: name, Source: schema})
	}
}

func TestTheNewestTemplateNeedsNoFurtherMigration(t *testing.T) {
	newest := len(releases)
	draft, err := author.Diff(t.Context(),
		author.Config{
			Policy: author.MapBroker(options("cf")...), Source: releases[newest].schema, ScratchURL: pgtest.Database(t),
		},
		author.DiffOptions{Against: verify.Release{Source: releases[newest-1].schema}})
	require.NoError(t, err)
	require.Empty(t, draft.Files)
}

func generated(t *testing.T, release release) string {
	text, err := source.ReadText(release.schema, mapbroker.GeneratedFile, source.DefaultMaxSize)
	require.NoError(t, err, "run make pg-schemas")
	return text
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	for number, release := range releases {
		broker, err := mapbroker.New(postgres.Offline(), release.schema, options("cf")...)
		require.NoError(t, err)
		var want strings.Builder
		require.NoError(t, broker.Generate(&want))
		require.Equal(t, want.String(), generated(t, release), "release %d is stale: run make pg-schemas", number)
	}
}

func TestTheGeneratedFileLeavesEnsureSchemaNothingToDo(t *testing.T) {
	url, release := pgtest.Database(t), releases[len(releases)]
	pgclients.Exec(t, url, generated(t, release))
	broker, err := mapbroker.New(pgclients.Pgx.Open(t, url), release.schema, options("cf")...)
	require.NoError(t, err)
	result, err := broker.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.False(t, result.Changed)
}

type node struct{ http.Handler }

func start(t *testing.T, url string, number int, prefix string) node {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	broker, err := prepare(t.Context(), pool, releases[number], prefix)
	require.NoError(t, err)
	return node{routes(pool, releases[number], broker.Variants())}
}

func (n node) call(method, path, body string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("From", "billing")
	n.ServeHTTP(response, request)
	return response
}

func TestPublishAndRead(t *testing.T) {
	n := start(t, pgtest.Database(t), len(releases), "cf")
	for path, values := range map[string][]string{"/json/c/k": {`{"a": 1}`, `"it's"`}, "/binary/c/k": {"\x00\xff", ""}} {
		require.Equal(t, http.StatusNotFound, n.call("GET", path, "").Code)
		for i, value := range values {
			require.Equal(t, http.StatusOK, n.call("PUT", path, value).Code)
			answer := n.call("GET", path, "")
			require.Equal(t, value, answer.Body.String())
			require.Equal(t, fmt.Sprint(i+1), answer.Header().Get("Revision"))
		}
	}
	require.Equal(t, http.StatusBadRequest, n.call("PUT", "/json/c/k", "{").Code)
}

func TestTheNewParameterOutlivesTheRestartOfAnOldNode(t *testing.T) {
	url := pgtest.Database(t)
	start(t, url, 1, "cf")
	newer := start(t, url, 2, "cf")
	older := start(t, url, 1, "cf")
	require.Equal(t, http.StatusOK, older.call("PUT", "/json/c/old", "1").Code)
	require.Equal(t, http.StatusOK, newer.call("PUT", "/json/c/new", "2").Code)
	require.Equal(t, "new by billing, old by nobody", pgclients.Text(t, url,
		"SELECT string_agg(key || ' by ' || coalesce(author, 'nobody'), ', ' ORDER BY key) FROM cf_map_state"))
}

func TestEachPrefixIsUpgradedByItself(t *testing.T) {
	url := pgtest.Database(t)
	us := start(t, url, 1, "us")
	start(t, url, 1, "EU")
	eu := start(t, url, len(releases), "EU")
	require.Equal(t, http.StatusOK, us.call("PUT", "/json/c/k", "1").Code)
	require.Equal(t, http.StatusNotFound, eu.call("GET", "/json/c/k", "").Code)
	require.Equal(t, "1 5", pgclients.Text(t, url,
		"SELECT us.schema_version || ' ' || eu.schema_version FROM us_map_schema_version us, eu_map_schema_version eu"))
}

func TestNodesStartTogetherOnAnEmptyDatabase(t *testing.T) {
	url := pgtest.Database(t)
	var nodes sync.WaitGroup
	for range 12 {
		pool, err := pgxpool.New(t.Context(), url)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		nodes.Go(func() {
			_, err := prepare(t.Context(), pool, releases[1], "cf")
			assert.NoError(t, err)
		})
	}
	nodes.Wait()
}
