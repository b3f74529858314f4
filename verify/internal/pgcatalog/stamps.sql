-- A row's place and writer change whenever the row does. A relation's stamp is a hash of those, over each row
-- that its description is made from: its own, and those of the objects that it names. A relation that names
-- an object with no hash here gets no stamp. Nor does a parent or a child, which its whole family describes.
WITH parts(class, id, relation, place, writer) AS (
	SELECT c.tableoid, c.oid, coalesce(i.indrelid, c.oid), c.ctid, c.xmin
	FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid WHERE c.oid >= 16384
	UNION ALL SELECT tableoid, oid, adrelid, ctid, xmin FROM pg_attrdef
	UNION ALL SELECT tableoid, oid, conrelid, ctid, xmin FROM pg_constraint WHERE conrelid >= 16384
	UNION ALL SELECT tableoid, oid, tgrelid, ctid, xmin FROM pg_trigger
	UNION ALL SELECT tableoid, oid, ev_class, ctid, xmin FROM pg_rewrite WHERE ev_class >= 16384
	UNION ALL SELECT tableoid, oid, polrelid, ctid, xmin FROM pg_policy
	UNION ALL SELECT tableoid, oid, stxrelid, ctid, xmin FROM pg_statistic_ext
), hashes(class, id, hash) AS (
	SELECT class, id, sum(hashtidextended(place, writer::text::int8 + (source::int8 << 32)) >> 20) FROM (
		SELECT 'pg_class'::regclass::oid, * FROM (
			SELECT relation, class, place, writer FROM parts
			UNION ALL SELECT relation, o.tableoid, o.ctid, o.xmin
				FROM pg_attribute o JOIN parts ON (class, id) = ('pg_class'::regclass, attrelid) WHERE attnum > 0
			UNION ALL SELECT relation, o.tableoid, o.ctid, o.xmin
				FROM pg_description o JOIN parts ON (class, id) = (classoid, objoid)
			UNION ALL SELECT c.oid, o.tableoid, o.ctid, o.xmin
				FROM pg_class c JOIN pg_class o ON o.oid = c.reltoastrelid
			UNION ALL SELECT indrelid, tableoid, ctid, xmin FROM pg_index
			UNION ALL SELECT seqrelid, tableoid, ctid, xmin FROM pg_sequence) of_relations
		UNION ALL SELECT tableoid, oid, tableoid, ctid, xmin FROM pg_namespace
		UNION ALL SELECT tableoid, oid, tableoid, ctid, xmin FROM pg_proc WHERE oid >= 16384
		UNION ALL SELECT tableoid, oid, tableoid, ctid, xmin FROM pg_type
			WHERE oid >= 16384 AND typtype IN ('b', 'e') AND typelem = 0
		UNION ALL SELECT 'pg_type'::regclass, enumtypid, tableoid, ctid, xmin FROM pg_enum
	) rows(class, id, source, place, writer) GROUP BY 1, 2
), terms(relation, hash) AS (
	SELECT id, hash FROM hashes WHERE class = 'pg_class'::regclass
	UNION ALL
	SELECT user_.relation, h.hash + hashtidextended(d.ctid, d.xmin::text::int8)
	FROM pg_depend d JOIN parts user_ ON (user_.class, user_.id) = (d.classid, d.objid)
	LEFT JOIN parts used ON (used.class, used.id) = (d.refclassid, d.refobjid)
	LEFT JOIN hashes h ON h.id = coalesce(used.relation, d.refobjid)
		AND h.class = CASE WHEN used.relation IS NULL THEN d.refclassid ELSE 'pg_class'::regclass END
	WHERE used.relation IS DISTINCT FROM user_.relation
	UNION ALL SELECT unnest(ARRAY[inhrelid, inhparent]), NULL FROM pg_inherits
)
-- Any description may also hold the name of a schema or a role, or depend on how money is printed.
SELECT c.oid, CASE WHEN c.relkind IN ('r', 'v', 'm', 'S') AND count(hash) = count(*) THEN sum(hash) || (
	SELECT md5(concat(current_user, 1::money, (SELECT array_agg((oid, nspname) ORDER BY oid) FROM pg_namespace),
		(SELECT array_agg((oid, rolname) ORDER BY oid) FROM pg_roles)))) END
FROM pg_class c JOIN terms ON relation = c.oid
WHERE c.oid >= 16384 AND c.relkind NOT IN ('i', 'I', 't') GROUP BY c.oid, c.relkind
