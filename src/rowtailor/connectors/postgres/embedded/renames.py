"""Guards hidden columns against a fault of Debezium's.

Under a name that is not on its list, Debezium goes on reading a table by the columns that it had
before. If one has been dropped, the values after it shift, and a hidden one gets another's name.
"""

from collections.abc import Generator
from contextlib import closing

from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.native import pgoutput, walsender
from rowtailor.connectors.postgres.native.session import open_session
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch

_NAMES_AND_DROPS = """
    SELECT c.oid, relnamespace, relname, count(*) FILTER (WHERE attisdropped)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE c.oid = ANY (%s::oid[]) GROUP BY 1, 2, 3 ORDER BY 1
"""


class RenameGuard:
    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._oids = [
            table.oid
            for table in context.tables
            if any(map(context.pipeline.hiding_in(table.name), table.columns))
        ]
        self._tables = self._read_tables()

    def require_no_change(self) -> None:
        """Call this before each batch. After a restart, `check_backlog` checks the rest."""
        if self._oids and self._read_tables() != self._tables:
            raise Outage("A table was renamed or lost a column, so capture starts anew.")

    def check_backlog(self) -> Generator[Batch, None, None]:
        """Look through the slot for a table that lost a column while it had another name."""
        context = self._context
        if not self._oids or not context.history.has_drop_since(context.state.lsn or 0):
            return
        listed, columns = {table.name for table in context.tables}, {}
        end = replication.emit_marker(context.connection)
        with closing(_messages_before(context.options, context.state, end)) as messages:
            for message in messages:
                if isinstance(message, Batch):
                    yield message
                elif pgoutput.read_header(message)[1] == pgoutput.RELATION:
                    relation = pgoutput.read_relation(message)
                    names = [column.name for column in relation.columns]
                    if relation.name in listed:
                        columns[relation.oid] = names
                    elif columns.get(relation.oid, names) != names:
                        raise RowtailorError(
                            f"A table's columns changed while it was named {relation.name}, and"
                            " Debezium would mix up its values.",
                            "Write `engine: native` for one run, or run `rowtailor reset`.",
                        )
        replication.read_released_slot(context.connection, context.state.slot)

    def _read_tables(self) -> list[tuple[object, ...]]:
        return self._context.connection.execute(_NAMES_AND_DROPS, [self._oids]).fetchall()


def _messages_before(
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
