-- The fields of layout.Layout, for each of an array of table ids. It locks none of the tables.
WITH RECURSIVE parts AS (
    SELECT oid AS root, oid, relkind, relfilenode, reltuples FROM pg_class WHERE oid = ANY (%s::oid[])
    UNION ALL
    SELECT root, c.oid, c.relkind, c.relfilenode, c.reltuples
    FROM parts JOIN pg_inherits ON inhparent = parts.oid
    JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
), tables AS (
    SELECT root, array_agg(oid) AS parts,
           md5(string_agg(relfilenode::text, ' ' ORDER BY oid)) AS files,
           -- Until it is analysed, a table has no reltuples.
           sum(CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE pg_stat_get_live_tuples(oid) END)
               FILTER (WHERE relkind = 'r')::bigint AS estimated_rows
    FROM parts GROUP BY root
)
SELECT root AS oid, parts, files, estimated_rows,
       (SELECT md5(string_agg(attnum || ':' || xmin, ' ' ORDER BY attnum))
        FROM pg_attribute WHERE attrelid = root AND attnum > 0) AS columns,
       (SELECT coalesce(jsonb_agg(jsonb_build_array(names, types, schemas, casts, NOT indimmediate) ORDER BY indexrelid), '[]')
        FROM pg_index i, LATERAL (
            SELECT array_agg(attname::text ORDER BY place) AS names,
                   string_agg(concat_ws(':', attnum, atttypid, attcollation), ' ' ORDER BY place) AS types,
                   array_agg(DISTINCT opcnamespace::regnamespace::text) AS schemas,
                   -- The server cannot tell which type of record a text is.
                   array_agg(CASE WHEN opcintype = 'record'::regtype THEN format('::%%s.%%I', typnamespace::regnamespace, typname)
                                  ELSE '' END ORDER BY place) AS casts,
                   -- An index that is descending throughout (option 3) is read backwards.
                   (bool_and(option = 0) OR bool_and(option = 3))
                   AND bool_and(opcdefault AND collation_id = attcollation AND attnotnull
                                AND amname = 'btree' AND has_schema_privilege(opcnamespace, 'USAGE')
                                AND (opcintype <> 'record'::regtype OR has_schema_privilege(typnamespace, 'USAGE'))) AS is_in_order
            FROM unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[], i.indoption::int2[])
                WITH ORDINALITY AS k (number, class, collation_id, option, place)
            JOIN pg_attribute ON (attrelid, attnum) = (root, number) JOIN pg_type t ON t.oid = atttypid
            JOIN pg_opclass o ON o.oid = class JOIN pg_am m ON m.oid = opcmethod
        ) key
        WHERE indrelid = root AND indisunique AND indisvalid
            AND indpred IS NULL AND indexprs IS NULL AND is_in_order) AS indexes
FROM tables
