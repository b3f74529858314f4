-- Finds the key that the batches go by and every table that the statement uses, or the reason for a refusal.
DECLARE
  assigned name[] := ARRAY(SELECT jsonb_array_elements_text(m->'assigned'));
  inserts bool := m->>'verb' IS NOT DISTINCT FROM 'insert';
  changes_key bool;
  plan jsonb;
  scans regclass[];
  aggregates int8;
  reader regproc;
BEGIN
  target := (m->>'relation')::regclass;
  SELECT jsonb_agg(jsonb_build_object('name', attname, 'type', format_type(atttypid, atttypmod)) ORDER BY n),
      bool_or(attname = ANY (assigned) OR attgenerated <> '' AND m->>'verb' = 'update')
    INTO key, changes_key
    FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, n)
      LEFT JOIN pg_attribute ON (attrelid, attnum) = (target, number)
    WHERE indrelid = target AND indisunique AND indisvalid AND indpred IS NULL AND n <= indnkeyatts
    GROUP BY indexrelid, indisprimary, indnkeyatts HAVING bool_and(coalesce(attnotnull, false))
    ORDER BY indisprimary DESC, 2, indnkeyatts, indexrelid LIMIT 1;

  IF kind = 'rows' THEN
    EXECUTE 'EXPLAIN (VERBOSE, FORMAT JSON) ' || (m->>'sql') INTO plan;
    -- Citus shows the plan for one shard, whose name is the table's with a number added.
    scans := ARRAY(SELECT coalesce(
        CASE WHEN plan @? 'strict $.** ? (exists (@."Remote Plan"))' THEN
          to_regclass(format('%I.%I', node->>'Schema', regexp_replace(node->>'Relation Name', '_\d+$', ''))) END,
        to_regclass(format('%I.%I', node->>'Schema', node->>'Relation Name'))) FROM
      jsonb_path_query(plan, 'strict $.** ? (exists (@."Relation Name") && @."Node Type" like_regex "Scan")') node);
    tables := tables || ARRAY(
      WITH RECURSIVE reached (id) AS (SELECT written::oid UNION SELECT conrelid FROM pg_constraint, reached
        WHERE confrelid = id AND NOT inserts
          AND CASE m->>'verb' WHEN 'delete' THEN confdeltype ELSE confupdtype END IN ('c', 'n', 'd'))
      SELECT id::regclass FROM reached
      UNION SELECT coalesce(pg_partition_root(scan), scan) FROM unnest(scans) scan WHERE scan IS NOT NULL
      -- A plan does not show the views that it has gone through, but they are locked.
      UNION SELECT relation FROM pg_locks JOIN pg_class c ON c.oid = relation
        WHERE pid = pg_backend_pid() AND mode = 'AccessShareLock' AND relkind = 'v' AND relation >= '16384'
      EXCEPT SELECT unnest(tables));
    -- Nor does it show what a function reads, so this goes by the words of the function's body.
    SELECT p.oid INTO reader FROM pg_proc p, pg_class c, lower(coalesce(pg_get_function_sqlbody(p.oid), prosrc)) body
      WHERE p.oid >= '16384' AND m->'calls' ? proname AND c.oid = written AND body ~ '\m(from|join|update|table)\M'
        AND lower(relname) = ANY (regexp_split_to_array(body, '\W+'))
        AND (pg_function_is_visible(p.oid) OR strpos(m->>'sql', pronamespace::regnamespace::text) > 0);
  END IF;
  IF inserts THEN
    EXECUTE m->>'empty';
    GET DIAGNOSTICS aggregates = ROW_COUNT;
  END IF;

  refusal := CASE
    WHEN key IS NULL THEN format('%s has no key to go by: give it a primary key, '
      'or a unique index on columns that are NOT NULL, in an earlier migration', target)
    WHEN changes_key THEN format('it changes the key of %s, by which the batches go', target)
    WHEN aggregates > 0 THEN 'its aggregate would see only the rows of one batch'
    -- An UPDATE or a DELETE scans its table, and each partition or child, once.
    WHEN inserts AND written = target OR EXISTS (
        WITH RECURSIVE family (member) AS (
          SELECT written::oid UNION SELECT inhrelid FROM pg_inherits, family WHERE inhparent = member)
        SELECT FROM unnest(scans) scan JOIN family ON member = scan GROUP BY scan HAVING count(*) > (NOT inserts)::int)
      THEN format('it reads other rows of %s, which earlier batches would have changed: '
        'copy what it needs to another table first', written)
    WHEN reader IS NOT NULL THEN format('%s may read other rows of %s, which earlier batches would have changed: '
      'pass it the values that it needs', reader, written)
    WHEN m->>'verb' <> 'update' AND EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = written AND confrelid = written AND (inserts OR confdeltype <> 'c'))
      THEN format('rows of %s refer to each other, and may fall into different batches', written)
    WHEN kind = 'rows' AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = written AND rulename <> '_RETURN')
      THEN format('%s has rules, which would run again for each batch', written)
    WHEN row_security_active(target)
      THEN format('row security may hide keys of %s from this role: migrate as one that bypasses it', target)
  END;
END;
