-- IF NOT EXISTS is not enough: it locks the table first, and keeps the lock. It also
-- passes over an index that a failed concurrent build has left invalid.
CREATE PROCEDURE pawl_run_create(place integer, schema_name text, relation text, statement text) LANGUAGE plpgsql AS $$
DECLARE
  existing regclass := pawl_run_relation(schema_name, relation);
BEGIN
  IF existing IS NOT NULL AND pawl_run_marked('put back', place::text) THEN
    -- This materialized view was made in mid-migration, and its tables may have changed since.
    CALL pawl_run_set_aside(place);
    existing := NULL;
  END IF;
  IF existing IS NULL THEN
    EXECUTE statement;
    CALL pawl_run_restore();
  ELSIF EXISTS (SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON oid = indexrelid
      WHERE indexrelid = existing AND relkind = 'i' AND NOT indisvalid) THEN
    EXECUTE format('REINDEX INDEX %s', existing);
  END IF;
END $$;

-- CREATE TABLE does nothing to a table that exists, so the columns that it gives are built aside, and compared.
-- A partitioned table needs no files. The excused columns are those that the template goes on to change.
CREATE PROCEDURE pawl_run_expect_columns(schema_name text, relation text, columns text[], query text, excused text[])
  LANGUAGE plpgsql AS $$
DECLARE
  target oid := pawl_run_relation(schema_name, relation);
  differences text;
BEGIN
  -- Most tables need no building: each column is a plain name and a plain type, and is there.
  IF target IS NULL OR query = '' AND NOT EXISTS (
      SELECT FROM unnest(columns) given, regexp_match(lower(given), '^(\w+) ([a-z][][\w ]*)$') part
      WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = target AND attname = part[1]::name
        AND atttypmod = -1 AND atttypid = to_regtype(replace(part[2], 'serial', 'int')))) THEN
    RETURN;
  END IF;
  BEGIN
    EXECUTE 'CREATE TABLE pawl_run_trial ' || CASE query
      WHEN '' THEN format('(%s) PARTITION BY LIST (pawl_key)',
        array_to_string('{pawl_key int}' || ARRAY(SELECT c FROM unnest(columns) c WHERE c ~* '^like\M'), ', '))
      ELSE regexp_replace(query, 'with (no )?data$', '', 'i') || ' WITH NO DATA' END;
    -- A column's first definition counts, as it does in the template.
    EXECUTE (SELECT coalesce('ALTER TABLE pawl_run_trial ' || string_agg('ADD IF NOT EXISTS ' || c, ', '), '')
      FROM unnest(columns) c WHERE c !~* '^like\M');
    SELECT string_agg(format('%I is %s in the template, and %s in the database', t.attname,
        format_type(t.atttypid, t.atttypmod), coalesce(format_type(d.atttypid, d.atttypmod), 'missing')), '; ')
      INTO differences FROM pg_catalog.pg_attribute t
      LEFT JOIN pg_catalog.pg_attribute d ON d.attrelid = target AND d.attname = t.attname
      WHERE t.attrelid = pawl_run_relation('', 'pawl_run_trial') AND t.attnum > 0
        AND t.attname <> ALL (excused || '{pawl_key}') AND (t.atttypid, t.atttypmod) IS DISTINCT FROM (d.atttypid, d.atttypmod);
    RAISE SQLSTATE 'PW000';
  EXCEPTION WHEN SQLSTATE 'PW000' OR undefined_table OR undefined_column OR syntax_error THEN
    -- The template may have dropped what a table was copied from, and a DO block may fill in its command as it runs.
    NULL;
  WHEN undefined_object THEN
    differences := SQLERRM;
  END;
  IF differences IS NOT NULL THEN
    RAISE EXCEPTION 'the columns of % are not the template''s: %', target::regclass, differences
      USING ERRCODE = 'invalid_table_definition', HINT = 'Add a migration that makes the same change to the table.';
  END IF;
END $$;

