-- A condition that holds if one of the "triggers" may give an updated row another key. Only a trigger that runs
-- before each row can: by assigning to the key or to the whole of NEW, or by returning some other row.
EXISTS (
  SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang,
    regexp_replace(lower(prosrc), $re$'[^']*'|--[^\n]*|/\*([^*]|\*+[^*/])*\*+/$re$, ' ', 'g') body
  WHERE t.oid = ANY (triggers) AND tgtype & 3 = 3 AND lanname NOT IN ('c', 'internal') AND (lanname <> 'plpgsql'
    OR body ~ '\mreturn\M(?!([\s(),=]*\m(new|old|null|coalesce|case|when|then|else|end|tg_op)\M)+[\s)]*;)'
    OR EXISTS (
      SELECT FROM jsonb_array_elements(key) k, concat('new\M(?:\."?',
          regexp_replace(lower(k->>'name'), '\W', '.', 'g'), '\M"?|(?!\.))') changed
      WHERE body ~ ('(\m(begin|then|else|loop)|;)\s*' || changed || '\s*:?=')
        OR body ~ ('(\m(into(\s+strict)?|for|foreach|diagnostics)\s+([\w."]+\s*,\s*)*|\mcall\s[^;]*\m)' || changed))))
