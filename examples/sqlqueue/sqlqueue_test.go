package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/author"
)

func TestVerify(t *testing.T) {
	var earlier []verify.Release
	for number := 1; number <= len(releases); number++ {
		name, migrations := fmt.Sprint("release ", number), releases[number].migrations
		t.Run(name, func(t *testing.T) {
			config := verify.Config{
				Policy: verify.SQLQueue(), Source: migrations, Against: earlier, ScratchURL: pgtest.Database(t),
			}
			verify.Test(t, config)
		})
		earlier = append(earlier, verify.Release{Name: name, Source: migrations})
	}
}

func TestTheMigrationsBuildTheSchemaFile(t *testing.T) {
	draft, err := author.Diff(t.Context(),
		author.Config{Policy: author.SQLQueue(), Source: releases[len(releases)].migrations, ScratchURL: pgtest.Database(t)},
		author.DiffOptions{To: author.Files("schema.sql")})
	require.NoError(t, err)
	require.Empty(t, draft.SQL, "run pawl diff")
}

func migrated(t *testing.T, number int) *sqlx.DB {
	db := sqlx.MustOpen("postgres", pgtest.Migrated(t, sqlqueue.New, releases[number].migrations))
	t.Cleanup(func() { db.Close() })
	return db
}

func TestNeighbouringReleasesAgreeOnWhatHasExpired(t *testing.T) {
	for newer := 2; newer <= len(releases); newer++ {
		db := migrated(t, newer)
		for _, pair := range [][2]int{{newer - 1, newer}, {newer, newer - 1}} {
			submitter, processor := releases[pair[0]], releases[pair[1]]
			db.MustExec("TRUNCATE async_results")
			db.MustExec(submitter.submit, "fresh", "a", 3600)
			db.MustExec(submitter.submit, "stale", "b", -3600)
			_, err := processBatch(t.Context(), db, processor)
			require.NoError(t, err)

			var results []result
			require.NoError(t, db.Select(&results, "SELECT id, status, body FROM async_results ORDER BY id"))
			require.Equal(t, []result{{"fresh", "done", "A"}, {"stale", "expired", ""}}, results,
				"submitted by %d, processed by %d", pair[0], pair[1])
		}
	}
}

func TestARequestFromSubmissionToResult(t *testing.T) {
	db, release := migrated(t, len(releases)), releases[len(releases)]
	call := func(method, path, body string) *httptest.ResponseRecorder {
		response := httptest.NewRecorder()
		producer{db.DB, release}.routes().ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(body)))
		return response
	}
	process := func() {
		_, err := processBatch(t.Context(), db, release)
		require.NoError(t, err)
	}

	require.Equal(t, http.StatusNotFound, call("GET", "/results/a", "").Code)
	for _, body := range []string{"it's first", "again"} {
		require.Equal(t, http.StatusOK, call("PUT", "/requests/a", body).Code)
		require.Equal(t, http.StatusConflict, call("PUT", "/requests/a", body).Code)
		require.Equal(t, http.StatusAccepted, call("GET", "/results/a", "").Code)
		process()
		require.Equal(t, strings.ToUpper(body), call("GET", "/results/a", "").Body.String())
	}
	db.MustExec(release.submit, "late", "", -1)
	process()
	require.Equal(t, http.StatusGone, call("GET", "/results/late", "").Code)
}
