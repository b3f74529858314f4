      -- Finds the key that the batches go by and every table that the statement uses, or the reason for a refusal.
      DECLARE
        written regclass := CASE m->>'verb' WHEN 'insert' THEN (m->>'other')::regclass ELSE target END;
        assigned name[] := ARRAY(SELECT jsonb_array_elements_text(m->'assigned'));
        chosen record;
        plan jsonb;
        scans regclass[];
        found_rows int8;
        reader regproc;
      BEGIN
        SELECT jsonb_agg(jsonb_build_object('name', attname, 'type', format_type(atttypid, atttypmod)) ORDER BY n) AS key,
            bool_or(attname = ANY (assigned) OR attgenerated <> '' AND m->>'verb' = 'update') AS changes
          INTO chosen
          FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, n) LEFT JOIN pg_attribute ON (attrelid, attnum) = (target, number)
          WHERE indrelid = target AND indisunique AND indisvalid AND indpred IS NULL AND n <= indnkeyatts
          GROUP BY indexrelid, indisprimary, indnkeyatts HAVING bool_and(coalesce(attnotnull, false))
          ORDER BY indisprimary DESC, changes, indnkeyatts, indexrelid LIMIT 1;
        key := chosen.key;

        IF kind = 'rows' THEN
          EXECUTE 'EXPLAIN (VERBOSE, FORMAT JSON) ' || (m->>'sql') INTO plan;
          scans := ARRAY(SELECT format('%I.%I', node->>'Schema', node->>'Relation Name')::regclass
            FROM jsonb_path_query(plan, 'strict $.** ? (exists (@."Relation Name") && @."Node Type" like_regex "Scan")') node);
          tables := tables || ARRAY(SELECT DISTINCT root FROM unnest(scans) scan, coalesce(pg_partition_root(scan), scan) root
            WHERE root <> ALL (tables));
          -- A plan does not show the views that it has gone through, but they are locked.
          tables := tables || ARRAY(SELECT DISTINCT relation::regclass FROM pg_locks JOIN pg_class c ON c.oid = relation
            WHERE pid = pg_backend_pid() AND mode = 'AccessShareLock' AND relkind = 'v' AND relation >= '16384');
          -- Nor does it show what a function reads, so this goes by the words of the function's body.
          SELECT p.oid INTO reader FROM pg_proc p, pg_class c
            WHERE p.oid >= '16384' AND m->'calls' ? proname AND c.oid = written
              AND lower(relname) = ANY (regexp_split_to_array(lower(coalesce(pg_get_function_sqlbody(p.oid), prosrc)), '\W+'))
              AND coalesce(pg_get_function_sqlbody(p.oid), prosrc) ~* '\m(from|join|update|table)\M'
              AND (pg_function_is_visible(p.oid) OR strpos(m->>'sql', pronamespace::regnamespace::text) > 0);
        END IF;
        IF m ? 'empty' THEN
          EXECUTE m->>'empty';
          GET DIAGNOSTICS found_rows = ROW_COUNT;
        END IF;

        refusal := CASE
          WHEN key IS NULL THEN format('%s has no key to go by: give it a primary key, '
            'or a unique index on columns that are NOT NULL, in an earlier migration', target)
          WHEN chosen.changes THEN format('it changes the key of %s, by which the batches go', target)
          WHEN found_rows > 0 THEN 'its aggregate would see only the rows of one batch'
          WHEN m->>'verb' = 'insert' AND coalesce(pg_partition_root(written), written) = coalesce(pg_partition_root(target), target)
            OR EXISTS (SELECT FROM unnest(scans) scan
              WHERE coalesce(pg_partition_root(scan), scan) = coalesce(pg_partition_root(written), written) GROUP BY scan
              HAVING count(*) > CASE WHEN m->>'verb' <> 'insert' AND (scan = target
                OR target IN (SELECT relid FROM pg_partition_ancestors(scan))) THEN 1 ELSE 0 END)
            THEN format('it reads other rows of %s, which earlier batches would have changed: '
              'copy what it needs to another table first', written)
          WHEN reader IS NOT NULL THEN format('%s may read other rows of %s, which earlier batches would have changed: '
            'pass it the values that it needs', reader, written)
          WHEN m->>'verb' <> 'update' AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = written AND confrelid = written
              AND (m->>'verb' = 'insert' OR confdeltype <> 'c'))
            THEN format('rows of %s refer to each other, and may fall into different batches', written)
          WHEN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = written AND rulename <> '_RETURN' AND kind = 'rows')
            THEN format('%s has rules, which would run again for each batch', written)
          WHEN row_security_active(target)
            THEN format('row security may hide keys of %s from this role: migrate as one that bypasses it', target)
        END;
      END;
