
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

-- A call that is under way has the function's OID, so it survives a rename and not a DROP.
CREATE PROCEDURE pawl_run_retire(retired oid) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER ROUTINE %s RENAME TO %I', retired::regprocedure, (
    SELECT concat_ws('_', 'pawl_retired', floor(extract(epoch FROM clock_timestamp())), oid, proname)::name
    FROM pg_catalog.pg_proc WHERE oid = retired));
  CALL pawl_run_mark('retired', retired::text);
END $$;

-- A function that this run made has never had a caller, and can go at once.
CREATE PROCEDURE pawl_run_remove(removed oid) LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_proc p JOIN pawl_run_found f ON (f.namespace, f.name, f.id) = (p.pronamespace, p.proname, p.oid)
      WHERE p.oid = removed) THEN
    CALL pawl_run_retire(removed);
  ELSE
    EXECUTE format('DROP ROUTINE %s', removed::regprocedure);
  END IF;
END $$;

-- Nobody can be calling a retired function if no other transaction is open, or after an hour.
CREATE PROCEDURE pawl_run_drop_retired(schemas text[]) LANGUAGE plpgsql AS $$
DECLARE
  retired record;
  alone boolean;
  namespaces oid[] := ARRAY(SELECT pawl_run_namespace(s) FROM (SELECT DISTINCT unnest(schemas || ''::text)) named (s));
BEGIN
  FOR retired IN SELECT oid, to_timestamp(substring(proname FROM '^pawl_retired_(\d{10})_')::bigint) AS since
      FROM pg_catalog.pg_proc WHERE proname LIKE 'pawl\_retired\_%' AND pg_has_role(proowner, 'USAGE')
        AND pronamespace = ANY (namespaces) ORDER BY oid DESC LOOP
    alone := coalesce(alone, NOT EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
      WHERE l.locktype = 'virtualxid' AND pid <> pg_backend_pid() AND a.datname = current_database() AND a.usesysid IS NOT NULL));
    CONTINUE WHEN retired.since IS NULL OR NOT alone AND retired.since > now() - interval '1 hour';
    BEGIN
      EXECUTE format('DROP ROUTINE %s', retired.oid::regprocedure);
    EXCEPTION WHEN dependent_objects_still_exist THEN
      NULL;
    END;
  END LOOP;
END $$;

-- A retired function must not keep a file from dropping or changing a type or table that it uses.
CREATE PROCEDURE pawl_run_clear_way(statement text) LANGUAGE plpgsql AS $$
DECLARE
  obstacles text;
BEGIN
  LOOP
    BEGIN
      EXECUTE statement;
      RETURN;
    EXCEPTION WHEN dependent_objects_still_exist OR feature_not_supported THEN
      GET STACKED DIAGNOSTICS obstacles = PG_EXCEPTION_DETAIL;
      obstacles := (SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_catalog.pg_proc
        WHERE proname LIKE 'pawl\_retired\_%' AND strpos(SQLERRM || obstacles, quote_ident(proname)) > 0);
      IF obstacles IS NULL THEN
        RAISE;
      END IF;
      EXECUTE 'DROP ROUTINE ' || obstacles;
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

CREATE PROCEDURE pawl_run_inherit(heir pg_catalog.pg_proc, predecessor pawl_run_found) LANGUAGE plpgsql AS $$
DECLARE
  signature text := heir.oid::regprocedure;
  held aclitem[];
  privilege record;
BEGIN
  IF heir.proowner <> predecessor.owner THEN
    EXECUTE format('ALTER ROUTINE %s OWNER TO %s', signature, predecessor.owner::regrole);
  END IF;
  SELECT coalesce(proacl, acldefault('f', proowner)) INTO held FROM pg_catalog.pg_proc WHERE oid = heir.oid;
  IF held <> predecessor.acl THEN
    FOR privilege IN SELECT DISTINCT grantee FROM aclexplode(nullif(held, '{}')) LOOP
      EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE', signature, coalesce(nullif(privilege.grantee, 0)::regrole::text, 'PUBLIC'));
    END LOOP;
    FOR privilege IN SELECT grantee, is_grantable FROM aclexplode(nullif(predecessor.acl, '{}')) LOOP
      EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s %s', signature, coalesce(nullif(privilege.grantee, 0)::regrole::text, 'PUBLIC'),
        CASE WHEN privilege.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
  END IF;
  IF predecessor.comment IS NOT NULL AND obj_description(heir.oid, 'pg_proc') IS NULL THEN
    EXECUTE format('COMMENT ON ROUTINE %s IS %L', signature, predecessor.comment);
  END IF;
  CALL pawl_run_mark('heir', heir.oid::text);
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
    WHERE f.namespace = heir.pronamespace AND f.name = heir.proname AND (sole OR (complete OR likeness.changed = 0)
      AND NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = f.id AND proname = f.name))
    ORDER BY likeness.same DESC, likeness.width, f.id LIMIT 1;
    IF FOUND THEN
      CALL pawl_run_inherit(heir, predecessor);
    END IF;
  END LOOP;
END $$;

-- Creates a function, and retires the overloads that the template does not give: at the name's last
-- statement, or at once if calls would be ambiguous. The arities are those of the template's overloads.
CREATE PROCEDURE pawl_run_function(schema_name text, function_name text, arities integer[], place text,
    tolerant boolean, statement text) LANGUAGE plpgsql AS $$
DECLARE
  made pg_catalog.pg_proc := pawl_run_replace(schema_name, function_name, statement);
  other pg_catalog.pg_proc;
  given pg_catalog.pg_proc;
BEGIN
  IF place <> 'migration' THEN
    CALL pawl_run_mark('given', made.oid::text);
    FOR other IN SELECT * FROM pawl_run_overloads(schema_name, function_name) p
        WHERE NOT pawl_run_marked('given', p.oid::text) AND (place = 'last' OR p.pronargs <> ALL (arities))
        ORDER BY p.pronargs DESC LOOP
      SELECT * INTO given FROM pawl_run_overloads(schema_name, function_name) p
        WHERE pawl_run_marked('given', p.oid::text) AND pawl_run_extends(other, p);
      IF FOUND AND tolerant THEN
        -- The other serves this build and the one that made it.
        CALL pawl_run_mark('kept', other.oid::text);
        CALL pawl_run_remove(given.oid);
      ELSIF (FOUND OR place = 'last' OR pawl_run_extends(made, other)) AND NOT pawl_run_marked('kept', other.oid::text) THEN
        CALL pawl_run_retire(other.oid);
      END IF;
    END LOOP;
  END IF;
  CALL pawl_run_succeed(schema_name, function_name, cardinality(arities) = 1, place = 'last');
END $$;

-- Tries a DROP, and takes it back, to learn which functions it means. Those are retired instead.
CREATE PROCEDURE pawl_run_drop_function(function_names text[], statement text) LANGUAGE plpgsql AS $$
DECLARE
  meant oid[] := ARRAY(SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY (function_names::name[]));
  removed oid;
BEGIN
  BEGIN
    EXECUTE statement;
    meant := ARRAY(SELECT unnest(meant) EXCEPT SELECT oid FROM pg_catalog.pg_proc WHERE oid = ANY (meant));
    RAISE SQLSTATE 'PW000';
  EXCEPTION WHEN SQLSTATE 'PW000' THEN
    NULL;
  END;
  FOREACH removed IN ARRAY meant LOOP
    CALL pawl_run_remove(removed);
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
