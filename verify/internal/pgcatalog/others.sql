{{define "options"}}' OPTIONS (' || (SELECT string_agg(format('%I %L', option_name, option_value), ', '
	ORDER BY option_name) FROM pg_options_to_table({{.}})) || ')'{{end -}}

-- The server has no functions that print these, so their statements are put together here.
SELECT json_build_object('id', o.oid::int8, 'kind', 'object', 'at', ARRAY[o.catalog::int8, o.oid::int8, 0],
	'name', i.type || ' ' || i.identity, 'schema', i.schema, 'local', i.name, 'owner', {{role "o.owner"}},
	'comment', (SELECT description FROM pg_description WHERE objoid = o.oid AND classoid = o.catalog),
	'other', json_build_object('target', t.target,
		'options', CASE o.catalog
			WHEN 'pg_foreign_server'::regclass THEN
				(SELECT {{template "options" "srvoptions"}} FROM pg_foreign_server WHERE oid = o.oid)
			WHEN 'pg_foreign_data_wrapper'::regclass THEN
				(SELECT {{template "options" "fdwoptions"}} FROM pg_foreign_data_wrapper WHERE oid = o.oid) END,
		'create', CASE WHEN o.clauses IS NOT NULL THEN
			('CREATE ' || coalesce(o.head, t.target) || o.clauses) || o.more END))
