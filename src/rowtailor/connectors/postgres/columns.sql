-- The fields of mapping.CatalogColumn, for each of the columns that the placeholder's query gives.
-- They may be a table's earlier columns, which it no longer has, of types that no longer exist.
WITH RECURSIVE domains AS (
    SELECT oid, typbasetype AS base, typtypmod AS modifier FROM pg_type WHERE typtype = 'd'
    UNION ALL
    SELECT d.oid, t.typbasetype, greatest(d.modifier, t.typtypmod)
    FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype = 'd'
), roots AS (
    SELECT d.* FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype <> 'd'
)
SELECT w.table_oid, w.name, w.type_oid,
       format_type(w.type_oid, w.modifier) AS database_type,
       coalesce(base.typname::text, '') AS type_name,
       coalesce(base.typtype::text, '') AS type_kind,
       greatest(w.modifier, roots.modifier, item_roots.modifier) AS modifier,
       CASE WHEN item.oid IS NULL THEN 0 ELSE greatest(a.attndims, own.typndims, 1) END AS dimensions,
       coalesce(item.typdelim::text, ',') AS delimiter,
       item_roots.oid IS NOT NULL AS has_domain_items,
       CASE WHEN base.typtype = 'e' THEN ARRAY(
           SELECT enumlabel::text FROM pg_enum WHERE enumtypid = base.oid ORDER BY enumsortorder
       ) END AS labels,
       (a.attnotnull OR own.typnotnull) IS NOT TRUE AS is_nullable,
       -- Only a generated column needs its table, and naming that is slow for a wide one.
       CASE WHEN own.typtype <> 'd' THEN
           pg_get_expr(d.adbin, CASE WHEN a.attgenerated = '' THEN 0 ELSE d.adrelid END)
       END AS default_sql,
       coalesce(a.attgenerated::text, '') AS generated
FROM ({}) AS w (table_oid, name, type_oid, modifier, place)
LEFT JOIN pg_attribute a ON (a.attrelid, a.attname, a.atttypid) = (w.table_oid, w.name::name, w.type_oid)
LEFT JOIN pg_type own ON own.oid = w.type_oid
LEFT JOIN roots ON roots.oid = w.type_oid
LEFT JOIN pg_type item ON item.typarray = coalesce(roots.base, w.type_oid)
LEFT JOIN roots item_roots ON item_roots.oid = item.oid
LEFT JOIN pg_type base ON base.oid = coalesce(item_roots.base, item.oid, roots.base, w.type_oid)
LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
ORDER BY w.table_oid, w.place
