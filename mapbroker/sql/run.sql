-- What the run has done so far: sets of digests and OIDs, by kind.
CREATE UNLOGGED TABLE pawl_run_marks (kind text, id text, PRIMARY KEY (kind, id));

-- The template's functions as the run found them, and the views that it has set aside (which have no arguments),
-- for their successors to inherit from.
CREATE UNLOGGED TABLE pawl_run_found (
  namespace oid, name name, id oid, arguments oid[], owner oid, acl aclitem[], comment text,
  PRIMARY KEY (namespace, name, id));

-- The template's statements, by their place in it. makes has the names that one brings into being, and serves the
-- tables that it fills or adds to. Only an upgrade has the statements themselves, and none for a newer variant.
-- For a trigger that has been set aside, was has the commands that put it back, comment its comment, and writes the
-- number of rows that had been written to its table.
CREATE UNLOGGED TABLE pawl_run_template (
  place integer PRIMARY KEY, kind text, schema_name text, name name, trigger_table name,
  newer boolean, dropped boolean, makes text[], serves text[], statement text,
  aside boolean DEFAULT false, was text, comment text, writes numeric);

CREATE FUNCTION pawl_run_namespace(schema_name text) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = coalesce(nullif(schema_name, '')::name, current_schema()));
END $$;

-- The schemas that a statement can mean. Another tenant has objects of the same names, and its run may be changing them.
CREATE FUNCTION pawl_run_within_reach(statement text) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = ANY (current_schemas(false)
    || ARRAY(SELECT DISTINCT schema_name::name FROM pawl_run_template)
    || ARRAY(SELECT coalesce(replace(word[1], '""', '"'), lower(word[2]))::name
      FROM regexp_matches(statement, '(?:"((?:[^"]|"")+)"|([[:alnum:]_$]+))[[:space:]]*[.]', 'g') word)));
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

-- The run is tolerant of what a later build has widened if this build is known to be the older one: the database's
-- version is higher, or it has seen this template replaced. The last 64 that were replaced are remembered.
CREATE PROCEDURE pawl_run_begin(build integer, fingerprint text, exact boolean, version_tables text[])
  LANGUAGE plpgsql AS $$
DECLARE
  version_table text;
  recorded jsonb;
  newer boolean;
  replaced text[];
BEGIN
  FOREACH version_table IN ARRAY version_tables LOOP
    recorded := pawl_run_version_row(version_table);
    IF (recorded ->> 'min_build')::bigint > build THEN
      RAISE EXCEPTION 'the database admits builds from version %, and this script is for version %', recorded ->> 'min_build', build
        USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Use a newer build.';
    END IF;
    INSERT INTO pawl_run_marks
      SELECT 'was defined', string_to_table(substring(recorded ->> 'note' FROM 'definitions=(\S*)'), ',') ON CONFLICT DO NOTHING;

    newer := (recorded ->> 'schema_version')::bigint > build;
    replaced := string_to_array(substring(recorded ->> 'note' FROM 'replaced=(\S*)'), ',');
    IF NOT exact AND (newer OR fingerprint = ANY (replaced)) THEN
      CALL pawl_run_mark('run', 'tolerant');
    END IF;
    IF NOT newer AND recorded ->> 'checksum' <> fingerprint THEN
      replaced := (recorded ->> 'checksum') || array_remove(replaced, recorded ->> 'checksum');
    END IF;
    CALL pawl_run_mark('replaced in ' || version_table, coalesce(array_to_string(replaced[:64], ','), ''));
  END LOOP;

  CALL pawl_run_drop_retired();
  INSERT INTO pawl_run_found
    SELECT p.pronamespace, p.proname, p.oid, p.proargtypes::oid[], p.proowner,
      coalesce(p.proacl, acldefault('f', p.proowner)), obj_description(p.oid, 'pg_proc')
    FROM pawl_run_template t, pawl_run_overloads(t.schema_name, t.name) p WHERE t.kind = 'function'
    ON CONFLICT DO NOTHING;

  -- A file may SET ROLE. The template starts with the connection's, also if it is called on in mid-migration.
  INSERT INTO pawl_run_template (place, kind, statement)
    VALUES (0, 'setting', format('SET role = %L', current_setting('role')));
  GRANT ALL ON pawl_run_marks, pawl_run_found, pawl_run_template TO PUBLIC;
  EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', pawl_run_routines());
END $$;

CREATE FUNCTION pawl_run_routines() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN (SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_catalog.pg_proc
    WHERE starts_with(proname, 'pawl_run_') AND pronamespace = pawl_run_namespace(''));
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

-- Writes the note, since the run's tables are gone by the time that the driver writes the rest of the row. The time
-- sets each run's apart, so that one whose COMMIT went unanswered can tell whether it took effect.
CREATE PROCEDURE pawl_run_note(version_table text, newer boolean, opening text) LANGUAGE plpgsql AS $$
DECLARE
  target text := format('%I.%I', current_schema(), version_table);
  note text := concat(opening, ' exact=', NOT pawl_run_marked('run', 'tolerant'),
    ' at=', round(extract(epoch FROM now()) * 1e6),
    ' replaced=', (SELECT id FROM pawl_run_marks WHERE kind = 'replaced in ' || version_table),
    ' definitions=', (SELECT string_agg(id, ',' ORDER BY id COLLATE "C") FROM pawl_run_marks
      WHERE kind = CASE WHEN newer THEN 'was defined' ELSE 'defined' END));
BEGIN
  CALL pawl_run_alter('', version_table, '{column note}', '{}', format('ALTER TABLE %s ADD IF NOT EXISTS checksum TEXT,
    ADD IF NOT EXISTS min_build BIGINT, ADD IF NOT EXISTS note TEXT, ADD IF NOT EXISTS applied_by TEXT,
    ADD IF NOT EXISTS applied_host TEXT, ADD IF NOT EXISTS applied_build TEXT, ADD IF NOT EXISTS finished_at TIMESTAMPTZ,
    ADD IF NOT EXISTS duration_us BIGINT, ADD IF NOT EXISTS applied_version BIGINT', target));
  EXECUTE format('INSERT INTO %s (id, schema_version, note) VALUES (1, 0, $1)
    ON CONFLICT (id) DO UPDATE SET note = $1', target) USING note;
END $$;
