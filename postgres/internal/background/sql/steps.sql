-- Works out the steps of a job of DDL, and puts them in the setting pawl.steps. Each has its "sql", and may have:
--   bare   if it runs outside a transaction,
--   index  the index that it builds,
--   table  the OID of the partition that it is for, and
--   undo   what takes it back.
-- Only the last step cannot be taken back. Wherever it can, that is the statement as it was written: the
-- server finds the indexes and constraints that the earlier steps have made, and so has nothing to scan.
DECLARE
  m jsonb := given->'marked';
  kind text := m->>'kind';
  named regclass := to_regclass(m->>'relation');
  target regclass := coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = named), named);
  partitioned bool := (SELECT relkind = 'p' FROM pg_class WHERE oid = target);
  identity text := (pg_identify_object('pg_class'::regclass, named, 0)).identity;
  altered text := concat('ALTER TABLE ', CASE WHEN (m->'only')::bool THEN 'ONLY ' END, identity);
  helper text := 'pawl_job_' || coalesce(nullif(given->>'id', '0'), current_setting('pawl.id', true));
  steps jsonb := '[]';
  last text := m->>'sql';
  required name[];
  chosen text[] := '{}';
  probed record;
  leaf record;
  new_name text;
BEGIN
  IF named IS NULL OR kind = 'as written' OR partitioned AND ((m->'only')::bool OR kind = 'drop index') THEN
    kind := 'as written';
  ELSIF kind = 'create index' AND (m->'optional')::bool AND EXISTS (SELECT FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid
      WHERE relname = (m->>'name')::name AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = target)
        AND (relkind <> 'i' OR indisvalid OR indrelid <> target)) THEN
    kind := 'nothing';
    last := NULL;
  END IF;

  IF kind = 'drop index' THEN
    steps := steps || jsonb_build_object('sql', 'DROP INDEX CONCURRENTLY IF EXISTS ' || identity, 'bare', true);
    last := NULL;
  ELSIF kind = 'reindex' THEN
    steps := steps || jsonb_build_object('sql', (m->>'before') || identity, 'bare', true);
    last := NULL;
  ELSIF kind = 'set not null' THEN
    required := ARRAY[m->>'name'];
  ELSIF kind = 'add key' AND m ? 'other' THEN
    required := ARRAY(SELECT attname FROM pg_index, pg_class c, pg_attribute
      WHERE c.oid = indexrelid AND indrelid = target AND relname = (parse_ident(m->>'other'))[1]::name
        AND attrelid = target AND attnum = ANY (indkey[0:indnkeyatts - 1]));

  ELSIF kind = 'add check' OR kind = 'add foreign key' AND NOT partitioned THEN
    BEGIN
      chosen := ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = target);
      EXECUTE last || ' NOT VALID';
      new_name := (SELECT conname FROM pg_constraint WHERE conrelid = target AND conname <> ALL (chosen) AND conparentid = 0);
      RAISE SQLSTATE 'PW999';
    EXCEPTION WHEN SQLSTATE 'PW999' THEN
      NULL;
    END;
    IF new_name IS NOT NULL THEN
      steps := steps || jsonb_build_object('sql', format('%s ADD CONSTRAINT %I %s NOT VALID', altered, new_name, m->>'after'),
        'undo', format('%s DROP CONSTRAINT IF EXISTS %I', altered, new_name));
      last := format('%s VALIDATE CONSTRAINT %I', altered, new_name);
    END IF;

  ELSIF kind = 'add foreign key' THEN
    FOR leaf IN SELECT relid, (pg_identify_object('pg_class'::regclass, relid, 0)).identity FROM pg_partition_tree(target) WHERE isleaf LOOP
      steps := steps || jsonb_build_object('table', leaf.relid::oid,
        'sql', format('ALTER TABLE %s ADD CONSTRAINT %I %s NOT VALID', leaf.identity, helper, m->>'after'),
        'undo', format('ALTER TABLE IF EXISTS %s DROP CONSTRAINT IF EXISTS %I', leaf.identity, helper)
      ) || jsonb_build_object('table', leaf.relid::oid, 'sql', format('ALTER TABLE %s VALIDATE CONSTRAINT %I', leaf.identity, helper));
    END LOOP;
    -- Each partition's constraint takes its parent's name. One that was not needed goes.
    last := last || format(E'\n; DO %L', format($do$ DECLARE step text; BEGIN FOR step IN
      SELECT format('ALTER TABLE %%s %%s', k.conrelid::regclass, coalesce('RENAME CONSTRAINT %1$I TO ' || quote_ident(parent.conname),
        'DROP CONSTRAINT %1$I')) FROM pg_constraint k LEFT JOIN pg_constraint parent ON parent.oid = k.conparentid
      WHERE k.conname = %1$L AND k.conrelid IN (SELECT relid FROM pg_partition_tree(%2$L)) LOOP EXECUTE step; END LOOP; END $do$,
      helper, identity));

  ELSIF kind IN ('create index', 'add key') THEN
    BEGIN
