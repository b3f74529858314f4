{{define "modify"}}CASE {{.}} WHEN 'r' THEN 'READ_ONLY' WHEN 's' THEN 'SHAREABLE' ELSE 'READ_WRITE' END{{end -}}

SELECT json_build_object('root', p.oid::int8, 'id', p.oid::int8, 'kind', 'function', 'at', {{at "pg_proc" "p.oid" "0"}},
	'name', format('%I.%I(%s)', n.nspname, p.proname, oidvectortypes(p.proargtypes)),
	'schema', n.nspname, 'local', p.proname, 'comment', {{comment "pg_proc" "p.oid" "0"}},
	'owner', {{role "p.proowner"}},
	'shadowed', EXISTS (SELECT FROM pg_proc WHERE proname = p.proname AND pronamespace::int8 = 11),
	'type', coalesce(pg_get_function_result(p.oid), 'nothing, as a procedure') ||
		CASE WHEN p.prorettype = 'record'::regtype AND 't' <> ALL (p.proargmodes) THEN (
			SELECT coalesce(' (' || string_agg(concat_ws(' ', nullif(name, ''), type::regtype), ', '
				ORDER BY place) || ')', '')
			FROM unnest(p.proargnames, p.proallargtypes, p.proargmodes) WITH ORDINALITY a(name, type, mode, place)
			WHERE mode IN ('o', 'b')) ELSE '' END,
	'function', json_build_object(
		'form', CASE p.prokind WHEN 'a' THEN 'AGGREGATE' WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END,
		-- The server has no function that prints an aggregate.
		'sql', CASE WHEN p.prokind <> 'a' THEN rtrim(pg_get_functiondef(p.oid), E'\n') ELSE (
			SELECT format(E'CREATE OR REPLACE AGGREGATE %I.%I(%s) (\n    %s\n)', n.nspname, p.proname,
				coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), concat_ws(E',\n    ',
				'SFUNC = ' || {{function "aggtransfn"}}, 'STYPE = ' || format_type(aggtranstype, NULL),
				'SSPACE = ' || nullif(aggtransspace, 0), 'INITCOND = ' || quote_literal(agginitval),
				'FINALFUNC = ' || {{function "aggfinalfn"}}, CASE WHEN aggfinalextra THEN 'FINALFUNC_EXTRA' END,
				CASE WHEN aggfinalmodify <> usual THEN
					'FINALFUNC_MODIFY = ' || {{template "modify" "aggfinalmodify"}} END,
				'COMBINEFUNC = ' || {{function "aggcombinefn"}}, 'SERIALFUNC = ' || {{function "aggserialfn"}},
				'DESERIALFUNC = ' || {{function "aggdeserialfn"}}, 'MSFUNC = ' || {{function "aggmtransfn"}},
				'MINVFUNC = ' || {{function "aggminvtransfn"}},
				'MSTYPE = ' || format_type(nullif(aggmtranstype, 0), NULL),
				'MSSPACE = ' || nullif(aggmtransspace, 0), 'MINITCOND = ' || quote_literal(aggminitval),
				'MFINALFUNC = ' || {{function "aggmfinalfn"}}, CASE WHEN aggmfinalextra THEN 'MFINALFUNC_EXTRA' END,
				CASE WHEN aggmfinalmodify <> usual THEN
					'MFINALFUNC_MODIFY = ' || {{template "modify" "aggmfinalmodify"}} END,
				'SORTOP = ' || {{operator "aggsortop"}}, CASE WHEN aggkind = 'h' THEN 'HYPOTHETICAL' END,
				CASE p.proparallel WHEN 's' THEN 'PARALLEL = SAFE' WHEN 'r' THEN 'PARALLEL = RESTRICTED' END))
			FROM pg_aggregate CROSS JOIN LATERAL (SELECT CASE aggkind WHEN 'n' THEN 'r' ELSE 'w' END::"char") u(usual)
			WHERE aggfnoid = p.oid) END,
		'parameters', pg_get_function_identity_arguments(p.oid),
		'arguments', ARRAY(SELECT type::regtype::text FROM unnest(p.proargtypes::oid[]) type),
		'argumentnames', ARRAY(SELECT coalesce(name, '') FROM unnest(p.proargnames, p.proargmodes) a(name, mode)
			WHERE coalesce(mode, 'i') IN ('i', 'b', 'v')),
		'optional', p.pronargdefaults, 'strict', p.proisstrict, 'securitydefiner', p.prosecdef,
		'language', (SELECT lanname FROM pg_language WHERE oid = p.prolang),
		'body', coalesce(pg_get_function_sqlbody(p.oid), p.prosrc), 'parsed', p.prosqlbody IS NOT NULL,
		'rowsof', (SELECT typrelid::regclass::text FROM pg_type WHERE oid = p.prorettype AND typrelid <> 0)),
	'privileges', {{privileges "p.proacl" "'f'" "p.proowner"}})
FROM unnest({{.}}) wanted(oid)
CROSS JOIN LATERAL (SELECT * FROM pg_proc WHERE oid = wanted.oid OFFSET 0) p
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = p.pronamespace OFFSET 0) n
WHERE n.nspname !~ '^pg_' AND {{ours "pg_proc" "p.oid"}}
	-- The constructors of a range type are part of it.
	AND NOT EXISTS (
		SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'i' OFFSET 0)
