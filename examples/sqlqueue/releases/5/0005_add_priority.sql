ALTER TABLE async_requests ADD COLUMN priority smallint NOT NULL DEFAULT 0;

-- pawl:background
CREATE INDEX async_requests_priority ON async_requests (priority DESC, created_at);
