-- Runs one of the template's statements ahead of its turn, under the template's settings. A table that this makes
-- gets its indexes, partitions and seed rows. Its triggers are there for the seeds that follow them, and no longer.
CREATE PROCEDURE pawl_run_make(wanted integer, making integer[]) LANGUAGE plpgsql AS $$
DECLARE
  entry pawl_run_template := (SELECT t FROM pawl_run_template t WHERE place = wanted);
  part pawl_run_template;
  reach oid[];
  known oid[] := ARRAY(SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY ((entry.makes || entry.serves)::name[]));
  made text[];
  filled regclass;
  saved text[] := pawl_run_settings(NULL);
BEGIN
  FOR part IN SELECT * FROM pawl_run_template WHERE kind = 'setting' AND place < wanted ORDER BY place LOOP
    EXECUTE part.statement;
  END LOOP;
  reach := pawl_run_within_reach(entry.statement);
  CALL pawl_run_insist(0, making, entry.statement);
  made := ARRAY(SELECT relname FROM pg_catalog.pg_class WHERE relname = ANY (entry.makes::name[]) AND oid <> ALL (known)
    AND relkind IN ('r', 'p', 'm') AND relnamespace = ANY (reach));
  INSERT INTO pawl_run_marks SELECT 'made early', unnest(made) ON CONFLICT DO NOTHING;

  FOR part IN SELECT * FROM pawl_run_template t WHERE serves && made AND place <> ALL (making)
      AND (kind <> 'trigger'
        OR place < ANY (SELECT place FROM pawl_run_template WHERE kind = 'rows' AND serves && made))
      ORDER BY place LOOP
    IF part.kind IN ('index', 'alter') THEN
      -- If this cannot be done yet, the template will do it.
      PERFORM pawl_run_try(part.statement);
    ELSE
      CALL pawl_run_make(part.place, making || part.place);
    END IF;
  END LOOP;
  FOR part IN SELECT * FROM pawl_run_template WHERE kind = 'trigger' AND serves && made LOOP
    CALL pawl_run_set_aside(part.place);
    UPDATE pawl_run_template SET aside = false WHERE place = part.place;
  END LOOP;
  FOR filled IN SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY (made::name[]) AND oid <> ALL (known)
      AND relnamespace = ANY (reach) LOOP
    EXECUTE format('INSERT INTO pawl_run_marks SELECT $1, (tableoid, ctid)::text FROM %s ON CONFLICT DO NOTHING',
      filled) USING 'seed of ' || filled::oid;
    INSERT INTO pawl_run_marks SELECT 'seeded', filled::oid FROM pawl_run_marks
      WHERE kind = 'seed of ' || filled::oid LIMIT 1 ON CONFLICT DO NOTHING;
  END LOOP;
  PERFORM pawl_run_settings(saved);
END $$;

-- A table's rows, less the columns whose defaults differ from one try to the next.
CREATE FUNCTION pawl_run_rows(target regclass) RETURNS TABLE (content jsonb, seed boolean) LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = target) THEN
    RETURN QUERY EXECUTE format('SELECT to_jsonb(t.*) - $1, pawl_run_marked($2, (tableoid, ctid)::text) FROM %s t', target)
      USING ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
        LEFT JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = target AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ '[(][)]|^nextval')),
      'seed of ' || target::oid;
  END IF;
END $$;

-- Runs a statement that may write rows. If a table was made early and has seeds, the statement is first tried
-- without them, and taken back, to learn whether a seed keeps out one of its rows.
CREATE PROCEDURE pawl_run_write(statement text) LANGUAGE plpgsql AS $$
DECLARE
  target regclass;
  unseeded jsonb := '{}';
  wanted jsonb;
  unlink text;
BEGIN
  FOR target IN SELECT oid FROM pg_catalog.pg_class
      WHERE oid = ANY (ARRAY(SELECT id::oid FROM pawl_run_marks WHERE kind = 'seeded')) LOOP
    BEGIN
      FOR unlink IN SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
          FROM pg_catalog.pg_constraint WHERE confrelid = target AND conparentid = 0 LOOP
        EXECUTE unlink;
      END LOOP;
      EXECUTE format('DELETE FROM %s WHERE pawl_run_marked($1, (tableoid, ctid)::text)', target)
        USING 'seed of ' || target::oid;
      EXECUTE statement;
      unseeded := unseeded
        || (SELECT jsonb_build_object(target::oid, coalesce(jsonb_agg(content), '[]')) FROM pawl_run_rows(target));
      RAISE SQLSTATE 'PW000';
    EXCEPTION WHEN SQLSTATE 'PW000' OR syntax_error_or_access_rule_violation OR data_exception OR plpgsql_error
        OR integrity_constraint_violation OR assert_failure THEN
      -- A statement that fails here needs the seeds, or is about to fail again.
      NULL;
    END;
  END LOOP;
  EXECUTE statement;
  FOR target, wanted IN SELECT key::oid, value FROM jsonb_each(unseeded) LOOP
    IF jsonb_array_length(wanted) > (SELECT count(*) FROM pawl_run_rows(target) WHERE NOT seed)
        AND EXISTS (SELECT jsonb_array_elements(wanted) EXCEPT SELECT content FROM pawl_run_rows(target)) THEN
      RAISE EXCEPTION 'a seed row of the template''s would take the place of a row that this puts in %', target
        USING ERRCODE = 'integrity_constraint_violation', HINT = 'Write ON CONFLICT ... DO UPDATE, or delete the '
          'table''s rows in a statement before this one. The template adds any missing seeds afterwards.';
    END IF;
  END LOOP;
