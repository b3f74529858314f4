-- What the run has done so far: sets of digests and OIDs, by kind.
CREATE UNLOGGED TABLE pawl_run_marks (kind text, id text, PRIMARY KEY (kind, id));

-- The template's functions as the run found them, for their successors to inherit from.
CREATE UNLOGGED TABLE pawl_run_found (
  namespace oid, name name, id oid, arguments oid[], owner oid, acl aclitem[], comment text,
  PRIMARY KEY (namespace, name, id));

CREATE FUNCTION pawl_run_namespace(schema_name text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = coalesce(nullif(schema_name, '')::name, current_schema()));
END $$;

CREATE FUNCTION pawl_run_relation(schema_name text, relation text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
  namespace oid := pawl_run_namespace(schema_name);
BEGIN
  RETURN (SELECT oid FROM pg_catalog.pg_class WHERE relname = relation::name AND relnamespace = namespace);
END $$;

CREATE FUNCTION pawl_run_marked(wanted_kind text, wanted_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pawl_run_marks WHERE kind = wanted_kind AND id = wanted_id);
END $$;

CREATE PROCEDURE pawl_run_mark(new_kind text, new_id text) LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO pawl_run_marks VALUES (new_kind, new_id) ON CONFLICT DO NOTHING;
END $$;

-- The row is read as JSON because a table from before pawl has only two columns.
CREATE FUNCTION pawl_run_version_row(version_table text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  found_row jsonb;
BEGIN
  IF pawl_run_relation('', version_table) IS NOT NULL THEN
    EXECUTE format('SELECT to_jsonb(v.*) FROM %I.%I v WHERE id = 1', current_schema(), version_table) INTO found_row;
  END IF;
  RETURN found_row;
END $$;

CREATE PROCEDURE pawl_run_begin(build integer, version_tables text[], schemas text[], functions text[]) LANGUAGE plpgsql AS $$
DECLARE
  version_table text;
  recorded jsonb;
  own text;
BEGIN
  FOREACH version_table IN ARRAY version_tables LOOP
    recorded := pawl_run_version_row(version_table);
    IF (recorded ->> 'min_build')::bigint > build THEN
      RAISE EXCEPTION 'the database admits builds from version %, and this script is for version %', recorded ->> 'min_build', build
        USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Use a newer build.';
    END IF;
    INSERT INTO pawl_run_marks
      SELECT 'was defined', string_to_table(substring(recorded ->> 'note' FROM 'definitions=(\S*)'), ',') ON CONFLICT DO NOTHING;
  END LOOP;

  CALL pawl_run_drop_retired(schemas);
  INSERT INTO pawl_run_found
    SELECT p.pronamespace, p.proname, p.oid, p.proargtypes::oid[], p.proowner,
      coalesce(p.proacl, acldefault('f', p.proowner)), obj_description(p.oid, 'pg_proc')
    FROM unnest(schemas, functions) wanted (schema_name, name), pawl_run_overloads(wanted.schema_name, wanted.name) p
    ON CONFLICT DO NOTHING;

  -- A file may SET ROLE.
  GRANT ALL ON pawl_run_marks, pawl_run_found TO PUBLIC;
  FOR own IN SELECT pawl_run_routines() LOOP
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', own);
  END LOOP;
END $$;

CREATE FUNCTION pawl_run_routines() RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY SELECT oid::regprocedure::text FROM pg_catalog.pg_proc
    WHERE proname LIKE 'pawl\_run\_%' AND pronamespace = pawl_run_namespace('');
END $$;

-- An install skips the migrations, so it must not stamp a database that needs them.
CREATE PROCEDURE pawl_run_expect_empty(build integer, version_tables text[], existing_tables text) LANGUAGE plpgsql AS $$
DECLARE
  lowest bigint;
  highest bigint;
BEGIN
  SELECT min(version), max(version) INTO lowest, highest
  FROM unnest(version_tables) version_table, greatest((pawl_run_version_row(version_table) ->> 'schema_version')::bigint, 0) version;
  IF highest > build THEN
    RAISE EXCEPTION 'the database is at version %, and this script installs the older version %', highest, build
      USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Nothing was changed. Use the script of the newer build.';
  ELSIF highest > 0 AND lowest < build THEN
    RAISE EXCEPTION 'the database is at version %, and this script installs version % without the migrations', lowest, build
      USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Upgrade it with pawl up, or with the script from pawl plan.';
  ELSIF highest = 0 AND existing_tables IS NOT NULL THEN
    RAISE EXCEPTION 'the database has tables but no version, and this script installs version % without the migrations', build
      USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = 'It has ' || existing_tables || '.',
        HINT = 'Upgrade it with pawl up, or with the script from pawl plan.';
  END IF;
END $$;

-- Before the migrations, a statement that fails is left to the template's second pass.
CREATE PROCEDURE pawl_run_try(unless_existing text[], statement text) LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM unnest(unless_existing) bare, quote_ident(bare) name
      WHERE to_regclass(name) IS NOT NULL OR to_regproc(name) IS NOT NULL) THEN
    EXECUTE statement;
  END IF;
EXCEPTION
  WHEN lock_not_available OR transaction_rollback OR operator_intervention OR connection_exception OR insufficient_resources THEN
    RAISE;
  WHEN OTHERS OR assert_failure THEN
    NULL;
END $$;

CREATE PROCEDURE pawl_run_finish(definitions_setting text) LANGUAGE plpgsql AS $$
BEGIN
  CALL pawl_run_expect_no_dependents();
  PERFORM set_config(definitions_setting, coalesce(string_agg(id, ',' ORDER BY id COLLATE "C"), ''), true)
    FROM pawl_run_marks WHERE kind = 'defined';
END $$;
