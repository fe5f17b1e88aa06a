"""Ties Debezium's snapshot to an exact LSN, so that the stream repeats and misses no change.

Java steps have to see the rows, so this engine cannot use the native engine's chunks.
"""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from uuid import uuid4

from psycopg import sql

from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.native import pgoutput, walsender
from rowtailor.connectors.postgres.native.session import open_session, run_command
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch

log = logging.getLogger(__name__)

_IS_REWRITTEN = """
    SELECT bool_or(relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) FROM pg_class
    WHERE relkind = 'r' AND oid IN (
        SELECT coalesce(relid::oid, root)
        FROM unnest(%s::oid[]) root LEFT JOIN pg_partition_tree(root) ON true
    )
"""
# The catalog's rows are as of the snapshot, while these two functions see the current names.
_IS_RENAMED = """
    SELECT bool_or(
        to_regclass(name)::oid IS DISTINCT FROM t.oid
        OR (pg_identify_object_as_address('pg_class'::regclass, t.oid, attnum)).object_names[3]
            IS DISTINCT FROM attname::text
    )
    FROM unnest(%s::oid[], %s::text[]) AS t (oid, name)
    JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
"""


def begin(connection: Connection, options: PostgresOptions) -> Generator[Batch, None, int]:
    """Begin a transaction that sees the database as of one LSN, and give that LSN.

    Only creating a slot exports a snapshot with a known LSN. That slot is dropped at once.
    """
    name = f"rowtailor_snapshot_{uuid4().hex}"
    log.info("Creating the slot %s. This waits for open transactions.", name)
    with open_session(options, to_replicate=True) as exporter:
        command = f"CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
        result = yield from run_command(exporter, command)
        lsn, exported = (bytes(result.get_value(0, column) or b"").decode() for column in (1, 2))
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        connection.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(exported))
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def require_unchanged(connection: Connection, tables: Sequence[Table]) -> None:
    """Raise an `Outage` if a table was rewritten, truncated or renamed since the snapshot began.

    A rewritten table would look empty, and an old name could mean another table or column.
    """
    oids, names = [table.oid for table in tables], [table.sql_name for table in tables]
    is_rewritten = fetch_value(connection, _IS_REWRITTEN, oids)
    if is_rewritten or fetch_value(connection, _IS_RENAMED, oids, names):
        raise Outage("A table changed as its snapshot began, so that starts anew.")


def last_commit_before(
    options: PostgresOptions, state: PostgresState, lsn: int
) -> Generator[Batch, None, int | None]:
    """The end LSN of the last commit before `lsn`. A later transaction must exist."""
    last = None
    with closing(messages_before(options, state, lsn)) as messages:
        for message in messages:
            if isinstance(message, Batch):
                yield message
            elif pgoutput.read_header(message)[1] == pgoutput.COMMIT:
                last = pgoutput.read_commit(message)[1]
    return last


def messages_before(
    options: PostgresOptions, state: PostgresState, lsn: int
) -> Generator[Batch | memoryview, None, None]:
    """The slot's messages before `lsn`, with an idle batch after each read. The slot stays put."""
    with (
        open_session(options, to_replicate=True) as connection,
        closing(walsender.Walsender(connection)) as sender,
    ):
        yield from sender.start(state.slot, state.publication, state.lsn or 0)
        while True:
            for message in sender.read()[0]:
                kind = pgoutput.read_header(message)[1] if message[0] == walsender.DATA else None
                if kind is None:
                    sender.answer(message)
                elif kind == pgoutput.BEGIN and pgoutput.read_begin(message)[0] >= lsn:
                    return
                else:
                    yield message
            yield Batch([])
