-- Expand. author, which the caller gives, will replace published_by, which is only
-- ever the nodes' own role. The new DEFAULT parameter of publish needs no migration.
ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS author TEXT;
