package main

import (
	"cmp"
	"embed"

	"github.com/pawlmigrate/pawl/source"
)

//go:embed releases
var files embed.FS

// release is what differs from one build to the next.
type release struct {
	migrations source.Source

	// submit queues a request, given its id, its body and its seconds to live.
	submit string

	// deadline is an expression for when a request expires.
	deadline string

	// order is the order in which requests are claimed, if it is not oldest first.
	order string
}

// The releases replace ttl_seconds with deadline. Each one can run beside the release before it.
var releases = map[int]release{
	1: {
		migrations: source.FS(files, "releases/1"),
		submit:     `INSERT INTO async_requests (id, body, ttl_seconds) VALUES ($1, $2, $3)`,
		deadline:   `created_at + ttl_seconds * interval '1 second'`,
	},
	// Expand: write both columns, and read either.
	2: {
		migrations: source.FS(files, "releases/2"),
		submit: `INSERT INTO async_requests (id, body, ttl_seconds, deadline)
			VALUES ($1, $2, $3, now() + $3::integer * interval '1 second')`,
		deadline: `coalesce(deadline, created_at + ttl_seconds * interval '1 second')`,
	},
	// Stop using the old column.
	3: {
		migrations: source.FS(files, "releases/3"),
		submit:     `INSERT INTO async_requests (id, body, deadline) VALUES ($1, $2, now() + $3 * interval '1 second')`,
		deadline:   `deadline`,
	},
	// Contract: drop it. The queries stay as they were.
	4: {
		migrations: source.FS(files, "releases/4"),
		submit:     `INSERT INTO async_requests (id, body, deadline) VALUES ($1, $2, now() + $3 * interval '1 second')`,
		deadline:   `deadline`,
	},
	// pawl diff wrote this release's migration from schema.sql. An operator can now move a
	// request ahead.
	5: {
		migrations: source.FS(files, "releases/5"),
		submit:     `INSERT INTO async_requests (id, body, deadline) VALUES ($1, $2, now() + $3 * interval '1 second')`,
		deadline:   `deadline`,
		order:      `priority DESC, created_at`,
	},
}

// claim takes the next requests that no other processor holds. They come back
// if its transaction does not commit.
func (r release) claim() string {
	return `DELETE FROM async_requests
		WHERE id IN (SELECT id FROM async_requests ORDER BY ` + cmp.Or(r.order, "created_at") + `
			LIMIT 100 FOR UPDATE SKIP LOCKED)
		RETURNING id, body, (` + r.deadline + ` < now()) IS TRUE AS expired`
}
