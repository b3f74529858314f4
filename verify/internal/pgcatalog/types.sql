-- Composite types are described with the relations.
SELECT part.object
FROM unnest({{.}}) wanted(oid)
CROSS JOIN LATERAL (SELECT * FROM pg_type WHERE oid = wanted.oid OFFSET 0) t
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace OFFSET 0) n
CROSS JOIN LATERAL (SELECT format('%I.%I', n.nspname, t.typname) AS name, t.oid::int8 AS root) r
CROSS JOIN LATERAL (
	SELECT json_build_object('root', r.root, 'id', r.root, 'name', r.name, 'schema', n.nspname, 'local', t.typname,
		'at', {{at "pg_type" "t.oid" "0"}}, 'kind', CASE t.typtype WHEN 'd' THEN 'domain' ELSE 'type' END,
		'comment', {{comment "pg_type" "t.oid" "0"}}, 'owner', {{role "t.typowner"}},
		'shadowed', {{builtInType "t.typname"}}, 'type', format_type(nullif(t.typbasetype, 0), t.typtypmod),
		CASE t.typtype WHEN 'd' THEN 'domain' ELSE 'datatype' END,
		CASE t.typtype
			WHEN 'e' THEN json_build_object('form', 'enum')
			WHEN 'd' THEN json_build_object('notnull', t.typnotnull, 'default', pg_get_expr(t.typdefaultbin, 0),
				'collation', (SELECT t.typcollation::regcollation::text
					FROM pg_type WHERE oid = t.typbasetype AND typcollation <> t.typcollation))
			WHEN 'r' THEN (SELECT json_build_object('form', 'range',
				'subtype', rngsubtype::regtype::text, 'multirange', rngmultitypid::regtype::text,
				'collation', (SELECT rngcollation::regcollation::text
					FROM pg_type WHERE oid = rngsubtype AND typcollation <> rngcollation),
				'operatorclass', (SELECT format('%s.%I', opcnamespace::regnamespace, opcname)
					FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault),
				'subtypediff', {{function "rngsubdiff"}}, 'canonical', {{function "rngcanonical"}})
				FROM pg_range WHERE rngtypid = t.oid)
			ELSE json_build_object('form', 'base', 'input', t.typinput::text, 'output', t.typoutput::text) END,
		'privileges', {{privileges "t.typacl" "'T'" "t.typowner"}})

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', e.oid::int8, 'kind', 'enum value', 'parent', r.name,
		'name', format('%s.%L', r.name, e.enumlabel), 'schema', n.nspname, 'local', e.enumlabel,
		'position', e.enumsortorder)
	FROM pg_enum e WHERE e.enumtypid = t.oid

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', k.oid::int8, 'kind', 'constraint', 'parent', r.name,
		'at', {{at "pg_constraint" "k.oid" "0"}},
		'name', format('%s.%I', r.name, k.conname), 'schema', n.nspname, 'local', k.conname,
		'comment', {{comment "pg_constraint" "k.oid" "0"}},
		'constraint', json_build_object('form', 'CHECK', 'expression', pg_get_expr(k.conbin, 0),
			'clause', regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', ''), 'notvalid', NOT k.convalidated))
	FROM pg_constraint k WHERE k.contypid = t.oid AND k.contype <> 'n'
) part(object)
WHERE (t.typtype IN ('e', 'd', 'r') OR t.typtype = 'b' AND t.typarray <> 0) AND n.nspname !~ '^pg_'
	AND {{ours "pg_type" "t.oid"}}
