{{define "firing"}}CASE {{.}} WHEN 'D' THEN 'DISABLED' WHEN 'R' THEN 'REPLICA' WHEN 'A' THEN 'ALWAYS' END{{end -}}

{{template "each relation" .}}
	SELECT json_build_object('root', r.root, 'id', g.oid::int8, 'kind', 'trigger', 'parent', r.name,
		'at', {{at "pg_trigger" "g.oid" "0"}},
		'name', format('%s.%I', r.name, g.tgname), 'schema', n.nspname, 'local', g.tgname,
		'comment', {{comment "pg_trigger" "g.oid" "0"}}, 'derived', g.tgparentid <> 0,
		'trigger', json_build_object('sql', pg_get_triggerdef(g.oid), 'firing', {{template "firing" "g.tgenabled"}}))
	FROM pg_trigger g WHERE c.relhastriggers AND g.tgrelid = c.oid
		AND CASE WHEN g.tgparentid = 0 THEN NOT g.tgisinternal
		ELSE g.tgenabled <> (SELECT tgenabled FROM pg_trigger WHERE oid = g.tgparentid AND tgconstrindid = 0) END

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', p.oid::int8, 'kind', 'row policy', 'parent', r.name,
		'at', {{at "pg_policy" "p.oid" "0"}},
		'name', format('%s.%I', r.name, p.polname), 'schema', n.nspname, 'local', p.polname,
		'comment', {{comment "pg_policy" "p.oid" "0"}},
		'policy', json_build_object('restrictive', NOT p.polpermissive,
			'command', CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
				WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
			'roles', ARRAY(SELECT DISTINCT CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END COLLATE "C"
				FROM unnest(p.polroles) role ORDER BY 1),
			'using', pg_get_expr(p.polqual, c.oid), 'withcheck', pg_get_expr(p.polwithcheck, c.oid)))
	FROM pg_policy p WHERE p.polrelid = c.oid

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', w.oid::int8, 'kind', 'rewrite rule', 'parent', r.name,
		'at', {{at "pg_rewrite" "w.oid" "0"}},
		'name', format('%s.%I', r.name, w.rulename), 'schema', n.nspname, 'local', w.rulename,
		'comment', {{comment "pg_rewrite" "w.oid" "0"}},
		'trigger', json_build_object('sql', pg_get_ruledef(w.oid), 'firing', {{template "firing" "w.ev_enabled"}}))
	FROM pg_rewrite w WHERE c.relhasrules AND w.ev_class = c.oid AND w.rulename <> '_RETURN'

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', s.oid::int8, 'kind', 'statistics', 'parent', r.name,
		'at', {{at "pg_statistic_ext" "s.oid" "0"}},
		'name', format('%s.%I', s.stxnamespace::regnamespace, s.stxname), 'schema', n.nspname, 'local', s.stxname,
		'comment', {{comment "pg_statistic_ext" "s.oid" "0"}}, 'owner', {{role "s.stxowner"}},
		'statistics', json_build_object('target', nullif(s.stxstattarget, -1),
			-- The server lists the columns in the table's order, which means nothing to the statistics.
			'sql', (SELECT replace(pg_get_statisticsobjdef(s.oid),
					concat(' ON ', string_agg(quote_ident(attname), ', ' ORDER BY attnum)),
					concat(' ON ', string_agg(quote_ident(attname), ', ' ORDER BY attname)))
				FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (s.stxkeys))))
	FROM pg_statistic_ext s WHERE s.stxrelid = c.oid
{{template "of ours"}}
