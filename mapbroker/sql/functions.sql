-- A call that is under way has the function's OID, so it survives a rename and not a DROP. The new name must not
-- be a way to call a function that a file has dropped, or one that runs with its owner's rights.
CREATE PROCEDURE pawl_run_retire(old pg_catalog.pg_proc, dropped boolean DEFAULT false) LANGUAGE plpgsql AS $$
BEGIN
  -- A function that this run made has never had a caller, and can go at once.
  IF dropped AND NOT pawl_run_was_found(old) THEN
    EXECUTE format('DROP ROUTINE %s', old.oid::regprocedure);
    RETURN;
  END IF;
  EXECUTE format('ALTER ROUTINE %s RENAME TO %I', old.oid::regprocedure,
    concat_ws('_', 'pawl_retired', floor(extract(epoch FROM clock_timestamp())), old.oid, old.proname)::name);
  IF dropped OR old.prosecdef OR pawl_run_marked('disowned', old.oid::text) THEN
    CALL pawl_run_mark('closed', old.oid::text);
  END IF;
  CALL pawl_run_mark('retired', old.oid::text);
END $$;

CREATE FUNCTION pawl_run_was_found(p pg_catalog.pg_proc) RETURNS boolean LANGUAGE sql
  RETURN EXISTS (SELECT FROM pawl_run_found WHERE (namespace, name, id) = (p.pronamespace, p.proname, p.oid));

-- Nobody can be calling a retired function if no other transaction is open, or after an hour.
CREATE PROCEDURE pawl_run_drop_retired() LANGUAGE plpgsql AS $$
DECLARE
  retired record;
  alone boolean;
  namespaces oid[] := ARRAY(SELECT pawl_run_namespace(schema_name) FROM pawl_run_template GROUP BY schema_name);
BEGIN
  FOR retired IN SELECT oid, oid::regprocedure::text AS signature,
        proacl = ARRAY[makeaclitem(proowner, proowner, 'EXECUTE', false)] AS closed,
        to_timestamp(substring(proname FROM '^pawl_retired_(\d{10})_')::bigint) AS since
      FROM pg_catalog.pg_proc WHERE proname LIKE 'pawl\_retired\_%' AND pg_has_role(proowner, 'USAGE')
        AND pronamespace = ANY (namespaces) ORDER BY oid DESC LOOP
    INSERT INTO pawl_run_marks SELECT 'closed', retired.oid WHERE retired.closed;
    alone := coalesce(alone, NOT EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
      WHERE l.locktype = 'virtualxid' AND pid <> pg_backend_pid() AND a.datname = current_database()
        AND a.usesysid IS NOT NULL AND a.application_name <> 'pawl watcher'));
    CONTINUE WHEN retired.since IS NULL OR NOT alone AND retired.since > now() - interval '1 hour';
    -- The run of another prefix may be dropping it too.
    CONTINUE WHEN NOT pg_try_advisory_xact_lock('pg_proc'::regclass::integer, retired.oid::integer);
    BEGIN
      EXECUTE format('DROP ROUTINE %s', retired.signature);
    EXCEPTION WHEN dependent_objects_still_exist OR undefined_function THEN
      NULL;
    END;
  END LOOP;
END $$;

-- The grants are taken away only now, since a GRANT ON ALL FUNCTIONS reaches the retired ones too.
CREATE PROCEDURE pawl_run_finish_retiring() LANGUAGE plpgsql AS $$
DECLARE
  closed pg_catalog.pg_proc;
  stuck record;