-- Changes what has been granted on a function or a relation.
CREATE PROCEDURE pawl_run_grant(catalog name, id oid, wanted aclitem[]) LANGUAGE plpgsql AS $$
DECLARE
  held aclitem[] := (pawl_run_object(catalog, id)).acl;
  object text := CASE catalog WHEN 'pg_proc' THEN 'ROUTINE ' || id::regprocedure ELSE id::regclass::text END;
  item record;
BEGIN
  FOR item IN SELECT DISTINCT grantee FROM aclexplode(nullif(held, '{}')) WHERE held <> wanted LOOP
    EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', object,
      coalesce(nullif(item.grantee, 0)::regrole::text, 'PUBLIC'));
  END LOOP;
  FOR item IN SELECT * FROM aclexplode(nullif(wanted, '{}')) WHERE held <> wanted LOOP
    EXECUTE format('GRANT %s ON %s TO %s %s', item.privilege_type, object,
      coalesce(nullif(item.grantee, 0)::regrole::text, 'PUBLIC'),
      CASE WHEN item.is_grantable THEN 'WITH GRANT OPTION' END);
  END LOOP;
END $$;

-- Gives an object the owner, grants and comment that another had. A trigger has only the last.
CREATE PROCEDURE pawl_run_inherit(heir oid, predecessor pawl_run_found) LANGUAGE plpgsql AS $$
DECLARE
  object record := pg_identify_object(predecessor.catalog::regclass, heir, 0);
BEGIN
  IF predecessor.owner IS NOT NULL THEN
    EXECUTE format('ALTER %s %s OWNER TO %s', object.type, object.identity, predecessor.owner::regrole);
    CALL pawl_run_grant(predecessor.catalog, heir, predecessor.acl);
  END IF;
  IF predecessor.comment IS NOT NULL AND obj_description(heir, predecessor.catalog) IS NULL THEN
    EXECUTE format('COMMENT ON %s %s IS %L', object.type, object.identity, predecessor.comment);
  END IF;
END $$;

-- Gives each view and trigger that has been made again what it had before it was set aside.
CREATE PROCEDURE pawl_run_restore() LANGUAGE plpgsql AS $$
DECLARE
  back record;
BEGIN
  FOR back IN SELECT a.*, id FROM pawl_run_aside a,
      pawl_run_installed((SELECT t FROM pawl_run_template t WHERE place = a.place)) LOOP
    DELETE FROM pawl_run_aside WHERE place = back.place;
    CALL pawl_run_inherit(back.id, back.predecessor);
    IF back.populated AND NOT (SELECT relispopulated FROM pg_catalog.pg_class WHERE oid = back.id) THEN
      EXECUTE format('REFRESH MATERIALIZED VIEW %s', back.id::regclass);
    END IF;
  END LOOP;
END $$;

-- What is dropped along with a view, besides its owner, grants and comment.
CREATE FUNCTION pawl_run_attachments(view oid) RETURNS TABLE (catalog oid, id oid, description text) LANGUAGE sql AS $$
  SELECT classid, objid, pg_describe_object(classid, objid, 0) FROM pg_catalog.pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = view AND deptype = 'a'
  UNION SELECT 0, 0, 'the grants on its columns' FROM pg_catalog.pg_attribute WHERE attrelid = view AND attacl <> '{}'
$$;

-- ALTER TABLE locks the table even if it changes nothing, so it runs only if what it asks for is not so yet.
CREATE PROCEDURE pawl_run_alter(schema_name text, relation text, wanted text[], unwanted text[], statement text) LANGUAGE plpgsql AS $$
DECLARE
  target oid := pawl_run_relation(schema_name, relation);
  traits text[] := ARRAY(
    SELECT unnest(ARRAY['owner to ' || pg_get_userbyid(relowner),
        CASE WHEN relreplident = 'f' THEN 'replica identity full' END,
        CASE WHEN relrowsecurity THEN 'enable row level security' END, CASE WHEN relforcerowsecurity THEN 'force row level security' END])
      FROM pg_catalog.pg_class WHERE oid = target
    UNION ALL SELECT 'column ' || attname FROM pg_catalog.pg_attribute WHERE attrelid = target
    UNION ALL SELECT 'alter ' || attname || ' set not null' FROM pg_catalog.pg_attribute
      WHERE attrelid = target AND attnotnull AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits
        JOIN pg_catalog.pg_class child ON child.oid = inhrelid WHERE inhparent = target AND NOT relispartition)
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

