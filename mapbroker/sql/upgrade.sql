-- Runs one of the template's statements ahead of its turn, and then gives the migration its settings back.
CREATE PROCEDURE pawl_run_make(wanted integer, making integer[]) LANGUAGE plpgsql AS $$
DECLARE
  saved text[] := pawl_run_settings(NULL);
BEGIN
  CALL pawl_run_build(wanted, making);
  PERFORM pawl_run_settings(saved);
END $$;

-- The statement has the connection's role, and the template's settings and default privileges. A table that it makes
-- gets its indexes, partitions and seed rows, and has its triggers only for the seeds that follow them. A view gets
-- its triggers and rules, since they decide where a write goes.
CREATE PROCEDURE pawl_run_build(wanted integer, making integer[]) LANGUAGE plpgsql SET role FROM CURRENT AS $$
DECLARE
  entry pawl_run_template := (SELECT t FROM pawl_run_template t WHERE place = wanted);
  part pawl_run_template;
  known oid[] := ARRAY(SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY (entry.makes::name[]));
  made text[];
  views text[];
  tables oid[];
  filled regclass;
BEGIN
  FOR part IN SELECT * FROM pawl_run_template WHERE kind = 'setting' AND place < wanted AND place <> ALL (making)
      ORDER BY place LOOP
    CALL pawl_run_insist(0, making || part.place, part.statement);
  END LOOP;
  CALL pawl_run_insist(0, making, entry.statement);
  -- Another tenant's run may have made tables of the same names, but this one has no locks on those.
  SELECT array_agg(relname) FILTER (WHERE relkind <> 'v'), array_agg(relname) FILTER (WHERE relkind = 'v'),
      coalesce(array_agg(oid) FILTER (WHERE relkind <> 'v'), '{}') INTO made, views, tables FROM pg_catalog.pg_class
    WHERE relname = ANY (entry.makes::name[]) AND oid <> ALL (known) AND relkind IN ('r', 'p', 'm', 'v')
      AND oid IN (SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid());
  INSERT INTO pawl_run_marks SELECT 'made early', unnest(made) ON CONFLICT DO NOTHING;

  FOR part IN SELECT * FROM pawl_run_template t WHERE serves && made AND place <> ALL (making)
      AND (kind <> 'trigger'
        OR place < ANY (SELECT place FROM pawl_run_template WHERE kind = 'rows' AND serves && made))
      ORDER BY place LOOP
    IF part.kind IN ('index', 'alter') THEN
      -- If this cannot be done yet, the template will do it.
      PERFORM pawl_run_try(part.statement, false);
    ELSE
      CALL pawl_run_make(part.place, making || part.place);
    END IF;
  END LOOP;
  FOR part IN SELECT * FROM pawl_run_template WHERE kind = 'trigger' AND serves && made LOOP
    CALL pawl_run_set_aside(part.place);
    DELETE FROM pawl_run_aside WHERE place = part.place;
  END LOOP;
  FOR part IN SELECT * FROM pawl_run_template WHERE (serves || trigger_table::text) && views
      AND kind IN ('trigger', 'code') AND makes <> '{}' AND place <> ALL (making) ORDER BY place LOOP
    CALL pawl_run_make(part.place, making || part.place);
  END LOOP;
  FOREACH filled IN ARRAY tables LOOP
    EXECUTE format('INSERT INTO pawl_run_marks SELECT $1, (tableoid, ctid)::text FROM %s ON CONFLICT DO NOTHING',
      filled) USING 'seed of ' || filled::oid;
    INSERT INTO pawl_run_marks SELECT 'seeded', filled::oid FROM pawl_run_marks
      WHERE kind = 'seed of ' || filled::oid LIMIT 1 ON CONFLICT DO NOTHING;
  END LOOP;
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

-- Runs a migration's statement. If a table was made early and has seeds, one that may write rows is first tried
-- without them, and taken back, to learn whether a seed keeps out one of its rows.
CREATE PROCEDURE pawl_run_write(statement text) LANGUAGE plpgsql AS $$
DECLARE
  target regclass;
  unseeded jsonb := '{}';
  wanted jsonb;
  unlink text;