FROM (
	SELECT c.tableoid, c.oid, collowner, NULL, ' (' || concat_ws(', ',
		CASE collprovider WHEN 'i' THEN 'provider = icu' WHEN 'b' THEN 'provider = builtin' END,
		'locale = ' || quote_literal(coalesce(j ->> 'colllocale', j ->> 'colliculocale',
			CASE WHEN collcollate = collctype THEN collcollate::text END)),
		CASE WHEN collcollate <> collctype THEN format('lc_collate = %L, lc_ctype = %L', collcollate, collctype) END,
		'rules = ' || quote_literal(j ->> 'collicurules'),
		CASE WHEN NOT collisdeterministic THEN 'deterministic = false' END) || ')', NULL::text[]
	FROM pg_collation c CROSS JOIN LATERAL to_jsonb(c) j WHERE c.oid >= 16384

	UNION ALL
	SELECT tableoid, oid, oprowner, format('OPERATOR %s.%s', oprnamespace::regnamespace, oprname),
		' (' || concat_ws(', ', 'FUNCTION = ' || {{function "o.oprcode"}},
		'LEFTARG = ' || format_type(nullif(oprleft, 0), NULL), 'RIGHTARG = ' || format_type(oprright, NULL),
		'COMMUTATOR = ' || {{operator "o.oprcom"}}, 'NEGATOR = ' || {{operator "o.oprnegate"}},
		'RESTRICT = ' || {{function "o.oprrest"}}, 'JOIN = ' || {{function "o.oprjoin"}},
		CASE WHEN oprcanhash THEN 'HASHES' END, CASE WHEN oprcanmerge THEN 'MERGES' END) || ')', NULL
	FROM pg_operator o WHERE oid >= 16384 AND oprcode::oid <> 0

	UNION ALL
	SELECT tableoid, oid, NULL, NULL,
		CASE castmethod WHEN 'f' THEN ' WITH FUNCTION ' || castfunc::regprocedure WHEN 'i' THEN ' WITH INOUT'
			ELSE ' WITHOUT FUNCTION' END ||
		CASE castcontext WHEN 'a' THEN ' AS ASSIGNMENT' WHEN 'i' THEN ' AS IMPLICIT' ELSE '' END, NULL
	FROM pg_cast WHERE oid >= 16384

	UNION ALL
	SELECT tableoid, oid, opfowner, NULL, '', ARRAY(
		SELECT format('ALTER OPERATOR FAMILY %s ADD %s', (pg_identify_object(f.tableoid, f.oid, 0)).identity, item)
		FROM ({{template "members" "refclassid = f.tableoid AND refobjid = f.oid"}}) m(item) ORDER BY item)
	FROM pg_opfamily f WHERE oid >= 16384

	UNION ALL
	SELECT tableoid, oid, opcowner, format('OPERATOR CLASS %s.%I', opcnamespace::regnamespace, opcname),
		format(E'%s FOR TYPE %s USING %I FAMILY %s AS\n    %s', CASE WHEN opcdefault THEN ' DEFAULT' END,
			opcintype::regtype, (SELECT amname FROM pg_am WHERE oid = opcmethod),
			(SELECT format('%s.%I', opfnamespace::regnamespace, opfname) FROM pg_opfamily WHERE oid = opcfamily),
			concat_ws(E',\n    ', (SELECT string_agg(item, E',\n    ' ORDER BY item)
				FROM ({{template "members" "refclassid = c.tableoid AND refobjid = c.oid"}}) m(item)),
				'STORAGE ' || coalesce(nullif(opckeytype, 0), opcintype)::regtype)), NULL
	FROM pg_opclass c WHERE oid >= 16384

	UNION ALL
	SELECT tableoid, oid, dictowner, NULL, ' (' || concat_ws(', ',
		'TEMPLATE = ' || (pg_identify_object('pg_ts_template'::regclass, dicttemplate, 0)).identity,
		dictinitoption) || ')', NULL
	FROM pg_ts_dict WHERE oid >= 16384

	UNION ALL
	SELECT tableoid, oid, cfgowner, NULL,
		' (PARSER = ' || (pg_identify_object('pg_ts_parser'::regclass, cfgparser, 0)).identity || ')', ARRAY(
		SELECT format('ALTER TEXT SEARCH CONFIGURATION %s ADD MAPPING FOR %s WITH %s',
			c.oid::regconfig, string_agg(quote_ident(alias), ', ' ORDER BY alias), dictionaries)
		FROM ts_token_type(cfgparser) CROSS JOIN LATERAL (
			SELECT string_agg(mapdict::regdictionary::text, ', ' ORDER BY mapseqno)
			FROM pg_ts_config_map WHERE mapcfg = c.oid AND maptokentype = tokid) m(dictionaries)
		WHERE dictionaries IS NOT NULL GROUP BY dictionaries ORDER BY dictionaries COLLATE "C")
	FROM pg_ts_config c WHERE oid >= 16384

	UNION ALL
	SELECT tableoid, oid, fdwowner, NULL, concat(' HANDLER ' || {{function "fdwhandler"}},
		' VALIDATOR ' || {{function "fdwvalidator"}}), NULL
	FROM pg_foreign_data_wrapper

	UNION ALL
	SELECT tableoid, oid, srvowner, NULL,
		concat(' TYPE ' || quote_literal(srvtype), ' VERSION ' || quote_literal(srvversion), ' FOREIGN DATA WRAPPER ',
			(SELECT quote_ident(fdwname) FROM pg_foreign_data_wrapper WHERE oid = srvfdw)), NULL
	FROM pg_foreign_server

	-- These need code in C, and are known by name alone.
	UNION ALL
	SELECT tableoid, oid, NULL, NULL, NULL, NULL FROM (
		SELECT tableoid, oid FROM pg_language UNION ALL SELECT tableoid, oid FROM pg_conversion
		UNION ALL SELECT tableoid, oid FROM pg_transform UNION ALL SELECT tableoid, oid FROM pg_am
		UNION ALL SELECT tableoid, oid FROM pg_ts_parser UNION ALL SELECT tableoid, oid FROM pg_ts_template) named
	WHERE oid >= 16384
) o(catalog, oid, owner, head, clauses, more)
CROSS JOIN LATERAL pg_identify_object(o.catalog, o.oid, 0) i
CROSS JOIN LATERAL (SELECT upper(replace(i.type, '-', ' ')) || ' ' || i.identity) t(target)
WHERE coalesce(i.schema, '') !~ '^pg_temp'
	AND NOT EXISTS (
		SELECT FROM pg_depend WHERE classid = o.catalog AND objid = o.oid AND deptype IN ('e', 'i') OFFSET 0)

