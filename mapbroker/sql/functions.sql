
-- An extension's function is never the template's, whatever its name.
CREATE FUNCTION pawl_run_overloads(schema_name text, function_name text) RETURNS SETOF pg_catalog.pg_proc LANGUAGE plpgsql ROWS 1 AS $$
DECLARE
  namespace oid := pawl_run_namespace(schema_name);
BEGIN
  RETURN QUERY SELECT * FROM pg_catalog.pg_proc p
    WHERE proname = function_name::name AND pronamespace = namespace AND prokind IN ('f', 'p')
      AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
    ORDER BY oid;
END $$;

-- A call that is under way has the function's OID, so it survives a rename and not a DROP. The new name must not
-- be a way to call a function that a file has dropped, or one that runs with its owner's rights.
CREATE PROCEDURE pawl_run_retire(retired oid, dropped boolean DEFAULT false) LANGUAGE plpgsql AS $$
DECLARE
  old pg_catalog.pg_proc := (SELECT p FROM pg_catalog.pg_proc p WHERE oid = retired);
BEGIN
  EXECUTE format('ALTER ROUTINE %s RENAME TO %I', retired::regprocedure,
    concat_ws('_', 'pawl_retired', floor(extract(epoch FROM clock_timestamp())), retired, old.proname)::name);
  IF dropped OR old.prosecdef OR pawl_run_marked('disowned', retired::text) THEN
    CALL pawl_run_grant('ROUTINE ' || retired::regprocedure, coalesce(old.proacl, acldefault('f', old.proowner)),
      ARRAY[makeaclitem(old.proowner, old.proowner, 'EXECUTE', false)]);
  END IF;
  CALL pawl_run_mark('retired', retired::text);
END $$;

-- A function that this run made has never had a caller, and can go at once.
CREATE PROCEDURE pawl_run_remove(removed oid, dropped boolean) LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_proc p JOIN pawl_run_found f ON (f.namespace, f.name, f.id) = (p.pronamespace, p.proname, p.oid)
      WHERE p.oid = removed) THEN
    CALL pawl_run_retire(removed, dropped);
  ELSE
    EXECUTE format('DROP ROUTINE %s', removed::regprocedure);
  END IF;
END $$;

-- Nobody can be calling a retired function if no other transaction is open, or after an hour.
CREATE PROCEDURE pawl_run_drop_retired() LANGUAGE plpgsql AS $$
DECLARE
  retired record;
  alone boolean;
  namespaces oid[] := ARRAY(SELECT pawl_run_namespace(s)
    FROM (SELECT schema_name FROM pawl_run_template UNION SELECT '') named (s));
BEGIN
  FOR retired IN SELECT oid, oid::regprocedure::text AS signature,
        to_timestamp(substring(proname FROM '^pawl_retired_(\d{10})_')::bigint) AS since
      FROM pg_catalog.pg_proc WHERE proname LIKE 'pawl\_retired\_%' AND pg_has_role(proowner, 'USAGE')
        AND pronamespace = ANY (namespaces) ORDER BY oid DESC LOOP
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

CREATE PROCEDURE pawl_run_expect_no_dependents() LANGUAGE plpgsql AS $$
DECLARE
  stuck record;
BEGIN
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

-- Whether longer is shorter with more DEFAULT parameters at its end, and so answers all its calls.
CREATE FUNCTION pawl_run_extends(longer pg_catalog.pg_proc, shorter pg_catalog.pg_proc) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RETURN longer.pronargs > shorter.pronargs AND longer.prokind = shorter.prokind
    AND longer.pronargs - longer.pronargdefaults <= shorter.pronargs - shorter.pronargdefaults
    AND pg_get_function_result(longer.oid) IS NOT DISTINCT FROM pg_get_function_result(shorter.oid)
    AND pawl_run_inputs(shorter) = (pawl_run_inputs(longer))[1:shorter.pronargs];
END $$;

CREATE FUNCTION pawl_run_inputs(routine pg_catalog.pg_proc) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(SELECT concat_ws(' ', coalesce(mode, 'i'), nullif(name, ''), type)
    FROM unnest(coalesce(routine.proallargtypes, routine.proargtypes::oid[]), routine.proargmodes, routine.proargnames)
      WITH ORDINALITY parameter (type, mode, name, n)
    WHERE coalesce(mode, 'i') IN ('i', 'b', 'v') ORDER BY n);
END $$;

