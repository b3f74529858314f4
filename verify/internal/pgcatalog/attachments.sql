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

	-- The triggers that enforce a constraint are listed only if they have been switched, as by DISABLE TRIGGER ALL.
	-- Their names have their OIDs in them, so they are known by their constraint and their function.
	UNION ALL
	SELECT json_build_object('root', r.root, 'id', g.oid::int8, 'kind', 'object', 'parent', r.name,
		'name', format('%s.%s of %I on %s', r.name, g.tgfoid::regproc, k.conname, k.conrelid::regclass),
		'schema', n.nspname, 'local', k.conname,
		'needs', (WITH RECURSIVE copies AS (SELECT k.conrelid, k.conname, k.conparentid
				UNION ALL SELECT p.conrelid, p.conname, p.conparentid
				FROM copies JOIN pg_constraint p ON p.oid = copies.conparentid)
			SELECT json_agg(json_build_object('kind', 'constraint',
				'name', format('%s.%I', conrelid::regclass, conname))) FROM copies),
		'other', json_build_object('undo', format(s.switch, 'ENABLE'), 'create', ARRAY[format(s.switch,
			CASE g.tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END)]))
	FROM pg_trigger g
	CROSS JOIN LATERAL (
		SELECT conrelid, conname, conparentid FROM pg_constraint WHERE oid = g.tgconstraint OFFSET 0) k
	CROSS JOIN LATERAL (SELECT concat(E'DO $switch$ BEGIN EXECUTE (\n',
		E'    SELECT format(''ALTER TABLE ONLY %%s %s TRIGGER %%I'', tgrelid::regclass, tgname)\n',
		E'    FROM pg_trigger JOIN pg_constraint k ON k.oid = tgconstraint\n',
		replace(format(E'    WHERE conrelid = %L::regclass AND conname = %L\n'
			'        AND tgrelid = %L::regclass AND tgfoid = %L::regproc',
			k.conrelid::regclass, k.conname, r.name, g.tgfoid::regproc), '%', '%%'),
		E');\nEND $switch$')) s(switch)
	WHERE c.relhastriggers AND g.tgrelid = c.oid AND g.tgisinternal AND g.tgconstrindid <> 0 AND g.tgenabled <> 'O'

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
