"""Failover slots, and what else a pipeline needs to go on at a promoted standby."""

from collections.abc import Iterator

from psycopg.rows import namedtuple_row

from rowtailor.capture.checks import source_problem
from rowtailor.connectors.postgres.connection import Connection, connect
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.replication import POSTGRES_17, Slot
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError

_PRIMARY = """
    WITH awaited AS (
        SELECT trim(name, ' "') AS name FROM
        unnest(string_to_array(current_setting('synchronized_standby_slots', true), ',')) name
    )
    SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical') OR EXISTS (
               SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL
           ) AS has_standbys,
           EXISTS (SELECT FROM awaited) AS waits,
           ARRAY(
               SELECT name FROM awaited
               EXCEPT SELECT slot_name::text FROM pg_replication_slots WHERE active
           ) AS absent
"""
_STANDBY = """
    SELECT pg_is_in_recovery(), array_remove(ARRAY[
        CASE WHEN NOT current_setting('sync_replication_slots')::bool
             THEN 'sync_replication_slots = on' END,
        CASE WHEN NOT current_setting('hot_standby_feedback')::bool
             THEN 'hot_standby_feedback = on' END,
        CASE WHEN current_setting('wal_level') <> 'logical' THEN 'wal_level = logical' END,
        CASE WHEN current_setting('primary_slot_name') = '' THEN 'a primary_slot_name' END
    ], NULL), EXISTS (
        SELECT FROM pg_replication_slots
        WHERE slot_name = %s AND synced AND NOT temporary AND invalidation_reason IS NULL
    )
"""
_ON_EACH_STANDBY = (
    "Each standby needs sync_replication_slots = on, hot_standby_feedback = on, a"
    " primary_slot_name, and a dbname in primary_conninfo."
)


def enable_failover(options: PostgresOptions, name: str) -> None:
    """Only a replication connection can alter a slot."""
    with connect(options, may_be_away=True, to_replicate=True) as connection:
        connection.execute(f'ALTER_REPLICATION_SLOT "{name}" (FAILOVER true)'.encode())


def check_primary(
    connection: Connection, options: PostgresOptions, slot: Slot | None
) -> Iterator[Diagnostic]:
    with connection.cursor(row_factory=namedtuple_row) as cursor:
        server = next(cursor.execute(_PRIMARY))._asdict()
    if server["absent"] and (not options.slot or (slot and slot.is_failover)):
        yield _to_warning(
            f"No change is sent until a standby reads the slot {', '.join(server['absent'])}.",
            "Start that standby, or take its slot out of synchronized_standby_slots.",
        )
    if not (server["has_standbys"] or options.addresses[1:]):
        return
    if connection.info.server_version < POSTGRES_17:
        yield _to_warning(
            "Before PostgreSQL 17 no slot follows a failover. After one, a mirror is read again,"
            " and a pipeline with another sink stops.",
            "To go on without that, upgrade the servers.",
        )
        return
    if options.slot and slot and not slot.is_failover:
        yield _to_warning(
            f'The slot "{options.slot}" is not a failover slot, so no standby has a copy of it.',
            f"On a replication connection, run: ALTER_REPLICATION_SLOT {options.slot} (FAILOVER);",
        )
    if not server["waits"]:
        yield _to_warning(
            "Changes can be delivered before a standby has them, and a failover would undo them.",
            "List the standbys' slots in synchronized_standby_slots on the primary. "
            + _ON_EACH_STANDBY,
        )


def check_standbys(options: PostgresOptions, slot: str, *, has_slot: bool) -> Iterator[Diagnostic]:
    """Ask each of the listed hosts."""
    for host, port in options.addresses if options.addresses[1:] else ():
        try:
            with connect(options.at(host, port)) as connection:
                if connection.info.server_version < POSTGRES_17:
                    continue
                ((is_standby, lacking, has_copy),) = connection.execute(_STANDBY, [slot])
        except RowtailorError as error:
            yield _to_warning(error.message, "A failover to it needs the same login and TLS.")
            continue
        standby = f"The standby at {host}:{port}"
        if is_standby and lacking:
            yield _to_warning(f"{standby} keeps no copy of slots.", f"Set {', '.join(lacking)}.")
        elif is_standby and has_slot and not has_copy:
            yield _to_warning(
                f'{standby} has no usable copy of the slot "{slot}" yet.',
                "Run the pipeline for a minute. If that does not help, see the standby's log.",
            )


def _to_warning(message: str, fix: str) -> Diagnostic:
    return source_problem(Code.UNSAFE_FAILOVER, message, fix, "host")
