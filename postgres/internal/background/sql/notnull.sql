-- A valid check spares NOT NULL its scan. IS NOT NULL would ask too much of a composite value.
IF kind = 'set not null' THEN
  required := ARRAY[m->>'name'];
ELSIF m ? 'other' THEN
  required := ARRAY(SELECT attname FROM pg_index, pg_class c, pg_attribute
    WHERE c.oid = indexrelid AND indrelid = target AND relname = (parse_ident(m->>'other'))[1]::name
      AND attrelid = target AND attnum = ANY (indkey[0:indnkeyatts - 1]));
END IF;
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
  IF partitioned AND kind = 'add key' THEN
    -- From PostgreSQL 18 NOT NULL has a name, which the partitions must get from their parent.
    last := (SELECT string_agg(format('%s ALTER %I SET NOT NULL; ', altered, name), '') FROM unnest(required) name)
      || last;
  END IF;
  last := concat(last, E'\n; ', format('%s DROP CONSTRAINT %I', altered, helper));
END IF;
