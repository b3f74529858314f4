-- A query for the functions, views and tables that the SQL in "code" leads to. The server does not say what a
-- function uses, so this goes by the words of its body. Each comes with the first function on the way to it.
-- The tables and views that the SQL itself names count only if "directly" is set.
WITH RECURSIVE reached (id, through, body, is_function) AS (
  SELECT 0::oid, NULL::oid, concat(code, ' ', string_agg(oprcode::text || '()', ' ')) COLLATE "C", false
    FROM pg_catalog.pg_operator WHERE oid >= '16384' AND strpos(code, oprname) > 0 AND pg_operator_is_visible(oid)
  UNION
  SELECT named.id, coalesce(through, named.id), named.body COLLATE "C", named.is_function
  FROM reached, regexp_matches(body, '(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)(\s*\()?', 'g') word,
    LATERAL (SELECT CASE WHEN word[2] LIKE '"%' THEN btrim(word[2], '"') ELSE lower(word[2]) END::name,
      (SELECT oid FROM pg_catalog.pg_namespace
        WHERE nspname = CASE WHEN word[1] LIKE '"%' THEN btrim(word[1], '"') ELSE lower(word[1]) END::name)
    ) w (spelt, schema),
    LATERAL (
      SELECT oid, pronamespace, pg_function_is_visible(oid), coalesce(pg_get_function_sqlbody(oid),
          (SELECT format('%s() %s()', aggtransfn, aggfinalfn) FROM pg_catalog.pg_aggregate WHERE aggfnoid = oid),
          prosrc), true
        FROM pg_catalog.pg_proc WHERE proname = spelt AND (word[3] IS NOT NULL
          -- A function of a row can be written as if it were a column.
          OR word[1] IS NOT NULL AND (SELECT typtype = 'c' FROM pg_catalog.pg_type WHERE oid = proargtypes[0]))
      UNION ALL
      SELECT oid, relnamespace, pg_table_is_visible(oid), CASE relkind WHEN 'v' THEN pg_get_viewdef(oid) END, false
        FROM pg_catalog.pg_class WHERE relname = spelt AND relkind IN ('r', 'p', 'v', 'm', 'S')
          AND (directly OR through IS NOT NULL)
          AND reached.body ~* '\m(from|join|update|insert|merge|table|nextval)\M'
    ) named (id, home, is_visible, body, is_function)
  WHERE named.id >= '16384' AND coalesce(home = schema, is_visible
    OR EXISTS (SELECT FROM pg_catalog.pg_proc WHERE oid = reached.id AND proconfig::text ~ 'search_path'
      AND strpos(proconfig::text, (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = home)) > 0)))
SELECT * FROM reached WHERE id <> 0