BEGIN
  FOR closed IN SELECT * FROM pg_catalog.pg_proc
      WHERE oid = ANY (ARRAY(SELECT id::oid FROM pawl_run_marks WHERE kind = 'closed')) LOOP
    CALL pawl_run_grant('pg_proc', closed.oid, ARRAY[makeaclitem(closed.proowner, closed.proowner, 'EXECUTE', false)]);
  END LOOP;
  SELECT format('%s(%s)', regexp_replace(p.proname, '^pawl_retired_\d+_\d+_', ''), oidvectortypes(p.proargtypes)) AS signature,
    string_agg(DISTINCT pg_describe_object(d.classid, d.objid, d.objsubid), ', ') AS dependents INTO stuck
  FROM unnest(ARRAY(SELECT id::oid FROM pawl_run_marks WHERE kind = 'retired')) retired
  JOIN pg_catalog.pg_proc p ON p.oid = retired
  JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_proc'::regclass AND d.refobjid = retired AND d.deptype = 'n'
  WHERE NOT (d.classid = 'pg_proc'::regclass AND pawl_run_marked('retired', d.objid::text))
  GROUP BY 1 ORDER BY 1 LIMIT 1;
  IF FOUND THEN
    RAISE EXCEPTION 'the function % has been superseded, but is still used by %', stuck.signature, stuck.dependents
      USING ERRCODE = 'dependent_objects_still_exist',
        HINT = 'Define what uses it in the template, after the function, or drop and recreate that in a migration.';
  END IF;
END $$;

CREATE FUNCTION pawl_run_inputs(p pg_catalog.pg_proc) RETURNS text[] LANGUAGE sql AS $$
  SELECT ARRAY(SELECT concat_ws(' ', coalesce(mode, 'i'), nullif(name, ''), type)
    FROM unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargmodes, p.proargnames)
      WITH ORDINALITY parameter (type, mode, name, n)
    WHERE coalesce(mode, 'i') IN ('i', 'b', 'v') ORDER BY n)
$$;

-- Whether longer is shorter with more DEFAULT parameters at its end, and so answers all its calls.
CREATE FUNCTION pawl_run_extends(longer pg_catalog.pg_proc, shorter pg_catalog.pg_proc) RETURNS boolean LANGUAGE sql
  RETURN longer.pronargs > shorter.pronargs AND longer.prokind = shorter.prokind
    AND longer.pronargs - longer.pronargdefaults <= shorter.pronargs - shorter.pronargdefaults
    AND pg_get_function_result(longer.oid) IS NOT DISTINCT FROM pg_get_function_result(shorter.oid)
    AND pawl_run_inputs(shorter) = (pawl_run_inputs(longer))[1:shorter.pronargs];

-- Runs a statement that creates functions of a name. last is set if no other statement is to give an overload.
CREATE PROCEDURE pawl_run_function(schema_name text, function_name text, stage text, last boolean, statement text)
  LANGUAGE plpgsql AS $$
DECLARE
  old pg_catalog.pg_proc[] := ARRAY(SELECT p FROM pawl_run_overloads(schema_name, function_name) p);
  untouched tid[] := ARRAY(SELECT (SELECT ctid FROM pg_catalog.pg_proc WHERE oid = p.oid) FROM unnest(old) p);
  other pg_catalog.pg_proc;
  given pg_catalog.pg_proc;
  predecessor pawl_run_found;
