"""The captured tables by identity: all that the catalog shows of DDL which changes their rows.

PostgreSQL decodes no DDL, so two of these pictures are compared instead. A *version* is the `xmin`
of a row of the catalog. It shows a change that was undone again, too. Reading one locks no table.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
import psycopg

from rowtailor.capture.checks import SAMPLED_ROWS
from rowtailor.connectors.postgres.connection import Connection, fetch_value, is_transient

_POSTGRES_15 = 150000
_DEFINITIONS = Path(__file__).with_name("definitions.sql").read_bytes()
_IN_SCHEMAS = b"""
    UNION SELECT n.oid FROM pg_publication_namespace n
    WHERE pnpubid = publication.oid
        AND pnnspid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY (family.oids))
"""
_PUBLICATION = """
    SELECT oid, xmin::text::bigint, pubinsert AND pubupdate AND pubdelete AND pubtruncate
    FROM pg_publication WHERE pubname = %s
"""
# The text of a value depends on the enums and the composite types anywhere inside its type.
_TYPES = """
    WITH RECURSIVE inside AS (
        SELECT type, type AS member FROM unnest(%s::oid[]) type
        UNION SELECT type, next FROM inside JOIN pg_type t ON t.oid = member, LATERAL (
            VALUES (typbasetype), (typelem)
            UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
            UNION SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        ) members (next) WHERE next <> 0
    )
    SELECT type, e.oid, e.xmin::text FROM inside JOIN pg_enum e ON enumtypid = member
    UNION ALL
    SELECT type, member, string_agg(attnum || ':' || atttypid, ' ' ORDER BY attnum)
    FROM inside JOIN pg_type t ON t.oid = member
    JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 GROUP BY 1, 2