CREATE FUNCTION pawl_run_digest(checksum text, definition text) RETURNS text LANGUAGE sql
  RETURN left(encode(sha256(convert_to(checksum || ' ' || definition, 'UTF8')), 'hex'), 16);

CREATE FUNCTION pawl_run_columns(relation oid) RETURNS text[] LANGUAGE sql AS $$
  SELECT ARRAY(SELECT concat_ws(' ', attname, atttypid, atttypmod) FROM pg_catalog.pg_attribute
    WHERE attrelid = relation AND attnum > 0 ORDER BY attnum)
$$;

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

-- Whether an object that has the template's definition differs in some other way from one that was defined afresh.
CREATE FUNCTION pawl_run_is_adorned(entry pawl_run_template, target oid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF entry.kind = 'trigger' THEN
    RETURN EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgname = entry.name
      AND (tgrelid = target OR tgrelid IN (SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = target))
      AND (tgenabled <> 'O' OR entry.dropped AND obj_description(oid, 'pg_trigger') IS NOT NULL));
  END IF;
  RETURN entry.dropped AND (EXISTS (SELECT FROM pawl_run_attachments(target))
    OR EXISTS (SELECT FROM pg_catalog.pg_description WHERE objoid = target AND classoid = 'pg_class'::regclass)
    OR EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = target AND (relacl IS NOT NULL
      OR pg_get_userbyid(relowner) <> current_user OR relowner IN (SELECT defaclrole FROM pg_catalog.pg_default_acl))));
END $$;

-- Defines a view or a trigger, after the template's DROP of it, unless the last run left it just as that would.
-- In a newer database it only moves the object off a retired function.
CREATE PROCEDURE pawl_run_define(wanted integer, checksum text, statement text) LANGUAGE plpgsql AS $$
DECLARE
  entry pawl_run_template := (SELECT t FROM pawl_run_template t WHERE place = wanted);
  relation text := coalesce(nullif(entry.trigger_table, ''), entry.name);
  target oid := pawl_run_relation(entry.schema_name, relation);
  definition text := pawl_run_definition(target, entry.name, entry.trigger_table);
  due boolean := CASE WHEN entry.newer THEN strpos(definition, 'pawl_retired_') > 0
    ELSE NOT pawl_run_marked('was defined', pawl_run_digest(checksum, definition))
      AND NOT pawl_run_marked('defined', pawl_run_digest(checksum, definition))
      OR pawl_run_is_adorned(entry, target) END;
BEGIN
  IF due THEN
    -- A view to which a later build has added columns serves both.
    IF entry.kind = 'view' AND strpos(definition, 'pawl_retired_') = 0 AND pawl_run_marked('run', 'tolerant') THEN
      IF pawl_run_is_wider_view(entry.schema_name, entry.name, statement) THEN
        RETURN;
      END IF;
    END IF;
    IF entry.dropped THEN
      CALL pawl_run_set_aside(wanted);
    END IF;
    BEGIN
      EXECUTE statement;
    EXCEPTION WHEN invalid_table_definition THEN
      -- OR REPLACE can only add columns to a view. A newer variant keeps its own.
      IF NOT entry.newer THEN
        CALL pawl_run_set_aside(wanted);
      END IF;
      EXECUTE statement;
    END;
    CALL pawl_run_restore();
    target := pawl_run_relation(entry.schema_name, relation);
    definition := pawl_run_definition(target, entry.name, entry.trigger_table);
  END IF;
  IF definition IS NOT NULL AND NOT entry.newer THEN
    CALL pawl_run_mark('defined', pawl_run_digest(checksum, definition));
  END IF;
END $$;
