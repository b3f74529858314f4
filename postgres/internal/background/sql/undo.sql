-- Takes back the DDL that some jobs have half done, so that each would start again from its first step.
DECLARE
  job record;
  step text;
  role_now text := current_setting('role');
BEGIN
  FOR job IN SELECT * FROM PAWL_WORK WHERE given->'ids' @> to_jsonb(id) AND steps IS NOT NULL
    ORDER BY id DESC FOR UPDATE
  LOOP
    PERFORM set_config('role', coalesce(job.settings->>'role', role_now), true);
    FOR step IN
      SELECT undo FROM (SELECT s->>'undo', n FROM jsonb_array_elements(job.steps) WITH ORDINALITY e (s, n)
        WHERE s ? 'undo' AND n <= job.cursor::int + (s ? 'bare')::int
          AND EXISTS (SELECT FROM pg_class WHERE oid = job.tables[1])
        -- A rebuild that has failed leaves a copy of the index.
        UNION ALL SELECT 'DROP INDEX ' || indexrelid::regclass, 0 FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        WHERE job.statement ~* '^reindex' AND NOT indisvalid AND relname ~ '_cc(new|old)[0-9]*$'
          AND has_schema_privilege(relnamespace, 'USAGE')
          AND indrelid IN (SELECT unnest(ARRAY[t.oid, t.reltoastrelid]) FROM pg_class t
            WHERE t.oid IN (SELECT job.tables[1] UNION SELECT relid FROM pg_partition_tree(job.tables[1])))
      ) steps (undo, n)
      ORDER BY n DESC
    LOOP
      EXECUTE step;
    END LOOP;
    PERFORM set_config('role', role_now, true);
    UPDATE PAWL_WORK SET steps = NULL, cursor = '' WHERE id = job.id;
  END LOOP;
END;
