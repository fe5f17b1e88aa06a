"""After a failover, a restore or the loss of its slot, a pipeline goes on, starts anew or stops."""

from collections.abc import Iterator, Sequence

from rowtailor.capture.checks import START_OVER, source_problem
from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import StoredState
from rowtailor.connectors.postgres import failover, gaps, replication
from rowtailor.connectors.postgres.checks import ServerCheck
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.replication import POSTGRES_17
from rowtailor.connectors.postgres.state import PostgresState, Server
from rowtailor.diagnostics import Code, Diagnostic, Outage, SpecError
from rowtailor.events.table import TableSchema

_MAY_BE_UNDONE = "The server was promoted, and may lack the last changes that the mirror was given."
_FORMER_PRIMARY = source_problem(
    Code.SLOT,
    "This server has an older timeline than the one that was read, so it may be a former primary.",
    "Stop it, or make it a standby. If it is the right server, run `rowtailor reset`.",
    "host",
)


class Continuity:
    """It is made at a check, and changes nothing until `prepare`."""

    def __init__(
        self,
        connection: Connection,
        options: PostgresOptions,
        pipeline: Pipeline,
        stored: StoredState[PostgresState],
        found: ServerCheck,
    ) -> None:
        self._connection, self._options, self._pipeline = connection, options, pipeline
        self._stored, self._slot, self._publication = stored, found.slot, found.publication
        self._server: Server | None = None
        self._gap: str | None = None
        self._tables: Sequence[TableSchema] = ()

    def check(self, tables: Sequence[TableSchema], *, to_run: bool) -> Iterator[Diagnostic]:
        connection, options, state = self._connection, self._options, self._stored.value
        if options.snapshot == "only" or replication.is_standby(connection):
            return
        yield from failover.check_primary(connection, options, self._slot)
        if not to_run:
            yield from failover.check_standbys(options, state.slot, has_slot=bool(self._slot))
        self._server = server = gaps.read_server(connection)
        if state.lsn is not None and gaps.has_older_timeline(server, than=state.server):
            yield _FORMER_PRIMARY
            return
        self._gap = gaps.find_gap(connection, options, state, server, self._slot, may_read=to_run)
        self._tables = tables
        if self._gap and not self._is_mended_by_snapshots():
            yield _to_stop(self._gap)
        elif self._gap and not to_run:
            fix = "Nothing needs to be done: the next run reads every table again."
            yield source_problem(Code.READ_AGAIN, self._gap, fix, "slot")

    def _is_mended_by_snapshots(self) -> bool:
        """Only a mirror can take back a row, and one that keeps removed rows is not meant to."""
        options, pipeline = self._options, self._pipeline
        is_wanted = options.snapshot != "never" and options.on_rewrite != "stop"
        filters = (each for table in self._tables for each in pipeline.event_filters_of(table))
        skipped = self._publication.skipped_operations if self._publication else ()
        is_archive = "delete" in skipped or any(each.keeps_removed_rows for each in self._tables)
        return (
            is_wanted
            and not is_archive
            and not pipeline.is_for_log
            and all(f.passes_snapshots and not f.drops_deletes for f in filters)
        )

    def prepare(self) -> None:
        """Record the server. After a gap, forget the position and have the loop start over."""
        if self._server is None:
            return
        if gap := self._gap or (_MAY_BE_UNDONE if self._may_hold_undone_changes() else None):
            if not self._is_mended_by_snapshots():
                raise SpecError([_to_stop(gap)])
            self._start_anew()
            raise Outage(f"{gap} Every table is read again.")
        was, is_read = self._stored.value.server, self._slot and self._slot.reader_pid is not None
        if is_read and was and was.started_at != self._server.started_at:
            # Only the slot can show whether the restart was a restore.
            raise Outage("The server has restarted, and something else is reading the slot.")
        self._stored.update(server=self._server)
        is_ours_to_alter = self._slot and not self._slot.is_failover and not self._options.slot
        if is_ours_to_alter and self._connection.info.server_version >= POSTGRES_17:
            failover.enable_failover(self._options, self._stored.value.slot)

    def _may_hold_undone_changes(self) -> bool:
        """After a crash, a mirror may hold rows from beyond all that the state knows of."""
        was, now, directory = self._stored.value.server, self._server, self._pipeline.state
        if not (was and now and self._pipeline.is_for_mirror) or was.waits_for_standbys:
            return False
        is_promoted = was.timeline != now.timeline and self._stored.value.lsn is not None
        return is_promoted and directory.has_unstored_progress()

    def _start_anew(self) -> None:
        if not self._options.slot:
            replication.drop_slot(self._connection, self._stored.value.slot)
        self._stored.update(
            lsn=None,
            server=None,
            last_commit=None,
            snapshotted={},
            snapshots=(),
            recent_xids=(),
            identity_changed_by={},
        )


def _to_stop(gap: str) -> Diagnostic:
    return source_problem(Code.SLOT, gap, START_OVER, "slot")
