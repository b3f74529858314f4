{{template "each relation" .}}
	SELECT json_build_object('root', r.root, 'id', g.oid::int8, 'kind', 'trigger', 'parent', r.name,
		'name', format('%s.%I', r.name, g.tgname), 'schema', n.nspname, 'local', g.tgname,
		'definition', concat_ws(' ', pg_get_triggerdef(g.oid),
			CASE g.tgenabled WHEN 'D' THEN 'DISABLED' WHEN 'R' THEN 'REPLICA' WHEN 'A' THEN 'ALWAYS' END),
		'comment', {{comment "pg_trigger" "g.oid" "0"}}, 'enabled', g.tgenabled IN ('O', 'A'), 'derived', g.tgparentid <> 0)
	FROM pg_trigger g WHERE c.relhastriggers AND g.tgrelid = c.oid AND NOT g.tgisinternal AND g.tgparentid = 0

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', p.oid::int8, 'kind', 'row policy', 'parent', r.name,
		'name', format('%s.%I', r.name, p.polname), 'schema', n.nspname, 'local', p.polname,
		'definition', concat_ws(' ', CASE WHEN NOT p.polpermissive THEN 'AS RESTRICTIVE' END, 'FOR',
			CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
			'TO', (SELECT string_agg(DISTINCT CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(p.polroles) role),
			'USING (' || pg_get_expr(p.polqual, c.oid) || ')', 'WITH CHECK (' || pg_get_expr(p.polwithcheck, c.oid) || ')'),
		'comment', {{comment "pg_policy" "p.oid" "0"}}, 'restrictive', NOT p.polpermissive)
	FROM pg_policy p WHERE p.polrelid = c.oid

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', w.oid::int8, 'kind', 'rewrite rule', 'parent', r.name,
		'name', format('%s.%I', r.name, w.rulename), 'schema', n.nspname, 'local', w.rulename,
		'definition', concat_ws(' ', pg_get_ruledef(w.oid),
			CASE w.ev_enabled WHEN 'D' THEN 'DISABLED' WHEN 'R' THEN 'REPLICA' WHEN 'A' THEN 'ALWAYS' END),
		'comment', {{comment "pg_rewrite" "w.oid" "0"}})
	FROM pg_rewrite w WHERE c.relhasrules AND w.ev_class = c.oid AND w.rulename <> '_RETURN'

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', s.oid::int8, 'kind', 'statistics', 'parent', r.name,
		'name', format('%s.%I', s.stxnamespace::regnamespace, s.stxname), 'schema', n.nspname, 'local', s.stxname,
		'definition', concat_ws(' ', pg_get_statisticsobjdef(s.oid), 'STATISTICS ' || nullif(s.stxstattarget, -1)),
		'comment', {{comment "pg_statistic_ext" "s.oid" "0"}})
	FROM pg_statistic_ext s WHERE s.stxrelid = c.oid
{{template "of ours"}}