-- Runs CREATE OR REPLACE, and returns the function that it made or replaced. Where PostgreSQL
-- will not replace one, as for a new result type or parameter name, that one is retired.
CREATE FUNCTION pawl_run_replace(schema_name text, function_name text, statement text) RETURNS pg_catalog.pg_proc LANGUAGE plpgsql AS $$
DECLARE
  namespace oid := pawl_run_namespace(schema_name);
  untouched tid[] := ARRAY(SELECT ctid FROM pg_catalog.pg_proc WHERE proname = function_name::name AND pronamespace = namespace);
  obstacle oid;
  made pg_catalog.pg_proc;
BEGIN
  IF cardinality(untouched) = 0 THEN
    EXECUTE statement;
  ELSE
    FOREACH obstacle IN ARRAY 0::oid || ARRAY(SELECT oid FROM pawl_run_overloads(schema_name, function_name)) || NULL::oid LOOP
      BEGIN
        IF obstacle <> 0 THEN
          CALL pawl_run_retire(obstacle);
        END IF;
        EXECUTE statement;
        EXIT;
      EXCEPTION WHEN invalid_function_definition OR wrong_object_type THEN
        IF obstacle IS NULL THEN
          RAISE;
        END IF;
      END;
    END LOOP;
  END IF;
  SELECT * INTO STRICT made FROM pg_catalog.pg_proc
    WHERE proname = function_name::name AND pronamespace = namespace AND ctid <> ALL (untouched);
  RETURN made;
END $$;

-- Gives each new function of a name what its predecessor had. Of several overloads, that is the most
-- similar one that has gone; until the last has been created, only if it starts with the same types.
CREATE PROCEDURE pawl_run_succeed(schema_name text, function_name text, sole boolean, complete boolean) LANGUAGE plpgsql AS $$
DECLARE
  heir pg_catalog.pg_proc;
  predecessor pawl_run_found;
BEGIN
  FOR heir IN SELECT * FROM pawl_run_overloads(schema_name, function_name) p
      WHERE (SELECT f.id FROM pawl_run_found f WHERE f.namespace = p.pronamespace AND f.name = p.proname AND f.id = p.oid) IS NULL
        AND NOT pawl_run_marked('heir', p.oid::text) LOOP
    SELECT f.* INTO predecessor FROM pawl_run_found f, LATERAL (
      SELECT count(*) FILTER (WHERE was = becomes) AS same, count(*) FILTER (WHERE was <> becomes) AS changed, count(*) AS width
      FROM unnest(f.arguments, heir.proargtypes::oid[]) argument (was, becomes)) likeness
    WHERE f.namespace = heir.pronamespace AND f.name = heir.proname AND f.arguments IS NOT NULL
      AND NOT pawl_run_marked('disowned', f.id::text)
      AND (sole OR (complete OR likeness.changed = 0)
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = f.id AND proname = f.name))
    ORDER BY likeness.same DESC, likeness.width, f.id LIMIT 1;
    IF FOUND THEN
      CALL pawl_run_inherit('pg_proc', heir.oid, predecessor);
      CALL pawl_run_mark('heir', heir.oid::text);
    END IF;
  END LOOP;
END $$;

-- Retires the overloads that the template does not give: all of them once it has given its last, and before that
-- those that would make calls of the given ones ambiguous. The arities are those of the template's overloads.
CREATE PROCEDURE pawl_run_prune(schema_name text, function_name text, arities integer[], complete boolean)
  LANGUAGE plpgsql AS $$
DECLARE
  other pg_catalog.pg_proc;
  given pg_catalog.pg_proc;
BEGIN
  FOR other IN SELECT * FROM pawl_run_overloads(schema_name, function_name) p
      WHERE NOT pawl_run_marked('given', p.oid::text) AND (complete OR p.pronargs <> ALL (arities))
      ORDER BY p.pronargs DESC LOOP
    SELECT * INTO given FROM pawl_run_overloads(schema_name, function_name) p
      WHERE pawl_run_marked('given', p.oid::text) AND (pawl_run_extends(other, p) OR pawl_run_extends(p, other))
      ORDER BY p.pronargs;
    IF FOUND AND given.pronargs < other.pronargs AND pawl_run_marked('run', 'tolerant') THEN
      -- The other serves this build and the one that made it.
      CALL pawl_run_mark('kept', other.oid::text);
      CALL pawl_run_remove(given.oid, false);
    ELSIF (FOUND OR complete) AND NOT pawl_run_marked('kept', other.oid::text) THEN
      CALL pawl_run_retire(other.oid);
    END IF;
  END LOOP;
  CALL pawl_run_succeed(schema_name, function_name, cardinality(arities) = 1, complete);
END $$;