"""
# Any change to a column rewrites its row in pg_attribute. PostgreSQL 14 has no row filters or
# column lists, so those are read by way of JSON.
_VERSIONS = """
    SELECT c.oid, md5(concat_ws('/', relnamespace::regnamespace, relname, relreplident,
        (SELECT string_agg(attnum || ':' || xmin, ' ' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
        (SELECT string_agg(concat(indexrelid, indisvalid, indisreplident), ' ' ORDER BY indexrelid)
         FROM pg_index WHERE indrelid = c.oid AND indisunique),
        (SELECT string_agg(nullif(concat(j ->> 'prqual', j ->> 'prattrs'), ''), ' ' ORDER BY r.oid)
         FROM pg_publication_rel r, to_jsonb(r) j WHERE prrelid = c.oid)
    ))
    FROM pg_class c WHERE c.oid = ANY (%s::oid[])
"""
FIRST_USER_OID = 16384
_NOT_TEMPORARY = "NOT IN (SELECT oid FROM pg_class WHERE relpersistence = 't')"
_WATCHED = (
    f"pg_class WHERE oid >= {FIRST_USER_OID} AND relpersistence <> 't'",
    f"pg_attribute WHERE attrelid >= {FIRST_USER_OID} AND attnum > 0 AND attrelid {_NOT_TEMPORARY}",
    f"pg_index WHERE indisunique AND indrelid {_NOT_TEMPORARY}",
    *("pg_namespace", "pg_inherits", "pg_enum", "pg_publication", "pg_publication_rel"),
)


class Column(msgspec.Struct, frozen=True, array_like=True):
    name: str
    version: int
    type: int
    has_default: bool
    """Whether it was added with a default that the older rows show without holding it."""


class Bound(msgspec.Struct, frozen=True, array_like=True):
    columns: list[int]
    """The numbers, in the captured table, of the partition key's columns. 0 is an expression,
    or a column that is compared in a way of its own."""
    text: str
    """As in `FOR VALUES IN (1, 2)`."""
    is_negated: bool = False
    """Whether the partition's rows are all outside this bound, which is another partition's."""


class Storage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A table that holds rows: the captured one, or one of its partitions."""

    name: str = ""
    file: int = 0
    toast: int = 0
    columns: str = ""
    """A digest of its columns' versions."""
    identity_version: int = 0
    """0 unless its replica identity is the default. Otherwise it changes if that does."""
    attached_by: list[int] = []
    """The versions of its links to the captured table."""
    is_made_as_partition: bool = False
    """Whether no row can have come into it before it was a partition of the captured table."""
    bounds: list[Bound] = []


class UniqueIndex(msgspec.Struct, frozen=True, array_like=True):
    columns: list[int]
    ids: list[int]
    """Those of the index, its file and its constraint. Whatever rebuilds it keeps one of them."""


class Definition(msgspec.Struct, frozen=True):
    name: str
    name_version: int
    """It changes with the table's name, schema or owner."""
    settings: str
    """A digest of what decides whether it can be captured, such as its keys and privileges."""
    children: list[int]
    """The tables that inherit from it, at any depth."""
    memberships: list[int]
    """The OIDs of the catalog's rows that put it into the publication."""
    is_listed: bool
    """Whether the publication names it. PostgreSQL then refuses to make it unlogged."""
    restriction: str
    """A digest of its row filter and column list, or empty."""
    columns: dict[int, Column]
    storage: dict[int, Storage]
    unique_indexes: list[UniqueIndex] = []


class PublicationVersion(msgspec.Struct, frozen=True, array_like=True):
    oid: int
    version: int
    has_all_operations: bool


class Catalog(msgspec.Struct, frozen=True):
    publication: PublicationVersion | None = None
    tables: dict[int, Definition] = {}
    types: dict[int, dict[int, str]] = {}
    """For each type of a column, the versions of the enum labels and composite types in it."""


def read_catalog(connection: Connection, publication: str, oids: Iterable[int]) -> Catalog:
    has_schemas = connection.info.server_version >= _POSTGRES_15
    query = _DEFINITIONS.replace(b"{in_schemas}", _IN_SCHEMAS if has_schemas else b"")
    types: dict[int, dict[int, str]] = defaultdict(dict)
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        rows = connection.execute(query, {"oids": list(oids), "publication": publication})
        tables = {oid: msgspec.json.decode(text, type=Definition) for oid, text in rows}
        used = {column.type for table in tables.values() for column in table.columns.values()}
        for type_, member, version in connection.execute(_TYPES, [list(used)]):
            types[type_][member] = version
        found = connection.execute(_PUBLICATION, [publication]).fetchone()
    return Catalog(PublicationVersion(*found) if found else None, tables, dict(types))


def read_versions(connection: Connection, oids: Iterable[int]) -> dict[int, str]:
    """A text for each table, which changes with its name, columns, keys or published part."""
    return dict(connection.execute(_VERSIONS, [list(oids)]).fetchall())


def read_digest(connection: Connection) -> tuple[str, int]:
    """One cheap query, whose result changes with any DDL that `read_catalog` could show.

    Also gives the oldest running transaction. No DDL that is yet to show has an older one.
    """
    has_schemas = connection.info.server_version >= _POSTGRES_15
    sums = (
        f"(SELECT concat(count(*), ':', sum(xmin::text::bigint)) FROM {rows})"
        for rows in (*_WATCHED, *["pg_publication_namespace"] * has_schemas)
    )
    query = (
        f"SELECT concat_ws(' ', {', '.join(sums)}), pg_snapshot_xmin(pg_current_snapshot())::text"
    )
    ((digest, xid),) = connection.execute(query.encode())
    return digest, int(xid)


def has_older_row(connection: Connection, table: str, xid: int) -> bool:
    """Whether a table has a row that was written before this transaction. False if in doubt.

    VACUUM FULL keeps a row's `xmin`. ALTER TABLE writes each row anew, and TRUNCATE leaves none.
    """
    query = f"""
        SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint - {xid} < 2 ^ 30 AND EXISTS (
            SELECT FROM (SELECT xmin FROM ONLY {table} LIMIT {SAMPLED_ROWS}) sample
            WHERE age(xmin) > age('{xid % 2**32}'::xid)
        )
    """
    try:
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '2s'")
            return bool(fetch_value(connection, query.encode()))
    except psycopg.Error as error:
        if is_transient(connection, error):
            raise
        return False
