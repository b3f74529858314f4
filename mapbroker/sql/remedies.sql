-- Whether a text has one of the names as a whole word. The server's language changes a message, but not its names.
CREATE FUNCTION pawl_run_names(message text, names text[]) RETURNS boolean LANGUAGE sql
  RETURN EXISTS (SELECT FROM unnest(names) name WHERE CASE WHEN strpos(message, name) > 0
    THEN message ~ ('(^|\W)' || regexp_replace(name, '[[:punct:]]', '\\\&', 'g') || '($|\W)') END);

-- What has the name of something that the template makes, further along the search path, as an install in public has.
CREATE FUNCTION pawl_run_namesakes() RETURNS TABLE (catalog oid, id oid, name name, visible boolean)
  LANGUAGE sql SET jit = off AS $$
  SELECT o.* FROM (SELECT DISTINCT unnest(makes::name[]) FROM pawl_run_template WHERE schema_name = '') made (name),
    unnest((current_schemas(false))[2:]) other, pawl_run_namespace(other) namespace, LATERAL (
      SELECT tableoid, oid, name, pg_table_is_visible(oid) FROM pg_catalog.pg_class WHERE (relname, relnamespace) = (name, namespace)
      UNION ALL SELECT tableoid, oid, name, pg_type_is_visible(oid) FROM pg_catalog.pg_type WHERE (typname, typnamespace) = (name, namespace)
      UNION ALL SELECT tableoid, oid, name, pg_function_is_visible(oid) FROM pg_catalog.pg_proc WHERE (proname, pronamespace) = (name, namespace)
      OFFSET 0) o
$$;

-- The server takes a namesake for an object that is yet to be made. This lists the run's
-- locks on such namesakes, and the number of objects that depend on each.
CREATE FUNCTION pawl_run_borrowed() RETURNS text[] LANGUAGE plpgsql SET jit = off AS $$
BEGIN
  RETURN ARRAY(SELECT name || ' (' || use || ')' FROM pawl_run_namesakes() n, LATERAL (
      SELECT mode FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND relation = n.id
      UNION ALL SELECT count(*) || ' dependents' FROM pg_catalog.pg_depend WHERE (refclassid, refobjid) = (catalog, n.id)
    ) uses (use) WHERE visible);
END $$;

-- Runs a statement, and returns NULL. If the server refuses it in a way that the template might mend, undoes it,
-- and returns the code, the message, the detail and the context. The use of a namesake counts as a refusal.
CREATE FUNCTION pawl_run_try(statement text, migrating boolean) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  before text[] := CASE WHEN pawl_run_marked('run', 'has namesakes') THEN pawl_run_borrowed() END;
  detail text;
  context text;
BEGIN
  IF migrating THEN
    CALL pawl_run_write(statement);
  ELSE
    EXECUTE statement;
  END IF;
  IF before <> '{}' AND NOT pawl_run_borrowed() <@ before THEN
    RAISE undefined_object USING MESSAGE = 'this schema lacks '
      || ARRAY(SELECT unnest(pawl_run_borrowed()) EXCEPT SELECT unnest(before) ORDER BY 1)::text;
  END IF;
  RETURN NULL;
EXCEPTION WHEN undefined_table OR undefined_column OR undefined_function OR undefined_object OR SQLSTATE '3F000'
    OR invalid_column_reference OR invalid_foreign_key OR check_violation
    OR dependent_objects_still_exist OR feature_not_supported THEN
  GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, context = PG_EXCEPTION_CONTEXT;
  RETURN ARRAY[SQLSTATE, SQLERRM, detail, split_part(context, 'pawl_run_', 1)];
END $$;

-- What may get a refused statement through, the likeliest first. A remedy is sure if the server has named its object.
-- Only what the template makes after the given place can be set aside, and only a migration (place 0) has things made.
CREATE FUNCTION pawl_run_remedies(refusal text[], refused text, after integer, making integer[])
  RETURNS TABLE (remedy text, sure boolean) LANGUAGE plpgsql AS $$
DECLARE
  evidence text := array_to_string(refusal, ' ') || ' ' || refused;
BEGIN
  IF refusal[1] IN ('2BP01', '0A000') THEN
    RETURN QUERY SELECT format('DROP ROUTINE %s', oid::regprocedure), false FROM pg_catalog.pg_proc
      WHERE proname LIKE 'pawl\_retired\_%' AND strpos(refusal[3], quote_ident(proname)) > 0;
    RETURN QUERY SELECT CASE WHEN kind = 'function' THEN format('DROP ROUTINE %s', id::regprocedure)
        ELSE format('CALL pawl_run_set_aside(%s)', place) END, true
      FROM pawl_run_template t, pawl_run_installed(t)
      WHERE place > after AND kind <> 'index' AND NOT newer AND strpos(replace(refusal[3], '""', '"'), name) > 0
        AND pawl_run_names(refusal[3], ARRAY[pg_describe_object(catalog::regclass, id, 0)])
      ORDER BY place DESC;
  ELSIF after = 0 THEN
    RETURN QUERY SELECT format('CALL pawl_run_make(%s, %L)', place, making || place), named
      FROM pawl_run_template, pawl_run_names(refusal[2], makes) named
      WHERE statement IS NOT NULL AND place <> ALL (making)
        AND (kind NOT IN ('table', 'index') OR pawl_run_relation(schema_name, name) IS NULL)
        AND CASE WHEN refusal[1] = '23514' THEN kind = 'table' AND pawl_run_names(refusal[2], serves)
          WHEN named THEN true
          WHEN kind = 'code' THEN NOT EXISTS (SELECT FROM pawl_run_template WHERE place = ANY (making) AND kind = 'code'
            AND cardinality(makes) = 0)
          WHEN refusal[1] IN ('42P10', '42830') THEN kind IN ('index', 'alter') AND pawl_run_names(evidence, serves)
          ELSE kind IN ('alter', 'view', 'function') AND pawl_run_names(evidence, makes || serves) END
      ORDER BY named DESC, kind IN ('view', 'function'), place;
  END IF;