BEGIN
  FOR target IN SELECT oid FROM pg_catalog.pg_class
      WHERE oid = ANY (ARRAY(SELECT id::oid FROM pawl_run_marks WHERE kind = 'seeded'))
        AND left(statement, 9) !~* '^(create|alter|drop|comment|grant|revoke)' LOOP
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

-- Runs a migration's statement, given the names that it drops, the kinds of which it grants or revokes ALL, and the
-- tables that it renames. What was set aside is then put back, so that the next statement meets the views and triggers
-- that it would have met in a release of its own. What cannot be put back yet is tried again after the next.
CREATE PROCEDURE pawl_run_migrate(removed name[], swept text[], renamed text[], migration text) LANGUAGE plpgsql AS $$
DECLARE
  entry record;
  attempt text;
BEGIN
  CALL pawl_run_insist(0, '{}', migration);
  -- A guarded rename does nothing once its new name is taken, and the rows would stay behind.
  FOR i IN 1..cardinality(renamed) BY 3 LOOP
    IF pawl_run_marked('made early', renamed[i + 2]) AND pawl_run_relation(renamed[i], renamed[i + 1]) IS NOT NULL THEN
      RAISE duplicate_table USING HINT = 'Upgrade to the release before this migration, and then to this one.',
        MESSAGE = format('%s was not renamed, since %s had to be made from the template first',
          renamed[i + 1], renamed[i + 2]);
    END IF;
  END LOOP;
  IF swept = '{}' AND NOT EXISTS (SELECT FROM pawl_run_aside) THEN
    RETURN;
  END IF;

  DELETE FROM pawl_run_aside a USING pawl_run_template t
    WHERE a.place = t.place AND ARRAY[name, trigger_table] && removed;
  FOR entry IN SELECT name FROM pawl_run_aside JOIN pawl_run_template t USING (place) WHERE CASE kind
        WHEN 'trigger' THEN writes <> pawl_run_writes(pawl_run_table_of(t))
        ELSE 'table' = ANY (swept) AND NOT dropped END
      UNION ALL SELECT name FROM pawl_run_found f WHERE 'function' = ANY (swept) AND name <> ALL (removed)
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = id OR (pronamespace, proname) = (namespace, name))
  LOOP
    RAISE EXCEPTION 'the statement would miss %, which has been set aside and cannot be put back yet', entry.name
      USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Make this a statement of its own, before the change '
        'that it was in the way of, or drop it in the migration first.';
  END LOOP;

  FOR entry IN SELECT * FROM pawl_run_aside JOIN pawl_run_template USING (place) ORDER BY place LOOP
    FOREACH attempt IN ARRAY array_remove(ARRAY[entry.was, entry.statement], NULL) LOOP
      BEGIN
        EXECUTE attempt;
        CALL pawl_run_restore();
        CALL pawl_run_mark('put back', entry.place::text);
        EXIT;
      EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception
          OR object_not_in_prerequisite_state OR feature_not_supported THEN
        NULL;
      END;
    END LOOP;
  END LOOP;
  CALL pawl_run_restore(); -- The statement itself may have made one again.
END $$;

-- A session that waits for a table that the run has locked may be inside
-- one of an outdated build's functions, which would fail on what the run has removed.
CREATE PROCEDURE pawl_run_spare_calls(outdated integer) LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_locks waiting JOIN pg_catalog.pg_locks held USING (database, relation)
      WHERE NOT waiting.granted AND held.pid = pg_backend_pid()) THEN
    RAISE EXCEPTION 'a node of version % has restored its functions, and this upgrade, which shuts that version out, '
      'would fail their calls', outdated USING ERRCODE = 'object_in_use', HINT = 'Stop any such nodes, '
      'restart one of the release that is serving (or run its pawl up), and start again.';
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
