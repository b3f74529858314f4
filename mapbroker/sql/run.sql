-- What the run has done so far: sets of digests and OIDs, by kind.
CREATE UNLOGGED TABLE pawl_run_marks (kind text, id text, PRIMARY KEY (kind, id));

-- The template's statements, by their place in it. makes has the names that one brings into being, and serves the
-- tables that it fills or adds to. Only an upgrade has the statements themselves, and none for a newer variant.
CREATE UNLOGGED TABLE pawl_run_template (
  place integer PRIMARY KEY, kind text, schema_name text, name name, trigger_table name,
  newer boolean, dropped boolean, makes text[], serves text[], statement text);

-- The template's functions as the run found them, for their successors to inherit from. The arguments' types are
-- names, since a migration may replace a type.
CREATE UNLOGGED TABLE pawl_run_found (
  catalog name, namespace oid, name name, id oid, arguments text[], owner oid, acl aclitem[], comment text,
  PRIMARY KEY (namespace, name, id));

-- The views and triggers that have been set aside. For a trigger, was has the commands that put it back, and
-- writes the number of rows that had been written to its table.
CREATE UNLOGGED TABLE pawl_run_aside (
  place integer PRIMARY KEY, predecessor pawl_run_found, populated boolean, was text, writes numeric);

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

-- An extension's function is never the template's, whatever its name.
CREATE FUNCTION pawl_run_overloads(schema_name text, function_name text) RETURNS SETOF pg_catalog.pg_proc
  LANGUAGE plpgsql ROWS 1 AS $$
DECLARE
  namespace oid := pawl_run_namespace(schema_name);
BEGIN
  RETURN QUERY SELECT * FROM pg_catalog.pg_proc p
    WHERE proname = function_name::name AND pronamespace = namespace AND prokind IN ('f', 'p')
      AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend
        WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
    ORDER BY oid;
END $$;

CREATE FUNCTION pawl_run_marked(wanted_kind text, wanted_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pawl_run_marks WHERE kind = wanted_kind AND id = wanted_id);
END $$;

CREATE PROCEDURE pawl_run_mark(new_kind text, new_id text) LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO pawl_run_marks VALUES (new_kind, new_id) ON CONFLICT DO NOTHING;
END $$;

-- Describes a function, a relation or a trigger.
CREATE FUNCTION pawl_run_object(catalog name, id oid) RETURNS pawl_run_found LANGUAGE sql AS $$
  SELECT catalog, pronamespace, proname, id, proargtypes::regtype[]::text[], coalesce(proowner, relowner),
    coalesce(proacl, relacl, acldefault('f', proowner), acldefault('r', relowner)), obj_description(id, catalog)
  FROM (SELECT) one LEFT JOIN pg_catalog.pg_proc p ON catalog = 'pg_proc' AND p.oid = id
    LEFT JOIN pg_catalog.pg_class c ON catalog = 'pg_class' AND c.oid = id
$$;

-- A trigger's table, which may still have a name that a pending migration takes from it.
CREATE FUNCTION pawl_run_table_of(entry pawl_run_template) RETURNS oid LANGUAGE sql AS $$
  WITH RECURSIVE names (name) AS (
    SELECT entry.trigger_table::text COLLATE "default"
    UNION SELECT id FROM names JOIN pawl_run_marks ON kind = 'renamed to ' || name
      WHERE pawl_run_relation(entry.schema_name, name) IS NULL)
  SELECT max(pawl_run_relation(entry.schema_name, name)) FROM names
$$;

-- The objects in the database that one of the template's statements would make.
CREATE FUNCTION pawl_run_installed(entry pawl_run_template) RETURNS TABLE (catalog name, id oid) LANGUAGE sql AS $$
  SELECT 'pg_proc', oid FROM pawl_run_overloads(entry.schema_name, entry.name) WHERE entry.kind = 'function'
  UNION ALL SELECT 'pg_trigger', oid FROM pg_catalog.pg_trigger WHERE entry.kind = 'trigger'
    AND tgrelid = (SELECT pawl_run_table_of(entry)) AND tgname = entry.name
  UNION ALL SELECT 'pg_class', oid FROM pg_catalog.pg_class WHERE entry.kind IN ('view', 'materialized view', 'index')
    AND oid = pawl_run_relation(entry.schema_name, entry.name)
$$;

-- The run is tolerant of what a later build has widened if this build is known to be the older one: the database's
-- version is higher, or it has seen this template replaced. The last 64 that were replaced are remembered.
-- A script that is older than the row's min_build would write a lower one.
CREATE PROCEDURE pawl_run_read_note(version_table text, build bigint, min_build bigint, fingerprint text, exact boolean)
  LANGUAGE plpgsql AS $$
