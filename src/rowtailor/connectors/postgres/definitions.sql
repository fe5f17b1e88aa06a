-- Each of an array of table ids, with its definitions.Definition as JSON.
WITH RECURSIVE tree AS (
    SELECT oid AS root, oid, '{}'::bigint[] AS attached_by, true AS is_made_as_partition,
           '[]'::jsonb AS bounds
    FROM pg_class WHERE oid = ANY (%(oids)s::oid[])
    UNION ALL
    SELECT root, c.oid, attached_by || i.xmin::text::bigint,
           -- ATTACH PARTITION writes the row of every column again, and nothing writes that of ctid.
           EXISTS (
               SELECT FROM pg_attribute own JOIN pg_attribute fixed USING (attrelid)
               WHERE attrelid = c.oid AND own.attnum > 0 AND NOT own.attisdropped AND fixed.attnum = -1
                   AND own.xmin = fixed.xmin AND own.cmin = fixed.cmin
           ) AND (is_made_as_partition OR age(i.xmin) < age(parent.xmin)),
           bounds || jsonb_build_array(jsonb_build_array(ARRAY(
               SELECT CASE WHEN opcdefault AND collisdeterministic IS NOT FALSE THEN coalesce(in_root.attnum, 0) ELSE 0 END
               FROM pg_partitioned_table, unnest(partattrs::int2[], partclass::oid[], partcollation::oid[])
                   WITH ORDINALITY AS k (number, class, collation_id, place)
               JOIN pg_opclass o ON o.oid = class LEFT JOIN pg_collation l ON l.oid = collation_id
               LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (tree.oid, number)
               LEFT JOIN pg_attribute in_root ON (in_root.attrelid, in_root.attname) = (root, a.attname)
               WHERE partrelid = tree.oid ORDER BY place
           ), pg_get_expr(c.relpartbound, 0)))
    FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid AND NOT i.inhdetachpending
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
    LEFT JOIN pg_inherits parent ON parent.inhrelid = tree.oid
), leaves AS (
    SELECT root, string_agg(DISTINCT concat(relreplident, relpersistence), '') AS identities,
           array_agg(c.oid) AS oids,
           jsonb_object_agg(c.oid, jsonb_build_object(
               'name', c.oid::regclass::text, 'file', relfilenode::bigint, 'toast', reltoastrelid::bigint,
               'columns', (SELECT left(md5(coalesce(string_agg(xmin::text, ' ' ORDER BY attnum), '')), 12)
                           FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
               'identity_version', CASE relreplident WHEN 'd' THEN c.xmin::text::bigint ELSE 0 END,
               'attached_by', attached_by, 'is_made_as_partition', is_made_as_partition, 'bounds', bounds
           )) AS storage
    FROM tree JOIN pg_class c USING (oid) WHERE relkind = 'r' GROUP BY root
), ancestors AS (
    SELECT oid AS root, oid FROM pg_class WHERE oid = ANY (%(oids)s::oid[])
    UNION ALL
    SELECT root, inhparent FROM ancestors JOIN pg_inherits ON inhrelid = ancestors.oid
    JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
), families AS (
    SELECT root, array_agg(oid) AS oids FROM ancestors GROUP BY root
)
SELECT c.oid, json_build_object(
    'name', n.nspname || '.' || c.relname,
    'name_version', (SELECT xmin::text::bigint FROM pg_type WHERE oid = c.reltype),
    'settings', left(md5(concat(identities, c.relacl, n.nspacl, c.relrowsecurity, (
        SELECT string_agg(concat(' ', indkey, indisprimary, indisreplident, indisvalid, indimmediate), '' ORDER BY indexrelid)
        FROM pg_index WHERE indrelid = c.oid AND indisunique
    ))), 12),
    'unique_indexes', (
        SELECT coalesce(json_agg(json_build_array((indkey::int2[])[:indnkeyatts - 1], ARRAY(
            SELECT indexrelid::bigint
            UNION SELECT relfilenode::bigint FROM pg_class WHERE oid = indexrelid AND relfilenode <> 0
            UNION SELECT oid::bigint FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u')
            ORDER BY 1
        )) ORDER BY indexrelid), '[]')
        FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL
    ),
    'children', ARRAY(
        WITH RECURSIVE below AS (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid AND c.relkind = 'r'
            UNION SELECT i.inhrelid FROM below JOIN pg_inherits i ON i.inhparent = below.inhrelid
        ) SELECT inhrelid::bigint FROM below ORDER BY 1
    ),
    'memberships', ARRAY(SELECT oid::bigint FROM (
        SELECT publication.oid WHERE publication.puballtables
        -- OFFSET keeps the planner from going through all of the publication's tables for each one.
        UNION SELECT oid FROM (SELECT * FROM pg_publication_rel WHERE prrelid = ANY (family.oids) OFFSET 0) r
        WHERE prpubid = publication.oid
        {in_schemas}
    ) memberships ORDER BY 1),
    'is_listed', listed.oid IS NOT NULL,
    -- By way of JSON, since PostgreSQL 14 has no such columns.
    'restriction', coalesce(md5(nullif(concat(to_jsonb(listed) ->> 'prqual', to_jsonb(listed) ->> 'prattrs'), '')), ''),
    'columns', (
        SELECT coalesce(json_object_agg(attnum, json_build_array(attname, a.xmin::text::bigint, atttypid::bigint,
            CASE WHEN c.relkind = 'r' THEN atthasmissing ELSE EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = ANY (leaves.oids) AND attname = a.attname AND atthasmissing
            ) END)), '{}')
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    ),
    'storage', coalesce(storage, '{}')
)::text
FROM families family JOIN pg_class c ON c.oid = family.root JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN leaves USING (root)
LEFT JOIN pg_publication publication ON pubname = %(publication)s
LEFT JOIN pg_publication_rel listed ON (listed.prpubid, listed.prrelid) = (publication.oid, c.oid)