BEGIN
  -- PostgreSQL will not replace a function with one that has another result type or parameter name. So
  -- each overload in turn is retired, until the statement gets through. The last try reports the error.
  FOR attempt IN 0..cardinality(old) + 1 LOOP
    BEGIN
      IF attempt BETWEEN 1 AND cardinality(old) THEN
        CALL pawl_run_retire(old[attempt]);
      END IF;
      EXECUTE statement;
      EXIT;
    EXCEPTION WHEN invalid_function_definition OR wrong_object_type THEN
      IF attempt > cardinality(old) THEN
        RAISE;
      END IF;
    END;
  END LOOP;

  INSERT INTO pawl_run_marks SELECT 'given', p.oid FROM pawl_run_overloads(schema_name, function_name) p
    WHERE stage <> 'migration' AND (SELECT ctid FROM pg_catalog.pg_proc WHERE oid = p.oid) <> ALL (untouched)
    ON CONFLICT DO NOTHING;

  -- The other overloads are retired in the end, and at once if they would make calls of the given ones ambiguous.
  -- One that a later statement gives is left to that statement.
  FOR other IN SELECT * FROM pawl_run_overloads(schema_name, function_name) p
      WHERE stage <> 'migration' AND NOT pawl_run_marked('given', p.oid::text)
        AND (last OR NOT pawl_run_marked('stays', p.oid::text)) ORDER BY p.pronargs DESC LOOP
    SELECT * INTO given FROM pawl_run_overloads(schema_name, function_name) p
      WHERE pawl_run_marked('given', p.oid::text) AND (pawl_run_extends(other, p) OR pawl_run_extends(p, other))
      ORDER BY p.pronargs;
    IF FOUND AND given.pronargs < other.pronargs AND pawl_run_marked('run', 'tolerant') THEN
      -- The other serves this build and the one that made it.
      CALL pawl_run_mark('kept', other.oid::text);
      CALL pawl_run_retire(given, NOT pawl_run_was_found(given));
    ELSIF (FOUND OR last) AND NOT pawl_run_marked('kept', other.oid::text) THEN
      CALL pawl_run_retire(other);
    END IF;
  END LOOP;

  -- A new function gets what its predecessor had at once, since the next statement may grant or revoke.
  -- That is the most similar overload, of those that no other statement gives.
  FOR given IN SELECT * FROM pawl_run_overloads(schema_name, function_name) p
      WHERE NOT pawl_run_was_found(p) AND NOT pawl_run_marked('heir', p.oid::text) LOOP
    SELECT f.* INTO predecessor FROM pawl_run_found f, LATERAL (
      SELECT count(*) FILTER (WHERE was = becomes) AS same, count(*) AS width
      FROM unnest(f.arguments, given.proargtypes::regtype[]::text[]) argument (was, becomes)) likeness
    WHERE f.namespace = given.pronamespace AND f.name = given.proname AND NOT pawl_run_marked('disowned', f.id::text)
      AND (same = width OR NOT pawl_run_marked('stays', f.id::text))
    ORDER BY same DESC, width, f.id LIMIT 1;
    IF FOUND THEN
      CALL pawl_run_inherit(given.oid, predecessor);
      CALL pawl_run_mark('heir', given.oid::text);
    END IF;
  END LOOP;
END $$;

-- Runs a block that creates functions, whose names it may compute. It gives
-- those that it writes, and those that it finds there with its body.
CREATE PROCEDURE pawl_run_block(statement text) LANGUAGE plpgsql AS $$
DECLARE
  untouched tid[] := ARRAY(SELECT ctid FROM pg_catalog.pg_proc WHERE proname IN (SELECT name FROM pawl_run_template));
