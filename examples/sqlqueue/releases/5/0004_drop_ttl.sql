-- Contract. Releases 1 and 2 use the column, so from now on they refuse to start.
-- pawl:min-build 3
ALTER TABLE async_requests DROP COLUMN ttl_seconds;
