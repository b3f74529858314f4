-- Composite types are described with the relations.
SELECT part.object
FROM unnest({{.}}) wanted(oid)
CROSS JOIN LATERAL (SELECT * FROM pg_type WHERE oid = wanted.oid OFFSET 0) t
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace OFFSET 0) n
CROSS JOIN LATERAL (SELECT format('%I.%I', n.nspname, t.typname) AS name, t.oid::int8 AS root) r
CROSS JOIN LATERAL (
	SELECT json_build_object('root', r.root, 'id', r.root, 'name', r.name, 'schema', n.nspname, 'local', t.typname,
		'kind', CASE t.typtype WHEN 'd' THEN 'domain' ELSE 'type' END,
		'definition', CASE t.typtype
			WHEN 'e' THEN 'ENUM'
			WHEN 'd' THEN concat_ws(' ', format_type(t.typbasetype, t.typtypmod),
				(SELECT 'COLLATE ' || t.typcollation::regcollation FROM pg_type WHERE oid = t.typbasetype AND typcollation <> t.typcollation),
				CASE WHEN t.typnotnull THEN 'NOT NULL' END, 'DEFAULT ' || pg_get_expr(t.typdefaultbin, 0))
			WHEN 'r' THEN (SELECT concat_ws(' ', 'RANGE OF', rngsubtype::regtype, 'MULTIRANGE', rngmultitypid::regtype,
				'COLLATE ' || nullif(rngcollation, 0)::regcollation, 'SUBTYPE_DIFF ' || nullif(rngsubdiff::oid, 0)::regproc)
				FROM pg_range WHERE rngtypid = t.oid)
			ELSE concat_ws(' ', 'INPUT', t.typinput, 'OUTPUT', t.typoutput) END,
		'comment', {{comment "pg_type" "t.oid" "0"}}, 'notnull', t.typnotnull,
		{{grants "t.typacl" "'T'" "t.typowner"}})

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', e.oid::int8, 'kind', 'enum value', 'parent', r.name,
		'name', format('%s.%L', r.name, e.enumlabel), 'schema', n.nspname, 'local', e.enumlabel, 'position', e.enumsortorder)
	FROM pg_enum e WHERE e.enumtypid = t.oid

	UNION ALL
	SELECT json_build_object('root', r.root, 'id', k.oid::int8, 'kind', 'constraint', 'parent', r.name,
		'name', format('%s.%I', r.name, k.conname), 'schema', n.nspname, 'local', k.conname,
		'definition', d.definition, 'demand', regexp_replace(d.definition, ' NOT VALID$', ''),
		'comment', {{comment "pg_constraint" "k.oid" "0"}})
	FROM pg_constraint k CROSS JOIN LATERAL pg_get_constraintdef(k.oid) d(definition)
	WHERE k.contypid = t.oid AND k.contype <> 'n'
) part(object)
WHERE (t.typtype IN ('e', 'd', 'r') OR t.typtype = 'b' AND t.typarray <> 0) AND n.nspname !~ '^pg_' AND {{ours "pg_type" "t.oid"}}
