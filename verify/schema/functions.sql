SELECT json_build_object('root', p.oid::int8, 'id', p.oid::int8, 'kind', 'function',
	'name', format('%I.%I(%s)', n.nspname, p.proname, oidvectortypes(p.proargtypes)), 'schema', n.nspname, 'local', p.proname,
	'definition', CASE p.prokind
		WHEN 'a' THEN (SELECT concat_ws(' ', 'AGGREGATE SFUNC', aggtransfn, 'STYPE', aggtranstype::regtype,
			'FINALFUNC ' || nullif(aggfinalfn::oid, 0)::regproc, 'COMBINEFUNC ' || nullif(aggcombinefn::oid, 0)::regproc,
			'INITCOND ' || quote_literal(agginitval)) FROM pg_aggregate WHERE aggfnoid = p.oid)
		ELSE rtrim(pg_get_functiondef(p.oid), E'\n') END,
	'comment', {{comment "pg_proc" "p.oid" "0"}},
	'type', coalesce(pg_get_function_result(p.oid), 'nothing, as a procedure') || CASE WHEN p.prorettype = 'record'::regtype AND 't' <> ALL (p.proargmodes) THEN
		(SELECT ' (' || string_agg(concat_ws(' ', nullif(name, ''), type::regtype), ', ' ORDER BY place) || ')'
		FROM unnest(p.proargnames, p.proallargtypes, p.proargmodes) WITH ORDINALITY a(name, type, mode, place) WHERE mode IN ('o', 'b')) ELSE '' END,
	'arguments', ARRAY(SELECT type::regtype::text FROM unnest(p.proargtypes::oid[]) type),
	'argumentnames', ARRAY(SELECT coalesce(name, '') FROM unnest(p.proargnames, p.proargmodes) a(name, mode) WHERE coalesce(mode, 'i') IN ('i', 'b', 'v')),
	'optional', p.pronargdefaults,
	'behaviour', concat_ws(' ', CASE WHEN p.proisstrict THEN 'STRICT' END, CASE WHEN p.prosecdef THEN 'SECURITY DEFINER' END),
	'body', coalesce(pg_get_function_sqlbody(p.oid), p.prosrc),
	'rowsof', (SELECT typrelid::regclass::text FROM pg_type WHERE oid = p.prorettype AND typrelid <> 0),
	{{grants "p.proacl" "'f'" "p.proowner"}})
FROM unnest({{.}}) wanted(oid)
CROSS JOIN LATERAL (SELECT * FROM pg_proc WHERE oid = wanted.oid OFFSET 0) p
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = p.pronamespace OFFSET 0) n
WHERE n.nspname !~ '^pg_' AND {{ours "pg_proc" "p.oid"}}
	-- The constructors of a range type are part of it.
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'i' OFFSET 0)
