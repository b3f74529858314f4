-- A database as the queue left it before it had migrations. Release 1 adopts it.
CREATE TABLE async_schema (version INTEGER NOT NULL);
INSERT INTO async_schema VALUES (1);

CREATE TABLE async_requests (
    id          TEXT PRIMARY KEY,
    body        TEXT NOT NULL,
    created_at  TIMESTAMPTZ NOT NULL DEFAULT now(),
    ttl_seconds INTEGER
);
CREATE INDEX async_requests_created_at ON async_requests (created_at);

CREATE TABLE async_results (
    id          TEXT PRIMARY KEY,
    status      TEXT NOT NULL CHECK (status IN ('done', 'expired')),
    body        TEXT NOT NULL,
    finished_at TIMESTAMPTZ NOT NULL DEFAULT now()
);

INSERT INTO async_requests (id, body) VALUES ('waiting', 'left in the queue');
INSERT INTO async_results (id, status, body) VALUES ('finished', 'done', 'ANSWERED LONG AGO');
