-- A query for a trigger function in "code" that reads other rows of the table and inserts rows, as one does that
-- logs a total. One that overwrites a total is let through, since its last run sees every change that concerns it.
WITH found AS (
  INCLUDE reach.sql
), statements AS (
  SELECT id, through, words FROM found, regexp_split_to_table(regexp_replace(lower(body),
    $re$--[^\n]*|/\*([^*]|\*+[^*/])*\*+/$re$ || CASE WHEN body ~* runs_text THEN '' ELSE $re$|'[^']*'$re$ END,
    ' ', 'g'), ';') quoted, replace(quoted, '"', '') words)
SELECT min(s.through) FROM statements s
  JOIN found changed ON changed.through = s.through AND changed.id = ANY (family || parents)
  JOIN pg_class c ON c.oid = changed.id,
  regexp_replace(lower(relname), '\W', '.', 'g') name,
  regexp_matches(words, '(?<!\mdelete\s+)(?:\mfrom\M|\mjoin\M|,)[\s(]*(?:only\s+)?(?:\w+\.)?\m' || name
    || '\M(?![.%])(?:\s+as\M)?\s*(\w*)', 'g') alias
WHERE s.through IN (SELECT through FROM statements WHERE words ~ '\minsert\s+into\M' AND words !~ '\mdo\s+update\M')
  -- It reads only its own row if it compares each column of the key with the trigger's, or with an argument.
  AND EXISTS (SELECT FROM jsonb_array_elements(key) k, regexp_replace(lower(k->>'name'), '\W', '.', 'g') part
    WHERE words !~ format('\m(%1$s\M[^()]*\m(where|and)\s+|(%1$s|%2$s)\.)%3$s\s*=\s*((new|old)\.%3$s|%4$s)\M(?![.(])',
      name, alias[1], part, concat_ws('|', '\$\d', (SELECT string_agg(lower(argument), '|')
        FROM pg_proc, unnest(proargnames) argument WHERE oid = s.id AND argument ~ '^\w+$'))))