INCLUDE probe.sql;
      RAISE SQLSTATE 'PW999';
    EXCEPTION WHEN SQLSTATE 'PW999' THEN
      NULL;
    END;
    IF probed.indisprimary THEN
      required := probed.columns[1:probed.indnkeyatts];
    END IF;
    IF NOT partitioned THEN
      last := NULL;
    END IF;
    FOR leaf IN SELECT c.oid, relname, relnamespace, (pg_identify_object('pg_class'::regclass, c.oid, 0)).identity FROM pg_class c
        WHERE c.oid IN (SELECT target UNION SELECT relid FROM pg_partition_tree(target)) AND relkind IN ('r', 'm')
          -- The server will attach a partition's own index, if it has one that fits.
          AND NOT (partitioned AND EXISTS (SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid
            WHERE indrelid = c.oid AND indisvalid AND NOT i.relispartition AND indisunique = probed.indisunique
              AND right(pg_get_indexdef(indexrelid), length(probed.definition)) = probed.definition
              AND (kind = 'create index' OR EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid))))
        ORDER BY c.oid LOOP
      new_name := CASE WHEN NOT partitioned THEN (m->>'name')::name END;
      IF to_regclass(leaf.relnamespace::regnamespace || '.' || quote_ident(new_name)) IS NOT NULL
          AND NOT (kind = 'create index' AND (m->'optional')::bool) THEN
        RAISE 'relation "%" already exists', new_name USING ERRCODE = 'duplicate_table';
      END IF;
      -- A step must know its index by name, so this chooses the one that the server would.
      FOR attempt IN 0..9999 LOOP
        EXIT WHEN new_name IS NOT NULL;
        DECLARE
          first text := leaf.relname;
          second text := CASE WHEN NOT probed.indisprimary THEN array_to_string(probed.columns, '_') END;
          label text := concat(CASE WHEN probed.indisprimary THEN 'pkey' WHEN kind = 'add key' THEN 'key' ELSE 'idx' END, nullif(attempt, 0));
          room int := 62 - length(label) - (second IS NOT NULL)::int;
          share int := least(octet_length(first), greatest(room - coalesce(octet_length(second), 0), (room + 1) / 2));
        BEGIN
          WHILE octet_length(first) > share LOOP first := left(first, -1); END LOOP;
          WHILE octet_length(second) > room - share LOOP second := left(second, -1); END LOOP;
          SELECT name INTO new_name FROM concat_ws('_', first, second, label) name WHERE leaf.relnamespace || name <> ALL (chosen)
            AND NOT EXISTS (SELECT FROM pg_class WHERE relname = name::name AND relnamespace = leaf.relnamespace)
            AND NOT EXISTS (SELECT FROM pg_constraint WHERE conname = name::name AND connamespace = leaf.relnamespace AND kind = 'add key');
        END;
      END LOOP;
      chosen := chosen || (leaf.relnamespace || new_name);
      steps := steps || jsonb_build_object('bare', true, 'table', leaf.oid,
        'index', format('%s.%I', leaf.relnamespace::regnamespace, new_name),
        'undo', format('DROP INDEX IF EXISTS %s.%I', leaf.relnamespace::regnamespace, new_name),
        'sql', format('CREATE %sINDEX CONCURRENTLY %I ON %s%s%s%s', CASE WHEN probed.indisunique THEN 'UNIQUE ' END, new_name, leaf.identity,
          left(probed.definition, length(probed.definition) - length(probed.predicate)), probed.tablespace, probed.predicate));
      IF kind = 'add key' THEN
        last := concat(format('ALTER TABLE IF EXISTS %s ADD CONSTRAINT %I %s USING INDEX %2$I%4$s; ', leaf.identity, new_name,
          CASE WHEN probed.indisprimary THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, probed.timing), last);
      END IF;
    END LOOP;
  END IF;

  -- A valid check spares NOT NULL its scan. IS NOT NULL would ask too much of a composite value.
  required := ARRAY(SELECT name FROM unnest(required) name
    WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attname = name AND attnotnull)
      OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = target));
  IF cardinality(required) > 0 THEN
    steps := steps || jsonb_build_object(
      'sql', format('%s ADD CONSTRAINT %I CHECK (%s) %s NOT VALID', altered, helper,
        (SELECT string_agg(format('%I IS DISTINCT FROM NULL', name), ' AND ') FROM unnest(required) name),
        CASE WHEN (m->'only')::bool THEN 'NO INHERIT' END),
      'undo', format('%s DROP CONSTRAINT IF EXISTS %I', altered, helper)
    ) || jsonb_build_object('sql', format('%s VALIDATE CONSTRAINT %I', altered, helper), 'required', required);
    last := concat(last, E'\n; ', format('%s DROP CONSTRAINT %I', altered, helper));
  END IF;
  IF last IS NOT NULL THEN
    steps := steps || jsonb_build_object('sql', last);
  END IF;
  PERFORM set_config('pawl.steps', steps::text, true);
END;