BEGIN
  EXECUTE statement;
  INSERT INTO pawl_run_marks SELECT 'given', oid FROM pg_catalog.pg_proc
    WHERE proname IN (SELECT name FROM pawl_run_template) AND (ctid <> ALL (untouched)
      OR prosrc <> '' AND strpos(replace(statement, '''', ''), replace(prosrc, '''', '')) > 0) ON CONFLICT DO NOTHING;
END $$;

-- Retires the functions that a DROP means. To learn which those are, it tries the DROP, looks at what that has
-- locked, and takes it back. A function that the template drops leaves nothing to a successor.
CREATE PROCEDURE pawl_run_drop_function(stage text, statement text) LANGUAGE plpgsql AS $$
DECLARE
  meant oid[];
  old pg_catalog.pg_proc;
BEGIN
  EXECUTE statement;
  meant := ARRAY(SELECT objid FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND classid = 'pg_proc'::regclass
    AND locktype = 'object' AND NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = objid));
  RAISE SQLSTATE 'PW000';
EXCEPTION WHEN SQLSTATE 'PW000' THEN
  INSERT INTO pawl_run_marks SELECT 'disowned', oid FROM pg_catalog.pg_proc
    WHERE oid = ANY (meant) AND stage <> 'migration' ON CONFLICT DO NOTHING;
  FOR old IN SELECT * FROM pg_catalog.pg_proc WHERE oid = ANY (meant) ORDER BY oid DESC LOOP
    CALL pawl_run_retire(old, true);
  END LOOP;
END $$;

-- The overloads that a list of parameters means, or all if there is none. Only the server can tell.
CREATE FUNCTION pawl_run_meant(schema_name text, function_name text, parameters text) RETURNS oid[]
  LANGUAGE plpgsql AS $$
DECLARE
  meant oid[] := ARRAY(SELECT oid FROM pawl_run_overloads(schema_name, function_name));
BEGIN
  IF parameters = '' OR meant = '{}' THEN
    RETURN meant;
  END IF;
  EXECUTE format('COMMENT ON ROUTINE %s.%I %s IS %L',
    pawl_run_namespace(schema_name)::regnamespace, function_name, parameters, 'pawl_run_meant');
  meant := ARRAY(SELECT id FROM unnest(meant) id WHERE obj_description(id, 'pg_proc') = 'pawl_run_meant');
  RAISE SQLSTATE 'PW000';
EXCEPTION WHEN SQLSTATE 'PW000' THEN
  RETURN meant;
WHEN undefined_function OR undefined_object OR invalid_schema_name THEN
  RETURN '{}';
END $$;

CREATE PROCEDURE pawl_run_stays(schema_name text, function_name text, parameters text) LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO pawl_run_marks SELECT 'stays', unnest(pawl_run_meant(schema_name, function_name, parameters))
    ON CONFLICT DO NOTHING;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
  -- A block may fill in its parameters as it runs, and %TYPE may name a column that is yet to be added.
  NULL;
END $$;

-- Stands in for the template's DROP of a function that it creates again. The function stays, for the calls that are
-- under way, but with the owner, grants and comment of a new one. An older build leaves those to the newer.
CREATE PROCEDURE pawl_run_disown(schema_name text, function_name text, parameters text) LANGUAGE plpgsql AS $$
DECLARE
  namespace regnamespace := pawl_run_namespace(schema_name);
  meant oid;
BEGIN
  FOREACH meant IN ARRAY pawl_run_meant(schema_name, function_name, parameters) LOOP
    EXIT WHEN pawl_run_marked('run', 'tolerant');
    EXECUTE format('CREATE FUNCTION %s.pawl_run_blank() RETURNS integer RETURN 1', namespace);
    CALL pawl_run_inherit(meant, pawl_run_object('pg_proc', to_regproc(namespace || '.pawl_run_blank')));
    EXECUTE format('DROP FUNCTION %s.pawl_run_blank; COMMENT ON ROUTINE %s IS NULL', namespace, meant::regprocedure);
    CALL pawl_run_mark('disowned', meant::text);
  END LOOP;
END $$;

-- A grant or comment names a signature, which does not exist if a longer one was kept in its stead.
CREATE PROCEDURE pawl_run_adjust_function(statement text) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE statement;
EXCEPTION WHEN undefined_function THEN
  IF NOT EXISTS (SELECT FROM pawl_run_marks JOIN pg_catalog.pg_proc p ON p.oid::text = id
      WHERE kind = 'kept' AND strpos(SQLERRM, p.proname) > 0) THEN
    RAISE;
  END IF;
END $$;

-- Stands in for a block that must not run on a newer database, since it changes more than functions. A function that
-- this run has brought back still needs its grants. So the block is tried and taken back, and only those are kept.
CREATE PROCEDURE pawl_run_adjust_restored(statement text) LANGUAGE plpgsql AS $$
DECLARE
  restored oid[] := ARRAY(SELECT p.oid FROM pawl_run_template t, pawl_run_overloads(t.schema_name, t.name) p
    WHERE t.kind = 'function' AND NOT pawl_run_was_found(p) AND NOT pawl_run_marked('heir', p.oid::text));
  adjusted pawl_run_found[];
  one pawl_run_found;
BEGIN
  IF restored <> '{}' THEN
    EXECUTE statement;
    adjusted := ARRAY(SELECT pawl_run_object('pg_proc', id) FROM unnest(restored) id);
    RAISE SQLSTATE 'PW000';
  END IF;
EXCEPTION WHEN SQLSTATE 'PW000' THEN
  FOREACH one IN ARRAY adjusted LOOP
    CALL pawl_run_inherit(one.id, one);
  END LOOP;
END $$;