-- What an extension brings is left out, but for the privileges on it that have changed since.
UNION ALL
SELECT json_build_object('kind', 'object', 'schema', i.schema, 'local', i.name,
	'name', format('%s on %s %s %s %s', x.privilege_type, i.type, i.identity,
		CASE WHEN x.granted THEN 'to' ELSE 'revoked from' END, s.grantee),
	'needs', json_build_array(json_build_object('kind', 'extension', 'name', quote_ident(e.extname))),
	'other', json_build_object('create', ARRAY[CASE WHEN x.granted THEN s.give ELSE s.take END],
		'undo', CASE WHEN x.granted THEN s.take ELSE s.give END))
FROM pg_extension e
CROSS JOIN LATERAL (SELECT classid, objid FROM pg_depend
	WHERE refclassid = e.tableoid AND refobjid = e.oid AND deptype = 'e' OFFSET 0) d
CROSS JOIN LATERAL (
	SELECT 'ROUTINE', proacl, 'f', proowner FROM pg_proc WHERE d.classid = 'pg_proc'::regclass AND oid = d.objid
	UNION ALL SELECT 'TYPE', typacl, 'T', typowner FROM pg_type WHERE d.classid = 'pg_type'::regclass AND oid = d.objid
	UNION ALL SELECT 'SCHEMA', nspacl, 'n', nspowner FROM pg_namespace
		WHERE d.classid = 'pg_namespace'::regclass AND oid = d.objid
	UNION ALL SELECT 'TABLE', relacl, CASE relkind WHEN 'S' THEN 's' ELSE 'r' END, relowner FROM pg_class
		WHERE d.classid = 'pg_class'::regclass AND oid = d.objid) m(word, acl, kind, owner)
CROSS JOIN LATERAL (SELECT coalesce(
	(SELECT initprivs FROM pg_init_privs WHERE objoid = d.objid AND classoid = d.classid AND objsubid = 0),
	acldefault(m.kind::"char", m.owner)) WHERE m.acl IS NOT NULL OFFSET 0) initial(acl)
CROSS JOIN LATERAL (
	SELECT grantee, privilege_type, is_grantable, bool_and(now) AS granted FROM (
		SELECT *, true FROM aclexplode(m.acl) UNION ALL SELECT *, false FROM aclexplode(initial.acl)
	) a(grantor, grantee, privilege_type, is_grantable, now)
	WHERE grantee <> m.owner GROUP BY 1, 2, 3 HAVING bool_and(now) = bool_or(now)) x
CROSS JOIN LATERAL pg_identify_object(d.classid, d.objid, 0) i
CROSS JOIN LATERAL (SELECT grantee,
	format('GRANT %s ON %s %s TO %s%s', x.privilege_type, m.word, i.identity, grantee,
		CASE WHEN x.is_grantable THEN ' WITH GRANT OPTION' END) AS give,
	format('REVOKE %s ON %s %s FROM %s', x.privilege_type, m.word, i.identity, grantee) AS take
	FROM (SELECT CASE x.grantee WHEN 0 THEN 'PUBLIC' ELSE x.grantee::regrole::text END) g(grantee)) s
WHERE e.oid >= 16384

{{- define "members"}}
	SELECT format('OPERATOR %s %s', amopstrategy, amopopr::regoperator) || coalesce((
		SELECT format(' FOR ORDER BY %s.%I', opfnamespace::regnamespace, opfname)
		FROM pg_opfamily WHERE oid = amopsortfamily), '')
	FROM pg_depend JOIN pg_amop a ON classid = a.tableoid AND objid = a.oid WHERE {{.}}
	UNION ALL
	SELECT format('FUNCTION %s (%s, %s) %s', amprocnum, amproclefttype::regtype, amprocrighttype::regtype,
		amproc::regprocedure)
	FROM pg_depend JOIN pg_amproc a ON classid = a.tableoid AND objid = a.oid WHERE {{.}}
{{- end}}
