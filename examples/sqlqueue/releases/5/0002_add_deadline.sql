-- Expand. deadline will replace ttl_seconds. It is nullable, so release 1 goes on
-- inserting without it, and adding it touches no row.
ALTER TABLE async_requests ADD COLUMN deadline TIMESTAMPTZ;
