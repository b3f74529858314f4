-- Works out the steps of a job of DDL, and puts them in the setting pawl.steps. Each has its "sql", and may have:
--   bare      if it runs outside a transaction,
--   index     the index that it builds,
--   partition the one that it is for, by name, since a dump and restore changes OIDs,
--   required  the columns in which it looks for nulls, and
--   undo      what takes it back.
-- Only the last step cannot be taken back. Wherever it can, that is the statement as it was written: the
-- server finds the indexes and constraints that the earlier steps have made, and so has nothing to scan.
DECLARE
  m jsonb := given->'marked';
  kind text := m->>'kind';
  named regclass := to_regclass(m->>'relation');
  target regclass := coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = named), named);
  partitioned bool := (SELECT relkind = 'p' FROM pg_class WHERE oid = target);
  identity text := (pg_identify_object('pg_class'::regclass, named, 0)).identity;
  altered text := concat('ALTER TABLE ', CASE WHEN (m->'only')::bool THEN 'ONLY ' END, identity);
  helper text := 'pawl_job_' || coalesce(nullif(given->>'id', '0'), current_setting('pawl.id', true));
  steps jsonb := '[]';
  last text := m->>'sql';
  required name[];
BEGIN
  IF named IS NULL OR partitioned AND ((m->'only')::bool OR kind = 'drop index') THEN
    NULL; -- There is nothing to scan.
  ELSIF kind IN ('drop index', 'reindex') THEN
    steps := steps || jsonb_build_object('sql', (m->>'before') || identity, 'bare', true);
    last := NULL;
  ELSE
    INCLUDE index.sql
    INCLUDE constraint.sql
    INCLUDE notnull.sql
  END IF;
  IF last IS NOT NULL THEN
    steps := steps || jsonb_build_object('sql', last);
  END IF;
  PERFORM set_config('pawl.steps', steps::text, true);
END;
