"""Slots, publications and positions on the server."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from psycopg import sql
from psycopg.rows import class_row

from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.diagnostics import RowtailorError
from rowtailor.formats.reader import OWN_MESSAGE_PREFIX

POSTGRES_15, POSTGRES_17, POSTGRES_18 = 150000, 170000, 180000
LOG_END = """
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                ELSE pg_current_wal_insert_lsn() END - '0/0'
"""


@dataclass(frozen=True, slots=True)
class Slot:
    database: str | None
    plugin: str | None
    reader_pid: int | None
    is_lost: bool
    is_two_phase: bool
    is_failover: bool
    confirmed_lsn: int | None
    restart_lsn: int | None

    @property
    def condition(self) -> str:
        return "lost" if self.is_lost else "idle" if self.reader_pid is None else "being read"


@dataclass(frozen=True, slots=True)
class Publication:
    tables: list[str]
    skipped_operations: list[str]
    is_via_root: bool


def read_slot(connection: Connection, name: str) -> Slot | None:
    query = """
        SELECT database, plugin, active_pid AS reader_pid,
               wal_status IS NOT DISTINCT FROM 'lost' AS is_lost, two_phase AS is_two_phase,
               (to_jsonb(s) ->> 'failover')::bool IS TRUE AS is_failover,
               (confirmed_flush_lsn - '0/0')::bigint AS confirmed_lsn,
               (restart_lsn - '0/0')::bigint AS restart_lsn
        FROM pg_replication_slots s WHERE slot_name = %s
    """
    with connection.cursor(row_factory=class_row(Slot)) as cursor:
        return cursor.execute(query, [name]).fetchone()


def wait_for_slot(
    connection: Connection, name: str, is_ready: Callable[[Slot], bool], timeout_s: float
) -> Slot | None:
    """Wait until the slot is ready, is gone or the time is up, and give its last state."""
    deadline = time.monotonic() + timeout_s
    while (slot := read_slot(connection, name)) and not is_ready(slot):
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    return slot


def read_released_slot(connection: Connection, name: str) -> Slot | None:
    # The server takes a moment to notice that a killed reader is gone.
    return wait_for_slot(connection, name, lambda slot: slot.reader_pid is None, timeout_s=5)


def end_own_reader(connection: Connection, name: str, *, runs_debezium: bool) -> None:
    """The server keeps the slot for a reader that is paused or cut off, for a minute or more.

    Debezium names its own sessions, so unless we run it, such a reader is somebody else's.
    """
    query = """
        SELECT pg_terminate_backend(pid) FROM pg_replication_slots
        JOIN pg_stat_activity ON pid = active_pid AND database = datname
        WHERE slot_name = %s AND database = current_database() AND usename = session_user
            AND (application_name ~ '^rowtailor( [0-9a-f]+)?$'
                OR (%s AND application_name = 'Debezium Streaming'))
    """
    connection.execute(query, [name, runs_debezium])


def slot_sql(connection: Connection, name: str) -> str:
    """The query that creates a slot, and gives the LSN at which it starts."""
    failover = ", failover => true" if connection.info.server_version >= POSTGRES_17 else ""
    query = "SELECT lsn - '0/0' FROM pg_create_logical_replication_slot({}, 'pgoutput'{})"
    return sql.SQL(query).format(name, sql.SQL(failover)).as_string()


def drop_slot(connection: Connection, name: str) -> None:
    if (slot := read_released_slot(connection, name)) is None:
        return
    if slot.reader_pid is not None:
        message = f"The server's process {slot.reader_pid} is reading the slot {name}."
        raise RowtailorError(message, "Stop that reader first.")
    connection.execute("SELECT pg_drop_replication_slot(%s)", [name])


def drop_publication(connection: Connection, name: str) -> None:
    connection.execute(sql.SQL("DROP PUBLICATION IF EXISTS {}").format(sql.Identifier(name)))


def read_publication(connection: Connection, name: str) -> Publication | None:
    query = """
        SELECT ARRAY(
                   SELECT schemaname || '.' || tablename FROM pg_publication_tables t
                   WHERE t.pubname = p.pubname
               ) AS tables,
               array_remove(ARRAY[
                   CASE WHEN NOT pubinsert THEN 'insert' END,
                   CASE WHEN NOT pubupdate THEN 'update' END,
                   CASE WHEN NOT pubdelete THEN 'delete' END,
                   CASE WHEN NOT pubtruncate THEN 'truncate' END
               ], NULL) AS skipped_operations,
               pubviaroot AS is_via_root
        FROM pg_publication p WHERE pubname = %s
    """
    with connection.cursor(row_factory=class_row(Publication)) as cursor:
        return cursor.execute(query, [name]).fetchone()


def publication_sql(connection: Connection, name: str, tables: Sequence[Table]) -> sql.Composed:
    """The statement that makes a publication of these tables."""
    listed = _listed((table.schema, table.relation) for table in tables)
    settings = sql.SQL("publish_via_partition_root = true")
    if connection.info.server_version >= POSTGRES_18:
        # Without it, PostgreSQL 18 fails UPDATEs where the replica identity has such a column.
        settings = sql.SQL("publish_via_partition_root = true, publish_generated_columns = stored")
    statement = sql.SQL("CREATE PUBLICATION {} FOR TABLE {} WITH ({})")
    return statement.format(sql.Identifier(name), listed, settings)


def restore_settings(connection: Connection, name: str) -> None:
    settings = "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
    statement = sql.SQL("ALTER PUBLICATION {} SET ({})")
    connection.execute(statement.format(sql.Identifier(name), sql.SQL(settings)))


def republishing_sql(connection: Connection, name: str, tables: Sequence[Table]) -> sql.Composed:
    """The statements that make a publication cover exactly these tables.

    SET TABLE would do that too, but it would discard the row filters and column lists.
    """
    query = """
        SELECT n.nspname::text, c.relname::text
        FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
        JOIN pg_class c ON c.oid = r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE p.pubname = %s
    """
    listed = set(connection.execute(query, [name]))
    wanted = {(table.schema, table.relation) for table in tables}
    return sql.SQL("; ").join(
        sql.SQL("ALTER PUBLICATION {} {} TABLE {}").format(
            sql.Identifier(name), verb, _listed(sorted(names))
        )
        for verb, names in ((sql.SQL("DROP"), listed - wanted), (sql.SQL("ADD"), wanted - listed))
        if names
    )


def _listed(tables: Iterable[tuple[str, str]]) -> sql.Composed:
    return sql.SQL(", ").join(sql.SQL("ONLY {}").format(sql.Identifier(*name)) for name in tables)


def is_standby(connection: Connection) -> bool:
    return bool(fetch_value(connection, "SELECT pg_is_in_recovery()"))


def current_lsn(connection: Connection) -> int:
    return int(fetch_value(connection, "SELECT pg_current_wal_lsn() - '0/0'"))


def log_end(connection: Connection) -> int:
    """Every commit that a query has seen is before this, also one that is not flushed yet."""
    return int(fetch_value(connection, LOG_END))


def wait_for_open_transactions(connection: Connection) -> int:
    """Give an LSN after which only transactions commit that write nothing before this call."""
    xid = fetch_value(connection, "SELECT pg_current_xact_id()::text")
    query = "SELECT pg_snapshot_xmin(pg_current_snapshot()) > %s::xid8"
    while not fetch_value(connection, query, xid):
        time.sleep(0.2)
    return emit_marker(connection)


def replayed_lsn(connection: Connection) -> int:
    """Like `current_lsn`, but it works on a standby too."""
    query = """
        SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                    ELSE pg_current_wal_lsn() END - '0/0'
    """
    return int(fetch_value(connection, query))


def emit_marker(connection: Connection) -> int:
    """Commit a logical message and give its LSN. The stream gets it even if no table changes."""
    # Flush it locally so that it is decoded at once, but do not wait for a standby. It is one
    # statement, so that a paused process leaves no transaction open.
    query = """
        SELECT pg_logical_emit_message(true, %s::text, ''::text) - '0/0',
               set_config('synchronous_commit', 'local', true)
    """
    return int(fetch_value(connection, query, OWN_MESSAGE_PREFIX))