DECLARE
  recorded jsonb; -- A table from before pawl has only two columns.
  newer boolean;
  replaced text[];
BEGIN
  IF pawl_run_relation('', version_table) IS NOT NULL THEN
    EXECUTE format('SELECT to_jsonb(v.*) FROM %I v WHERE id = 1', version_table) INTO recorded;
  END IF;
  IF (recorded ->> 'min_build')::bigint > min_build THEN
    RAISE EXCEPTION 'the database admits builds from version %, which this script does not know',
      recorded ->> 'min_build' USING ERRCODE = 'object_not_in_prerequisite_state',
      HINT = 'Plan again, with a connection and the latest build.';
  END IF;
  INSERT INTO pawl_run_marks SELECT 'was defined',
    string_to_table(substring(recorded ->> 'note' FROM 'definitions=(\S*)'), ',') ON CONFLICT DO NOTHING;
  newer := (recorded ->> 'schema_version')::bigint > build;
  replaced := string_to_array(substring(recorded ->> 'note' FROM 'replaced=(\S*)'), ',');
  IF NOT exact AND (newer OR fingerprint = ANY (replaced)) THEN
    CALL pawl_run_mark('run', 'tolerant');
  END IF;
  IF NOT newer AND recorded ->> 'checksum' <> fingerprint THEN
    replaced := (recorded ->> 'checksum') || array_remove(replaced, recorded ->> 'checksum');
  END IF;
  CALL pawl_run_mark('replaced in ' || version_table, coalesce(array_to_string(replaced[:64], ','), ''));
END $$;

CREATE FUNCTION pawl_run_routines() RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_catalog.pg_proc
  WHERE starts_with(proname, 'pawl_run_') AND pronamespace = pawl_run_namespace('')
$$;

-- The grants are for a file that sets a role.
CREATE PROCEDURE pawl_run_begin() LANGUAGE plpgsql AS $$
BEGIN
  CALL pawl_run_drop_retired();
  INSERT INTO pawl_run_found SELECT o.* FROM pawl_run_template t, pawl_run_overloads(t.schema_name, t.name) p,
    pawl_run_object('pg_proc', p.oid) o WHERE t.kind = 'function' ON CONFLICT DO NOTHING;
  IF cardinality(current_schemas(false)) > 1 THEN
    INSERT INTO pawl_run_marks SELECT 'run', 'has namesakes' FROM pawl_run_namesakes() LIMIT 1;
  END IF;
  GRANT ALL ON pawl_run_marks, pawl_run_template, pawl_run_found, pawl_run_aside TO PUBLIC;
  EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', pawl_run_routines());
END $$;

-- Writes the note, since the run's tables are gone by the time that the driver writes the rest of the row. The time
-- sets each run's apart, so that one whose COMMIT went unanswered can tell whether it took effect.
CREATE PROCEDURE pawl_run_note(version_table text, newer boolean) LANGUAGE plpgsql AS $$
DECLARE
  note text := concat((SELECT id FROM pawl_run_marks WHERE kind = 'note'),
    ' exact=', NOT pawl_run_marked('run', 'tolerant'), ' at=', round(extract(epoch FROM now()) * 1e6),
    ' replaced=', (SELECT id FROM pawl_run_marks WHERE kind = 'replaced in ' || version_table),
    ' definitions=', (SELECT string_agg(id, ',' ORDER BY id COLLATE "C") FROM pawl_run_marks
      WHERE kind = CASE WHEN newer THEN 'was defined' ELSE 'defined' END));
BEGIN
  CALL pawl_run_alter('', version_table, '{column note}', '{}', format('ALTER TABLE %I ADD IF NOT EXISTS checksum TEXT,
    ADD IF NOT EXISTS min_build BIGINT, ADD IF NOT EXISTS note TEXT, ADD IF NOT EXISTS applied_by TEXT,
    ADD IF NOT EXISTS applied_host TEXT, ADD IF NOT EXISTS applied_build TEXT, ADD IF NOT EXISTS finished_at TIMESTAMPTZ,
    ADD IF NOT EXISTS duration_us BIGINT, ADD IF NOT EXISTS applied_version BIGINT', version_table));
  EXECUTE format('INSERT INTO %I (id, schema_version, note) VALUES (1, 0, $1)
    ON CONFLICT (id) DO UPDATE SET note = $1', version_table) USING note;
END $$;
