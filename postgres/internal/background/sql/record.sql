-- Checks a marked statement, and records it as a job unless it is to run in place. The setting
-- pawl.job then says which: it has the OIDs and names of the job's tables, and the key of the first.
<<job>>
DECLARE
  m jsonb := given->'marked';
  kind text := m->>'kind';
  named regclass := to_regclass(m->>'relation');
  target regclass := coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = named), named);
  tables regclass[] := array_remove(ARRAY[target, CASE WHEN kind <> 'add key' THEN to_regclass(m->>'other') END], NULL);
  rows_of text := CASE WHEN (m->'only')::bool THEN 'ONLY ' ELSE '' END || target;
  role_now text := current_setting('role');
  caller text := coalesce(given->>'caller', nullif(current_setting('pawl.role', true), ''), role_now);
  key jsonb := '[]';
  settings jsonb;
  earlier regclass[];
  defers bool := given->'always';
  refusal text;
  probed record;
  item text;
BEGIN
  BEGIN
    IF kind IN ('rows', 'function') AND (target IS NOT NULL OR kind = 'function' OR defers) THEN
      target := (m->>'relation')::regclass;
INCLUDE rows.sql;
    ELSIF kind = 'reindex' AND EXISTS (SELECT FROM pg_index WHERE indisexclusion AND named IN (indexrelid, indrelid)) THEN
      refusal := 'the server cannot rebuild the index of an exclusion constraint concurrently';
    END IF;
    IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (tables) AND relpersistence = 't') THEN
      refusal := 'it uses a temporary table, which would be gone by then: use an ordinary table';
    END IF;
    IF refusal IS NOT NULL THEN
      RAISE 'this % cannot run in the background: %', CASE kind WHEN 'function' THEN kind ELSE 'statement' END, refusal
        USING ERRCODE = 'PW002';
    END IF;

    IF to_regclass(PAWL_WORK_NAME) IS NOT NULL THEN
      PERFORM set_config('role', caller, true);
      SELECT w.tables INTO earlier FROM PAWL_WORK w
        WHERE (migration = (given->'version')::int8 AND scope = given->>'scope' OR w.tables && job.tables)
        ORDER BY id DESC LIMIT 1;
      PERFORM set_config('role', role_now, true);
    END IF;
    -- The server refuses to rebuild a partitioned index in a transaction, however small it is.
    IF earlier IS NOT NULL OR defers OR kind = 'reindex' AND (SELECT relkind = 'p' FROM pg_class WHERE oid = target) THEN
      -- An index may be missing only until an earlier job has built it.
      IF target IS NULL AND kind NOT IN ('drop index', 'reindex') AND (kind = 'create index' OR NOT (m->'optional')::bool) THEN
        target := (m->>'relation')::regclass;
      END IF;
      defers := true;
    ELSIF kind = 'create index' AND (m->'optional')::bool AND EXISTS (SELECT FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        WHERE indrelid = target AND indisvalid AND relname = (m->>'name')::name) THEN
      defers := false;
    ELSIF (SELECT relkind IN ('r', 'p') OR relkind = 'm' AND relispopulated FROM pg_class WHERE oid = target) THEN
      defers := (SELECT sum(pg_relation_size(relid)) FROM (SELECT target UNION SELECT relid FROM pg_partition_tree(target)) t (relid))
        > 8192 * (given->'small')::int;
      IF NOT defers THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s OFFSET %s)', rows_of, given->'small') INTO defers;
      END IF;
    END IF;
    IF defers AND target IS NOT NULL THEN
INCLUDE probe.sql;
    END IF;
    -- This gives back the locks that the checks took.
    RAISE SQLSTATE 'PW999';
  EXCEPTION WHEN SQLSTATE 'PW999' THEN
    NULL;
  WHEN undefined_column OR undefined_function OR undefined_object THEN
    -- A template may be about to make what its index needs.
    IF NOT (given->'template')::bool THEN
      RAISE;
    END IF;
    defers := false;
  END;

  defers := defers AND NOT (given->'in_place')::bool;
  IF target IS NULL THEN
    tables := coalesce(earlier, '{}');
  END IF;
  IF defers THEN
    -- The job runs under the settings that the statement would have had.
    SELECT jsonb_object_agg(name, current_setting(name)) INTO settings FROM (
      SELECT name FROM pg_settings WHERE name IN ('TimeZone', 'DateStyle', 'IntervalStyle', 'extra_float_digits')
        OR source = 'session' AND name !~ '_timeout$|^(tcp|client|transaction|default_transaction)_|^synchronous_commit$'
      UNION SELECT name FROM jsonb_array_elements_text(given->'custom') name WHERE current_setting(name, true) <> '') kept;
    settings := settings || jsonb_strip_nulls(jsonb_build_object(
      'search_path', (SELECT coalesce(string_agg(quote_ident(s), ', '), '') FROM unnest(current_schemas(false)) s),
      'role', CASE WHEN role_now <> 'none'
        OR session_user <> (SELECT usename FROM pg_stat_activity WHERE pid = pg_backend_pid()) THEN current_user END));

    PERFORM set_config('role', caller, true);
    IF to_regclass(PAWL_WORK_NAME) IS NULL THEN
      CREATE TABLE PAWL_WORK (
        id BIGINT PRIMARY KEY, format INTEGER NOT NULL, migration BIGINT NOT NULL, scope TEXT NOT NULL,
        file TEXT NOT NULL, line INTEGER NOT NULL, col INTEGER NOT NULL, mark INTEGER NOT NULL, statement TEXT NOT NULL,
        tables REGCLASS[] NOT NULL, key JSONB NOT NULL, settings JSONB NOT NULL, steps JSONB,
        cursor TEXT NOT NULL DEFAULT '', rows_done BIGINT NOT NULL DEFAULT 0, rows_total BIGINT NOT NULL DEFAULT 0,
        elapsed_ms BIGINT NOT NULL DEFAULT 0, paused BOOLEAN NOT NULL DEFAULT false, failure TEXT,
        worker TEXT, pid INTEGER, seen_at TIMESTAMPTZ, lease_until TIMESTAMPTZ);
      -- Whoever may read or write the versions may do the same with the work.
      FOR item IN SELECT format('GRANT %s ON %s TO %s', privilege_type, PAWL_WORK_NAME,
          coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = to_regclass(given->>'versions')
      LOOP
        EXECUTE item;
      END LOOP;
    END IF;
    -- An id is never used again, and leaves room after it for the statements that a mended file may add.
    INSERT INTO PAWL_WORK (id, format, migration, scope, file, line, col, mark, statement, tables, key, settings, rows_total, paused)
      SELECT greatest(max(id) + 1000, (extract(epoch FROM clock_timestamp()) * 1e6)::int8), 1, (given->'version')::int8,
        given->>'scope', given->>'file', (given->'line')::int, (given->'column')::int, (given->'mark')::int, m->>'sql',
        job.tables, job.key, job.settings,
        (SELECT greatest(max(reltuples), 0) FROM pg_class WHERE oid = target AND kind IN ('rows', 'function')),
        coalesce(bool_or(paused), false)
      FROM PAWL_WORK;
    PERFORM set_config('role', role_now, true);
  ELSIF given ? 'otherwise' THEN
    EXECUTE given->>'otherwise';
  END IF;
  PERFORM set_config('pawl.job', jsonb_build_object('deferred', defers, 'oids', tables::oid[], 'key', key,
    'tables', ARRAY(SELECT (pg_identify_object('pg_class'::regclass, t, 0)).identity FROM unnest(tables) t))::text, true);
END;
