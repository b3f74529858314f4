-- The only migration with guards: it adopts the tables, and the rows, of a
-- database from before versioning.
CREATE TABLE IF NOT EXISTS async_requests (
    id          TEXT PRIMARY KEY,
    body        TEXT NOT NULL,
    created_at  TIMESTAMPTZ NOT NULL DEFAULT now(),
    ttl_seconds INTEGER
);
CREATE INDEX IF NOT EXISTS async_requests_created_at ON async_requests (created_at);

CREATE TABLE IF NOT EXISTS async_results (
    id          TEXT PRIMARY KEY,
    status      TEXT NOT NULL CHECK (status IN ('done', 'expired')),
    body        TEXT NOT NULL,
    finished_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

DROP TABLE IF EXISTS async_schema;
