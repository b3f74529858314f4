-- The schema of the newest release. Edit it, and let pawl write the migration:
--
--   pawl diff NAME --policy sqlqueue --dir releases/5 --to schema.sql

CREATE TABLE async_requests (
    id         TEXT PRIMARY KEY,
    body       TEXT NOT NULL,
    priority   SMALLINT NOT NULL DEFAULT 0,
    created_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    deadline   TIMESTAMPTZ
);
CREATE INDEX async_requests_created_at ON async_requests (created_at);
CREATE INDEX async_requests_priority ON async_requests (priority DESC, created_at);

CREATE TABLE async_results (
    id          TEXT PRIMARY KEY,
    status      TEXT NOT NULL CHECK (status IN ('done', 'expired')),
    body        TEXT NOT NULL,
    finished_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
