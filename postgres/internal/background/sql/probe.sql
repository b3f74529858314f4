-- Tries the statement on an empty copy of the table. That finds its mistakes, and leaves the server's own
-- description of its index in "probed". The caller undoes it.
DECLARE
  copy text := format('%s.pawl_probe_%s',
    (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = target), pg_backend_pid());
  -- An expression may use the whole row, by the table's name. In the copy, a column stands for that.
  whole_row text := (SELECT format(', %I %s', relname, reltype::regtype) FROM pg_class
    WHERE oid = target AND (m->'whole_row')::bool
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attname = relname));
BEGIN
  EXECUTE format('CREATE %s TABLE %s (LIKE %s%s) %s',
    (SELECT 'UNLOGGED' FROM pg_class WHERE oid = target AND relpersistence = 'u' AND relkind = 'r'),
    copy, target, whole_row, 'PARTITION BY ' || pg_get_partkeydef(target));
  EXECUTE concat(m->>'before', copy, CASE WHEN kind LIKE 'add %' THEN ' ADD' END, m->>'after');
  -- With no path, every name in the definition has its schema.
  PERFORM set_config('search_path', 'pg_catalog', true);
  SELECT indisunique, indisprimary, indnkeyatts,
      substring(pg_get_indexdef(indexrelid) FROM 'pawl_probe_\d+( USING .*)') AS definition,
      coalesce(' WHERE ' || pg_get_expr(indpred, indrelid), '') AS predicate,
      (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_class c JOIN pg_tablespace t ON t.oid = reltablespace
        WHERE c.oid = indexrelid) AS tablespace,
      ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indexrelid ORDER BY attnum) AS columns,
      (SELECT CASE WHEN condeferred THEN ' DEFERRABLE INITIALLY DEFERRED' WHEN condeferrable THEN ' DEFERRABLE' END
        FROM pg_constraint WHERE conindid = indexrelid) AS timing
    INTO probed FROM pg_index WHERE indrelid = copy::regclass;
END;