END $$;

-- Follows each statement of a migration, so that the next meets the views and triggers that it would have met in a
-- release of its own. It is given the names that the statement drops, and the kinds of which it grants or revokes ALL.
-- What cannot be put back yet is tried again after the next.
CREATE PROCEDURE pawl_run_put_back(removed name[], swept text[]) LANGUAGE plpgsql AS $$
DECLARE
  entry pawl_run_template;
  attempt text;
  missed text := (SELECT name FROM pawl_run_template t WHERE name <> ALL (removed) AND CASE kind
    WHEN 'trigger' THEN aside AND writes <> pawl_run_writes(pawl_run_relation(schema_name, trigger_table))
    WHEN 'function' THEN 'function' = ANY (swept) AND NOT EXISTS (SELECT FROM pawl_run_overloads(schema_name, name))
      AND name IN (SELECT name FROM pawl_run_found WHERE id NOT IN (SELECT oid FROM pg_catalog.pg_proc))
    ELSE aside AND 'table' = ANY (swept) END LIMIT 1);
BEGIN
  IF missed IS NOT NULL THEN
    RAISE EXCEPTION 'the statement would miss %, which has been set aside and cannot be put back yet', missed
      USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Make this a statement of its own, before the change '
        'that it was in the way of, or drop it in the migration first.';
  END IF;
  FOR entry IN SELECT * FROM pawl_run_template WHERE aside ORDER BY place LOOP
    IF entry.name = ANY (removed) THEN
      UPDATE pawl_run_template SET aside = false, comment = NULL WHERE place = entry.place;
      DELETE FROM pawl_run_found WHERE name = entry.name AND arguments IS NULL;
      CONTINUE;
    END IF;
    FOREACH attempt IN ARRAY array_remove(ARRAY[entry.was, entry.statement], NULL) LOOP
      BEGIN
        EXECUTE attempt;
        IF entry.kind = 'trigger' THEN
          CALL pawl_run_restore_trigger(entry.place);
        END IF;
        CALL pawl_run_mark('put back', entry.place::text);
        EXIT;
      EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception
          OR object_not_in_prerequisite_state OR feature_not_supported THEN
        NULL;
      END;
    END LOOP;
  END LOOP;
END $$;

-- The template passes over a materialized view that exists, so one that was put back must go again.
CREATE PROCEDURE pawl_run_end_migrations() LANGUAGE plpgsql AS $$
DECLARE
  stale integer;
BEGIN
  FOR stale IN SELECT place FROM pawl_run_template
      WHERE kind = 'materialized view' AND pawl_run_marked('put back', place::text) ORDER BY place DESC LOOP
    CALL pawl_run_set_aside(stale);
  END LOOP;
END $$;

-- A guarded rename does nothing once its new name is taken, and the rows would stay behind.
CREATE PROCEDURE pawl_run_expect_renamed(schema_name text, old_name text, new_name text) LANGUAGE plpgsql AS $$
BEGIN
  IF pawl_run_marked('made early', new_name) AND pawl_run_relation(schema_name, old_name) IS NOT NULL THEN
    RAISE EXCEPTION '% was not renamed, since % had to be made from the template first', old_name, new_name
      USING ERRCODE = 'duplicate_table', HINT = 'Upgrade to the release before this migration, and then to this one.';
  END IF;
END $$;

-- The other installs are those with a version table here, and the given ones. The longest prefix owns a name.
-- Each name comes with an underscore before it, or a question mark if it is from a string, and so must exist to count.
CREATE PROCEDURE pawl_run_expect_own_names(version_table text, own text[], others text[], names text[])
  LANGUAGE plpgsql AS $$
DECLARE
  stray record;
BEGIN
  others := others || ARRAY(SELECT left(relname, -length(version_table)) FROM pg_catalog.pg_class
    WHERE right(relname, length(version_table)) = version_table AND relnamespace = pawl_run_namespace(''));
  SELECT name, prefix INTO stray FROM unnest(names) marked, substr(marked, 2) name, LATERAL (
      SELECT prefix FROM unnest(own || others) prefix
      WHERE prefix <> '' AND (starts_with(name, prefix) OR strpos(name, '_' || prefix) > 0
        AND to_regclass(quote_ident(name)) IS NOT NULL) ORDER BY length(prefix) DESC LIMIT 1) owner
    WHERE prefix <> ALL (own) AND (left(marked, 1) = '_' OR to_regclass(quote_ident(name)) IS NOT NULL
      OR to_regtype(quote_ident(name)) IS NOT NULL OR EXISTS (SELECT FROM pawl_run_overloads('', name))) LIMIT 1;
  IF FOUND THEN
    RAISE EXCEPTION 'the migration names %, and % is the prefix of another install', stray.name, stray.prefix
      USING ERRCODE = 'invalid_name', HINT = 'Write __PREFIX__, and use WithTemplatedMigrations '
        '(--templated-migrations). If the name is meant, put "-- pawl:allow both-prefixes" and a reason above it.';
  END IF;
END $$;