END $$;

-- Runs a statement. Each time that the server refuses it, tries the remedies in turn, and keeps the first after
-- which the statement gets further. One that makes no difference is taken back.
CREATE PROCEDURE pawl_run_insist(after integer, making integer[], statement text) LANGUAGE plpgsql AS $$
DECLARE
  refusal text[] := pawl_run_try(statement, after = 0 AND making = '{}');
  outcome text[];
  step record;
  used text[] := '{}';
BEGIN
  WHILE refusal IS NOT NULL LOOP
    outcome := refusal;
    FOR step IN SELECT * FROM pawl_run_remedies(refusal, statement, after, making) WHERE remedy <> ALL (used) LOOP
      DECLARE
        applied boolean := false;
        detail text;
      BEGIN
        IF starts_with(step.remedy, 'DROP') THEN
          CALL pawl_run_insist(after, making, step.remedy);
        ELSE
          EXECUTE step.remedy;
        END IF;
        applied := true;
        outcome := pawl_run_try(statement, after = 0 AND making = '{}');
        EXIT WHEN outcome IS DISTINCT FROM refusal;
        RAISE SQLSTATE 'PW000';
      EXCEPTION WHEN SQLSTATE 'PW000' THEN
        NULL;
      WHEN syntax_error_or_access_rule_violation OR data_exception OR integrity_constraint_violation OR plpgsql_error
          OR dependent_objects_still_exist OR feature_not_supported OR invalid_schema_name THEN
        IF applied THEN
          RAISE;
        ELSIF step.sure THEN
          GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
          RAISE EXCEPTION USING ERRCODE = refusal[1], MESSAGE = refusal[2], DETAIL = concat_ws('; ',
            nullif(refusal[3], ''), 'pawl could not make the template''s object or set it aside here: ' || SQLERRM,
            nullif(detail, ''));
        END IF;
      END;
    END LOOP;
    IF outcome = refusal THEN
      -- Nothing helps. This has the server report the error in full.
      EXECUTE statement;
      RETURN;
    END IF;
    used := used || step.remedy;
    refusal := outcome;
  END LOOP;
END $$;

-- The server counts the rows that a transaction writes, whatever code writes them.
CREATE FUNCTION pawl_run_writes(target oid) RETURNS numeric LANGUAGE sql RETURN (
  SELECT sum(pg_stat_get_xact_tuples_inserted(id) + pg_stat_get_xact_tuples_updated(id)
    + pg_stat_get_xact_tuples_deleted(id))
  FROM (SELECT target UNION SELECT relid FROM pg_partition_tree(target)) tables (id));

-- Drops a view or trigger that the template will make again. A view's owner, grants and comment are noted for its
-- successor, unless the template drops it too. One with anything else that would be lost is left where it is.
CREATE PROCEDURE pawl_run_set_aside(wanted integer) LANGUAGE plpgsql AS $$
DECLARE
  entry pawl_run_template := (SELECT t FROM pawl_run_template t WHERE place = wanted);
  old pawl_run_found := (SELECT pawl_run_object(catalog, id) FROM pawl_run_installed(entry));
  lost text;
  attached integer;
BEGIN
  IF old.id IS NULL THEN
    RETURN;
  ELSIF entry.kind = 'trigger' THEN
    old.comment := CASE WHEN NOT entry.dropped THEN old.comment END;
    INSERT INTO pawl_run_aside SELECT wanted, old, false, pg_get_triggerdef(oid) || coalesce(
        '; ALTER TABLE ' || tgrelid::regclass
        || CASE tgenabled WHEN 'D' THEN ' DISABLE' WHEN 'A' THEN ' ENABLE ALWAYS' WHEN 'R' THEN ' ENABLE REPLICA' END
        || ' TRIGGER ' || quote_ident(tgname), ''), pawl_run_writes(tgrelid)
      FROM pg_catalog.pg_trigger WHERE oid = old.id ON CONFLICT DO NOTHING;
  ELSE
    SELECT string_agg(description, ', ') INTO lost FROM pawl_run_attachments(old.id) a
      WHERE NOT EXISTS (SELECT FROM pawl_run_template t, pawl_run_installed(t) i
        WHERE strpos(replace(description, '""', '"'), name) > 0 AND (i.catalog::regclass, i.id) = (a.catalog, a.id));
    IF entry.dropped THEN
      old.owner := NULL;
      old.comment := NULL;
    ELSIF lost IS NOT NULL THEN
      RAISE EXCEPTION '% must be made again, and would lose %', old.id::regclass, lost
        USING ERRCODE = 'dependent_objects_still_exist', HINT = 'If that is meant, drop the view in a migration.';
    END IF;
    INSERT INTO pawl_run_aside SELECT wanted, old, relispopulated FROM pg_catalog.pg_class WHERE oid = old.id
      ON CONFLICT DO NOTHING;
    FOR attached IN SELECT place FROM pawl_run_template
        WHERE kind = 'trigger' AND pawl_run_relation(schema_name, trigger_table) = old.id LOOP
      CALL pawl_run_set_aside(attached);
      UPDATE pawl_run_aside SET predecessor.comment = NULL WHERE place = attached AND entry.dropped;
    END LOOP;
  END IF;
  CALL pawl_run_insist(wanted, '{}',
    format('DROP %s %s', entry.kind, (pg_identify_object(old.catalog::regclass, old.id, 0)).identity));
END $$;
