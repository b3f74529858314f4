-- Expand. author, which the caller gives, will replace published_by, which is only
-- ever the nodes' own role. The new DEFAULT parameter of publish needs no migration.
ALTER TABLE cf_map_state ADD COLUMN IF NOT EXISTS author TEXT;
ALTER TABLE cf_binary_map_state ADD COLUMN IF NOT EXISTS author TEXT;
