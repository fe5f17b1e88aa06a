-- The fields of catalog.Table, for each of an array of table ids.
WITH RECURSIVE decimal_types AS (
    SELECT base::regtype::oid AS oid, base FROM unnest(ARRAY['numeric', 'money']) base
    UNION SELECT t.oid, d.base FROM pg_type t JOIN decimal_types d ON d.oid IN (t.typbasetype, t.typelem)
)
SELECT c.oid, n.nspname AS schema, c.relname AS relation,
       format('%%I.%%I', n.nspname, c.relname) AS sql_name, columns.*, leaves.*,
       coalesce(indexes.key, '[]') AS key, indexes.key_flaw,
       coalesce(indexes.unique_keys, '[]') AS unique_keys,
       c.relkind = 'p' AS is_partitioned,
       c.relkind = 'r' AND c.relhassubclass AS has_children,
       ARRAY(
           SELECT u.oid::regclass::text FROM pg_class u
           WHERE u.relpersistence <> 'p'
               AND u.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))
           ORDER BY 1
       ) AS unlogged,
       pg_has_role(c.relowner, 'USAGE') AS is_owned,
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS is_readable,
       row_security_active(c.oid) AS hides_rows
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
-- Debezium takes the primary key, or the first unique index without an expression in JDBC's order.
CROSS JOIN LATERAL (
    SELECT (array_agg(to_jsonb(key) ORDER BY rank))[1] AS key,
           (array_agg(flaw ORDER BY rank))[1] AS key_flaw,
           jsonb_agg(key[:indnkeyatts]) FILTER (WHERE flaw IS NULL) AS unique_keys
    FROM (
        SELECT members.key, i.indnkeyatts, (NOT i.indisprimary, NOT i.indisclustered, x.relname) AS rank,
               CASE WHEN i.indpred IS NOT NULL THEN 'is unique among some rows only'
                    WHEN NOT i.indimmediate THEN 'is deferrable'
                    WHEN NOT i.indisvalid THEN 'is that of an invalid index'
                    -- By way of JSON, since PostgreSQL 14 has no such column.
                    WHEN members.has_nulls AND NOT to_jsonb(i) @> '{"indnullsnotdistinct": true}'
                        THEN 'may be null'
               END AS flaw
        FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid, LATERAL (
            SELECT array_agg(a.attname::text ORDER BY place) AS key,
                   bool_or(NOT a.attnotnull AND place <= i.indnkeyatts) AS has_nulls
            FROM unnest(i.indkey) WITH ORDINALITY AS u(attnum, place), pg_attribute a
            WHERE (a.attrelid, a.attnum) = (c.oid, u.attnum)
                AND (place <= i.indnkeyatts OR NOT i.indisprimary)
        ) members
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indexprs IS NULL
    ) each_index
) indexes,
LATERAL (
    SELECT coalesce(array_agg(name ORDER BY attnum), '{}') AS columns,
           coalesce(array_agg(name) FILTER (WHERE atttypid IN (SELECT oid FROM decimal_types)), '{}') AS decimal_columns,
           coalesce(array_agg(name) FILTER (WHERE atttypid IN (SELECT oid FROM decimal_types WHERE base = 'money')), '{}') AS money_columns,
           coalesce(array_agg(name) FILTER (WHERE attgenerated <> ''), '{}') AS generated_columns,
           coalesce(array_agg(name) FILTER (WHERE attgenerated = 'v'), '{}') AS virtual_columns
    FROM (SELECT attname::text AS name, * FROM pg_attribute) a
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
) columns,
-- Partitions have their own replica identities, and the narrowest is all that can be relied on.
LATERAL (
    SELECT min(carried) FILTER (WHERE relreplident <> 'f') AS identity,
           coalesce(array_agg(name) FILTER (WHERE relreplident <> 'f' AND carried = '{}'), '{}') AS without_identity,
           sum(size)::bigint AS estimated_rows
    FROM (
        SELECT l.relreplident, l.oid::regclass::text AS name,
               CASE WHEN reltuples > 0 THEN reltuples ELSE pg_stat_get_live_tuples(l.oid) END AS size, ARRAY(
            SELECT a.attname::text FROM pg_index i JOIN pg_attribute a
                ON a.attrelid = l.oid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
            WHERE i.indrelid = l.oid AND i.indimmediate AND i.indisvalid
                AND CASE l.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
            ORDER BY 1
        ) AS carried
        FROM pg_class l
        WHERE l.relkind = 'r'
            AND l.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))
    ) leaf
) leaves
WHERE c.oid = ANY (%s::oid[])
ORDER BY 2, 3
