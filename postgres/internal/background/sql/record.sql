-- Checks a marked statement, and records it as a job unless it is to run in place. The setting
-- pawl.job then says which, and has the job's tables and the key of the first.
<<job>>
DECLARE
  m jsonb := given->'marked';
  kind text := m->>'kind';
  named regclass := to_regclass(m->>'relation');
  target regclass := coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = named), named);
  other regclass := CASE WHEN kind <> 'add key' THEN to_regclass(m->>'other') END;
  written regclass := CASE m->>'verb' WHEN 'insert' THEN other ELSE target END;
  tables regclass[] := array_remove(ARRAY[target, other], NULL);
  shape "char" := (SELECT relkind FROM pg_class WHERE oid = target AND relispopulated);
  role_now text := current_setting('role');
  caller text := coalesce(given->>'caller', nullif(current_setting('pawl.role', true), ''), role_now);
  key jsonb := '[]';
  settings jsonb;
  earlier regclass[];
  defers bool := given->'always';
  opaque bool := kind = 'function';
  refusal text;
  probed record;
  item text;
BEGIN
  BEGIN
    PERFORM set_config('jit', 'off', true); -- Compiling these queries takes far longer than running them.
    IF target IS NOT NULL OR kind = 'function' OR defers THEN
      INCLUDE rows.sql
    END IF;
    refusal := CASE
      WHEN EXISTS (SELECT FROM pg_class WHERE oid = ANY (tables) AND relpersistence = 't')
        THEN 'it uses a temporary table or sequence, which would be gone by then: use an ordinary one'
      WHEN kind = 'reindex' AND EXISTS (SELECT FROM pg_index WHERE indisexclusion AND named IN (indexrelid, indrelid))
        THEN 'the server cannot rebuild the index of an exclusion constraint concurrently'
      WHEN (SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = written)
          <> given->>'confined'
        THEN format('a name with no schema leads to %s, and this run is in the schema %s: write the one that is meant',
          (pg_identify_object('pg_class'::regclass, written, 0)).identity, given->>'confined')
      ELSE refusal END;
    IF refusal IS NOT NULL THEN
      RAISE 'this % cannot run in the background: %', CASE kind WHEN 'function' THEN kind ELSE 'statement' END, refusal
        USING ERRCODE = 'PW002';
    END IF;

    IF to_regclass(PAWL_WORK_NAME) IS NOT NULL THEN
      PERFORM set_config('role', caller, true);
      SELECT w.tables INTO earlier FROM PAWL_WORK w
        WHERE migration = (given->'version')::int8 AND scope = given->>'scope' OR w.tables && job.tables
          OR (w.opaque OR job.opaque) AND NOT (given->'template')::bool
        ORDER BY id DESC LIMIT 1;
      PERFORM set_config('role', role_now, true);
    END IF;
    -- The server refuses to rebuild a partitioned index in a transaction, however small it is.
    IF earlier IS NOT NULL OR defers OR kind = 'reindex' AND shape = 'p' THEN
      defers := true;
      -- An index may be missing only until an earlier job has built it.
      IF kind = 'create index' OR kind NOT IN ('drop index', 'reindex') AND NOT (m->'optional')::bool THEN
        target := (m->>'relation')::regclass;
      END IF;
    ELSIF kind = 'create index' AND (m->'optional')::bool AND EXISTS (SELECT FROM pg_index, pg_class c
        WHERE c.oid = indexrelid AND indrelid = target AND indisvalid AND relname = (m->>'name')::name) THEN
      defers := false;
    ELSIF shape IN ('r', 'p', 'm') THEN
      -- A table with that many pages is slow to go through, however few rows it has.
      defers := (SELECT sum(pg_relation_size(relid)) > 8192 * (given->'small')::int
        FROM (SELECT target UNION SELECT relid FROM pg_partition_tree(target)) t (relid));
      IF NOT defers THEN
        EXECUTE format('SELECT count(*) > %3$s FROM (SELECT 1 FROM %1$s %2$s LIMIT %3$s + 1) found',
          CASE WHEN (m->'only')::bool THEN 'ONLY' END, target, given->'small') INTO defers;
      END IF;
    END IF;
    -- An earlier job may be about to build the index that a foreign key needs.
    IF defers AND target IS NOT NULL AND (kind <> 'add foreign key' OR earlier IS NULL)
      -- Only an index needs the right that the probe does.
      AND (kind IN ('create index', 'add key')
        OR (SELECT has_schema_privilege(relnamespace, 'CREATE') FROM pg_class WHERE oid = target))
    THEN
      INCLUDE probe.sql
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
        OR source = 'session' AND name !~ '^jit$|_timeout$|^(tcp|client|transaction|default_transaction|synchronous)_'
      UNION SELECT name FROM jsonb_array_elements_text(given->'custom') name
        WHERE current_setting(name, true) <> '') kept;
    settings := settings || jsonb_strip_nulls(jsonb_build_object(
      'search_path', (SELECT coalesce(string_agg(quote_ident(s), ', '), '') FROM unnest(current_schemas(false)) s),
      'role', CASE WHEN role_now <> 'none'
        OR session_user <> (SELECT usename FROM pg_stat_get_activity(pg_backend_pid()) JOIN pg_user USING (usesysid))
        THEN current_user END));

    PERFORM set_config('role', caller, true);
    IF to_regclass(PAWL_WORK_NAME) IS NULL THEN
      -- In a schema that Citus distributes, this table must stay on the coordinator, whose sessions it names.
      item := current_setting('citus.enable_ddl_propagation', true);
      PERFORM set_config('citus.enable_ddl_propagation', 'off', true) WHERE item <> '';
      CREATE TABLE PAWL_WORK (
        id BIGINT PRIMARY KEY, format INTEGER NOT NULL, migration BIGINT NOT NULL, scope TEXT NOT NULL,
        file TEXT NOT NULL, line INTEGER NOT NULL, col INTEGER NOT NULL, mark INTEGER NOT NULL, statement TEXT NOT NULL,
        tables REGCLASS[] NOT NULL, key JSONB NOT NULL, settings JSONB NOT NULL, steps JSONB,
        cursor TEXT NOT NULL DEFAULT '', rows_done BIGINT NOT NULL DEFAULT 0, rows_total BIGINT NOT NULL DEFAULT 0,
        elapsed_ms BIGINT NOT NULL DEFAULT 0, paused BOOLEAN NOT NULL DEFAULT false, failure TEXT,
        worker TEXT, pid INTEGER, seen_at TIMESTAMPTZ, lease_until TIMESTAMPTZ,
        variables TEXT, opaque BOOLEAN NOT NULL DEFAULT false);
      CREATE TABLE IF NOT EXISTS PAWL_LIST (job BIGINT, part BIGINT, keys TEXT[] NOT NULL, PRIMARY KEY (job, part));
      ALTER TABLE PAWL_LIST ALTER keys SET STORAGE EXTERNAL; -- Random keys do not compress.
      PERFORM set_config('citus.enable_ddl_propagation', item, true) WHERE item <> '';
      INCLUDE keep_order.sql
      -- Whoever may read or write the versions may do the same with the work. Keys can be secret, so the list
      -- is only for those who may do the work.
      FOR item IN SELECT format('GRANT %1$s ON %2$s TO %4$s' || CASE privilege_type
            WHEN 'UPDATE' THEN '; GRANT SELECT, INSERT, UPDATE, DELETE ON %3$s TO %4$s' ELSE '' END,
          privilege_type, PAWL_WORK_NAME, PAWL_LIST_NAME,
          coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = to_regclass(given->>'versions')
      LOOP
        EXECUTE item;
      END LOOP;
    END IF;
    -- An id is never used again, and leaves room after it for the statements that a mended file may add.
    INSERT INTO PAWL_WORK (id, format, migration, scope, file, line, col, mark, statement, tables, key, settings,
        variables, opaque, rows_total, paused)
      SELECT greatest(max(id) + 1000, (extract(epoch FROM clock_timestamp()) * 1e6)::int8), 1,
        (given->'version')::int8, given->>'scope', given->>'file', (given->'line')::int, (given->'column')::int,
        (given->'mark')::int, m->>'sql', job.tables, job.key, job.settings, given->>'variables', job.opaque,
        (SELECT greatest(max(reltuples), 0) FROM pg_class WHERE oid = target AND kind IN ('rows', 'function')),
        coalesce(bool_or(paused), false)
      FROM PAWL_WORK;
    PERFORM set_config('role', role_now, true), set_config('pawl.keeps_order', 'on', true);
  ELSIF given ? 'otherwise' THEN
    EXECUTE given->>'otherwise';
  END IF;
  PERFORM set_config('pawl.job', jsonb_build_object('deferred', defers, 'oids', tables::oid[], 'key', key,
    'opaque', opaque, 'tables', ARRAY(
      SELECT (pg_identify_object('pg_class'::regclass, t, 0)).identity FROM unnest(tables) t))::text, true);
END;
