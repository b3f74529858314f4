-- An index, or that of a key, is built concurrently on the table or on each of its partitions.
<<building>>
DECLARE
  may_exist bool := kind = 'create index' AND (m->'optional')::bool;
  chosen text[] := '{}';
  probed record;
  leaf record;
  new_name text;
BEGIN
  IF may_exist AND EXISTS (SELECT FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid
      WHERE relname = (m->>'name')::name AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = target)
        AND (relkind <> 'i' OR indisvalid OR indrelid <> target)) THEN
    last := NULL;
    EXIT building;
  END IF;
  BEGIN
    INCLUDE probe.sql
    RAISE SQLSTATE 'PW999';
  EXCEPTION WHEN SQLSTATE 'PW999' THEN
    NULL;
  END;
  required := CASE WHEN probed.indisprimary THEN probed.columns[1:probed.indnkeyatts] END;
  last := CASE WHEN partitioned THEN last END;

  FOR leaf IN SELECT c.oid, relname, relnamespace, (pg_identify_object('pg_class'::regclass, c.oid, 0)).identity
    FROM pg_class c
    WHERE c.oid IN (SELECT target UNION SELECT relid FROM pg_partition_tree(target)) AND relkind IN ('r', 'm')
      -- The server will attach a partition's own index, if it has one that fits.
      AND NOT (partitioned AND EXISTS (SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        WHERE indrelid = c.oid AND indisvalid AND NOT i.relispartition AND indisunique = probed.indisunique
          AND right(pg_get_indexdef(indexrelid), length(probed.definition)) = probed.definition
          AND (kind = 'create index' OR (indexrelid, indrelid) IN (SELECT conindid, conrelid FROM pg_constraint))))
    ORDER BY c.oid
  LOOP
    new_name := CASE WHEN NOT partitioned THEN (m->>'name')::name END;
    IF to_regclass(leaf.relnamespace::regnamespace || '.' || quote_ident(new_name)) IS NOT NULL AND NOT may_exist THEN
      RAISE 'relation "%" already exists', new_name USING ERRCODE = 'duplicate_table';
    END IF;
    -- A step must know its index by name, so this chooses the one that the server would.
    FOR attempt IN 0..9999 LOOP
      EXIT WHEN new_name IS NOT NULL;
      DECLARE
        first text := leaf.relname;
        second text := CASE WHEN NOT probed.indisprimary THEN array_to_string(probed.columns, '_') END;
        label text := concat(
          CASE WHEN probed.indisprimary THEN 'pkey' WHEN kind = 'add key' THEN 'key' ELSE 'idx' END,
          nullif(attempt, 0));
        room int := 62 - length(label) - (second IS NOT NULL)::int;
        share int := least(octet_length(first), greatest(room - coalesce(octet_length(second), 0), (room + 1) / 2));
      BEGIN
        WHILE octet_length(first) > share LOOP first := left(first, -1); END LOOP;
        WHILE octet_length(second) > room - share LOOP second := left(second, -1); END LOOP;
        SELECT name INTO new_name FROM concat_ws('_', first, second, label) name
          WHERE leaf.relnamespace || name <> ALL (chosen)
            AND NOT EXISTS (SELECT FROM pg_class WHERE relname = name::name AND relnamespace = leaf.relnamespace)
            AND NOT EXISTS (SELECT FROM pg_constraint
              WHERE conname = name::name AND connamespace = leaf.relnamespace AND kind = 'add key');
      END;
    END LOOP;
    chosen := chosen || (leaf.relnamespace || new_name);
    steps := steps || jsonb_build_object('bare', true, 'partition', CASE WHEN partitioned THEN leaf.identity END,
      'index', format('%s.%I', leaf.relnamespace::regnamespace, new_name),
      'undo', format('DROP INDEX IF EXISTS %s.%I', leaf.relnamespace::regnamespace, new_name),
      'sql', format('CREATE %sINDEX CONCURRENTLY %I ON %s%s%s%s', CASE WHEN probed.indisunique THEN 'UNIQUE ' END,
        new_name, leaf.identity, left(probed.definition, length(probed.definition) - length(probed.predicate)),
        probed.tablespace, probed.predicate));
    IF kind = 'add key' THEN
      last := concat(format('ALTER TABLE IF EXISTS %s ADD CONSTRAINT %I %s USING INDEX %2$I%4$s; ', leaf.identity,
        new_name, CASE WHEN probed.indisprimary THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, probed.timing), last);
    END IF;
  END LOOP;
END;
