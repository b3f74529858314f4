-- A release of pawl from before background work would run its migrations ahead of that work. These triggers make
-- such a run fail when it records a version. The server drops them along with the work table.
DECLARE
  versions regclass := to_regclass(given->>'versions');
  event text;
  condition text;
BEGIN
  FOR event, condition IN SELECT listed.event, listed.condition FROM pg_attribute, (VALUES
      ('version', 'INSERT', 'NEW.version >= 0'), ('version', 'DELETE', 'OLD.version >= 0'),
      ('schema_version', 'UPDATE', 'NEW.schema_version > OLD.schema_version')) listed (name, event, condition)
    WHERE attrelid = versions AND attname = name AND has_table_privilege(versions, 'TRIGGER')
  LOOP
    -- The condition itself fails, on a setting that does not exist, so the triggers need no function of their own.
    EXECUTE format($trigger$CREATE CONSTRAINT TRIGGER %I AFTER %s ON %s FROM %s FOR EACH ROW
      WHEN (CASE WHEN %s AND current_setting('pawl.keeps_order', true) IS DISTINCT FROM 'on'
        THEN current_setting('background work is unfinished: finish it with a later release of pawl') = '' END)
      EXECUTE FUNCTION pg_catalog.suppress_redundant_updates_trigger()$trigger$,
      'pawl_work_' || lower(event), event, versions, PAWL_WORK_NAME, condition);
  END LOOP;
EXCEPTION WHEN feature_not_supported OR internal_error THEN
  NULL; -- Citus allows no trigger in a schema that it distributes.
END;