-- Creates one of the template's functions. The place is 'migration', 'template', or 'last' for its last overload.
CREATE PROCEDURE pawl_run_function(schema_name text, function_name text, arities integer[], place text,
    statement text) LANGUAGE plpgsql AS $$
DECLARE
  made pg_catalog.pg_proc := pawl_run_replace(schema_name, function_name, statement);
BEGIN
  IF place = 'migration' THEN
    CALL pawl_run_succeed(schema_name, function_name, cardinality(arities) = 1, false);
  ELSE
    CALL pawl_run_mark('given', made.oid::text);
    CALL pawl_run_prune(schema_name, function_name, arities, place = 'last');
  END IF;
END $$;

-- Runs a block that creates functions. It gives those that it writes, and those that it finds there with its body.
CREATE PROCEDURE pawl_run_block(statement text) LANGUAGE plpgsql AS $$
DECLARE
  names name[] := ARRAY(SELECT name FROM pawl_run_template WHERE kind = 'function');
  reach oid[] := pawl_run_within_reach(statement);
  untouched tid[] := ARRAY(SELECT ctid FROM pg_catalog.pg_proc WHERE proname = ANY (names)
    AND pronamespace = ANY (reach));
BEGIN
  EXECUTE statement;
  reach := pawl_run_within_reach(statement); -- It may have created a schema.
  INSERT INTO pawl_run_marks SELECT 'given', oid FROM pg_catalog.pg_proc WHERE proname = ANY (names)
    AND pronamespace = ANY (reach) AND (ctid <> ALL (untouched)
      OR prosrc <> '' AND strpos(replace(statement, '''', ''), replace(prosrc, '''', '')) > 0)
    ON CONFLICT DO NOTHING;
END $$;

-- Tries a DROP or a rename, and takes it back, to learn which functions it means.
CREATE FUNCTION pawl_run_meant(function_names name[], statement text) RETURNS oid[] LANGUAGE plpgsql AS $$
DECLARE
  reach oid[] := pawl_run_within_reach(statement);
  meant oid[] := ARRAY(SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY (function_names)
    AND pronamespace = ANY (reach));
BEGIN
  EXECUTE statement;
  meant := ARRAY(SELECT unnest(meant) EXCEPT SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY (function_names));
  RAISE SQLSTATE 'PW000';
EXCEPTION WHEN SQLSTATE 'PW000' THEN
  RETURN meant;
END $$;

-- Retires the functions that a DROP means. Those that the template drops leave nothing to a successor.
CREATE PROCEDURE pawl_run_drop_function(function_names name[], place text, statement text) LANGUAGE plpgsql AS $$
DECLARE
  removed oid;
BEGIN
  FOREACH removed IN ARRAY pawl_run_meant(function_names, statement) LOOP
    IF place <> 'migration' THEN
      CALL pawl_run_mark('disowned', removed::text);
    END IF;
    CALL pawl_run_remove(removed, true);
  END LOOP;
END $$;

-- Stands in for the template's DROP of a function that it creates again. The function stays, for the calls that are
-- under way, but with the owner, grants and comment of a new one. An older build leaves those to the newer.
CREATE PROCEDURE pawl_run_disown(schema_name text, function_name text, signature text) LANGUAGE plpgsql AS $$
DECLARE
  meant oid[];
  disowned oid;
  fresh pawl_run_found;
  blank text := pawl_run_namespace(schema_name)::regnamespace || '.pawl_run_blank()';
BEGIN
  BEGIN
    meant := pawl_run_meant(ARRAY[function_name::name], format('ALTER ROUTINE %s RENAME TO pawl_run_gone', signature));
  EXCEPTION WHEN undefined_function OR undefined_object OR invalid_schema_name THEN
    RETURN;
  WHEN ambiguous_function THEN
    meant := ARRAY(SELECT oid FROM pawl_run_overloads(schema_name, function_name));
  END;
  FOR disowned IN SELECT unnest(meant) WHERE NOT pawl_run_marked('run', 'tolerant') LOOP
    EXECUTE format('CREATE FUNCTION %s RETURNS integer RETURN 1', blank);
    SELECT proowner, coalesce(proacl, acldefault('f', proowner)) INTO fresh.owner, fresh.acl
      FROM pg_catalog.pg_proc WHERE oid = blank::regprocedure;
    EXECUTE format('DROP FUNCTION %s; COMMENT ON ROUTINE %s IS NULL', blank, disowned::regprocedure);
    CALL pawl_run_inherit('pg_proc', disowned, fresh);
    CALL pawl_run_mark('disowned', disowned::text);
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
