-- Contract. The functions of releases 1 and 2 write the column, so from now on
-- those releases refuse to start.
-- pawl:min-build 3
ALTER TABLE __PREFIX__state DROP COLUMN IF EXISTS published_by;
