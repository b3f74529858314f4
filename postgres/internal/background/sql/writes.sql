-- A query for every table that a statement writes: by itself, through a foreign key, through the functions in
-- "bodies", or through the triggers in "code". Each has the events as pg_trigger's bits, and the columns if known.
WITH RECURSIVE writes (id, events, columns, cause) AS (
  SELECT written::oid, CASE m->>'verb' WHEN 'delete' THEN 8 WHEN 'update' THEN 16
      ELSE CASE plan#>>'{0,Plan,Conflict Resolution}' WHEN 'UPDATE' THEN 20 ELSE 4 END END,
    CASE WHEN NOT inserts THEN assigned END, 'statement'
  UNION
  SELECT c.oid, CASE left(name[1], 1) WHEN 'd' THEN 8 WHEN 'u' THEN 16 WHEN 'm' THEN 28
      ELSE CASE WHEN text ~* '\mdo\s+update\M' THEN 20 ELSE 4 END END, NULL, cause
    FROM (VALUES (bodies, 'function'), (code, 'trigger')) writers (text, cause),
      regexp_matches(lower(text), '\m((?:insert|merge)\s+into|delete\s+from|update)'
        '\s+(?:only\s+)?(?:"?(\w+)"?\.)?"?(\w+)', 'g') name, pg_class c
    WHERE c.oid = ANY (called || triggered) AND name[3] = lower(relname)
      AND coalesce(name[2] = lower(btrim(relnamespace::regnamespace::text, '"')), true)
  UNION
  SELECT further.* FROM writes, LATERAL (
    SELECT inhrelid, events, columns, cause FROM pg_inherits WHERE inhparent = id AND (events <> 4
      OR (SELECT relispartition FROM pg_class WHERE oid = inhrelid))
    UNION ALL SELECT refobjid, events, NULL, cause FROM pg_rewrite r, pg_depend
      WHERE ev_class = id AND (classid, objid, refclassid) = (r.tableoid, r.oid, 'pg_class'::regclass)
    UNION ALL SELECT conrelid, CASE WHEN events & 8 <> 0 AND confdeltype = 'c' THEN 8 ELSE 16 END,
        ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)),
        replace(cause, 'statement', 'key')
      FROM pg_constraint WHERE confrelid = id AND (events & 8 <> 0 AND confdeltype IN ('c', 'n', 'd')
        OR events = 16 AND confupdtype IN ('c', 'n', 'd') AND EXISTS (
          SELECT FROM pg_attribute WHERE attrelid = id AND attnum = ANY (confkey)
            AND (attname = ANY (columns) OR attgenerated <> '')))
  ) further)
TABLE writes
