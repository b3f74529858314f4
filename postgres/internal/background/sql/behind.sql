-- A query for calls of the functions that work on the rows of the table or view "member" can set off without naming
-- them: those of its triggers, of its columns' defaults, and of its definition. There are none unless "fires" is set.
SELECT string_agg(refobjid::regproc || '()', ' ') FROM pg_catalog.pg_depend
WHERE fires AND refclassid = 'pg_catalog.pg_proc'::regclass AND (classid, objid) IN (
  SELECT tableoid, oid FROM pg_catalog.pg_trigger WHERE tgrelid = member
  UNION ALL SELECT tableoid, oid FROM pg_catalog.pg_attrdef WHERE adrelid = member
  UNION ALL SELECT tableoid, oid FROM pg_catalog.pg_rewrite WHERE ev_class = member)
