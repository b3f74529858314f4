
-- IF NOT EXISTS is not enough: it locks the table first, and keeps the lock. It also
-- passes over an index that a failed concurrent build has left invalid.
CREATE PROCEDURE pawl_run_create(schema_name text, relation text, statement text) LANGUAGE plpgsql AS $$
DECLARE
  existing oid := pawl_run_relation(schema_name, relation);
BEGIN
  IF existing IS NULL THEN
    EXECUTE statement;
  ELSIF EXISTS (SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON oid = indexrelid
      WHERE indexrelid = existing AND relkind = 'i' AND NOT indisvalid) THEN
    EXECUTE format('REINDEX INDEX %s', existing::regclass);
  END IF;
END $$;

-- ALTER TABLE locks the table even if it changes nothing, so it runs only if what it asks for is not so yet.
CREATE PROCEDURE pawl_run_alter(schema_name text, relation text, wanted text[], unwanted text[], statement text) LANGUAGE plpgsql AS $$
DECLARE
  target oid := pawl_run_relation(schema_name, relation);
  traits text[] := ARRAY(
    SELECT unnest(ARRAY['owner ' || pg_get_userbyid(relowner), CASE WHEN relreplident = 'f' THEN 'replica identity full' END,
        CASE WHEN relrowsecurity THEN 'enable row level security' END, CASE WHEN relforcerowsecurity THEN 'force row level security' END])
      FROM pg_catalog.pg_class WHERE oid = target
    UNION ALL SELECT 'column ' || attname FROM pg_catalog.pg_attribute WHERE attrelid = target
    UNION ALL SELECT 'not null ' || attname FROM pg_catalog.pg_attribute WHERE attrelid = target AND attnotnull
    UNION ALL SELECT 'constraint ' || conname FROM pg_catalog.pg_constraint WHERE conrelid = target);
BEGIN
  IF target IS NULL OR NOT wanted <@ traits OR unwanted && traits THEN
    EXECUTE statement;
  END IF;
END $$;

-- A view's definition includes the width of its tables, since that decides what * means.
-- The settings are those that decide how names and constants are printed.
CREATE FUNCTION pawl_run_definition(target oid, object_name text, trigger_table text) RETURNS text LANGUAGE plpgsql
  SET search_path = pg_catalog SET quote_all_identifiers = off SET standard_conforming_strings = on SET bytea_output = hex
  SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = postgres SET extra_float_digits = 1 SET lc_monetary = 'C' AS $$
BEGIN
  IF trigger_table <> '' THEN
    RETURN (SELECT pg_get_triggerdef(oid) FROM pg_catalog.pg_trigger WHERE tgrelid = target AND tgname = object_name::name);
  END IF;
  RETURN (SELECT pg_get_viewdef(oid) || coalesce(reloptions::text, '') || ARRAY(
      SELECT (SELECT relnatts FROM pg_catalog.pg_class WHERE oid = d.refobjid)
      FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
      WHERE r.ev_class = target AND d.refclassid = 'pg_class'::regclass ORDER BY 1)::text
    FROM pg_catalog.pg_class WHERE oid = target);
END $$;

CREATE FUNCTION pawl_run_digest(checksum text, definition text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN left(encode(sha256(convert_to(checksum || ' ' || definition, 'UTF8')), 'hex'), 16);
END $$;

CREATE FUNCTION pawl_run_columns(relation oid) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(SELECT concat_ws(' ', attname, atttypid, atttypmod) FROM pg_catalog.pg_attribute
    WHERE attrelid = relation AND attnum > 0 ORDER BY attnum);
END $$;

-- Tries the statement, and takes it back, to see if the view is that one with more columns at its end.
CREATE FUNCTION pawl_run_is_wider_view(schema_name text, view_name text, statement text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  installed oid := pawl_run_relation(schema_name, view_name);
  given text[];
BEGIN
  EXECUTE format('ALTER VIEW %s RENAME TO pawl_run_view', installed::regclass);
  EXECUTE statement;
  given := pawl_run_columns(pawl_run_relation(schema_name, view_name));
  RAISE SQLSTATE 'PW000';
EXCEPTION WHEN SQLSTATE 'PW000' THEN
  RETURN given = (trim_array(pawl_run_columns(installed), 1))[1:cardinality(given)];
END $$;

-- Runs a statement that defines a view or a trigger, after the drops that make room for it, unless the last
-- run left that object as this statement would. In a newer database it only moves the object off a retired function.
CREATE PROCEDURE pawl_run_define(schema_name text, object_name text, trigger_table text, checksum text,
    newer boolean, tolerant boolean, drops text[], statement text) LANGUAGE plpgsql AS $$
DECLARE
  relation text := coalesce(nullif(trigger_table, ''), object_name);
  definition text := pawl_run_definition(pawl_run_relation(schema_name, relation), object_name, trigger_table);
  due boolean := CASE WHEN newer THEN strpos(definition, 'pawl_retired_') > 0
    ELSE NOT pawl_run_marked('was defined', pawl_run_digest(checksum, definition))
      AND NOT pawl_run_marked('defined', pawl_run_digest(checksum, definition)) END;
  step text;
BEGIN
  IF due THEN
    -- A view to which a later build has added columns serves both.
    IF tolerant AND trigger_table = '' AND strpos(definition, 'pawl_retired_') = 0 THEN
      IF pawl_run_is_wider_view(schema_name, object_name, statement) THEN
        RETURN;
      END IF;
    END IF;
    FOREACH step IN ARRAY drops || statement LOOP
      EXECUTE step;
    END LOOP;
    definition := pawl_run_definition(pawl_run_relation(schema_name, relation), object_name, trigger_table);
  END IF;
  IF definition IS NOT NULL AND NOT newer THEN
    CALL pawl_run_mark('defined', pawl_run_digest(checksum, definition));
  END IF;
END $$;
