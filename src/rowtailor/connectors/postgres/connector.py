"""PostgreSQL for the capture loop, on either engine."""

import dataclasses
import logging
import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

import psycopg
from msgspec.structs import replace
from psycopg import errors

from rowtailor.capture.checks import chosen_key
from rowtailor.capture.chunks import ChunkReader
from rowtailor.capture.comparisons import comparison_files
from rowtailor.capture.loop import Batches, Database
from rowtailor.capture.snapshots import to_progress
from rowtailor.capture.source import Measurement, Preflight
from rowtailor.capture.state import SnapshotRequest, StoredState
from rowtailor.connectors.debezium.jvm import start_jvm
from rowtailor.connectors.postgres import catalog, checks, discovery, replication, set_aside
from rowtailor.connectors.postgres.backlog import BacklogCheck
from rowtailor.connectors.postgres.connection import connect, fetch_value, is_transient
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.continuity import Continuity
from rowtailor.connectors.postgres.embedded.jdbc_tls import check_jdbc_tls
from rowtailor.connectors.postgres.embedded.reader import EmbeddedReader
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.libpq import first_line
from rowtailor.connectors.postgres.native.chunk_query import check_where
from rowtailor.connectors.postgres.native.reader import NativeReader
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.remedies import Remedies
from rowtailor.connectors.postgres.reselect.stage import Reselect
from rowtailor.connectors.postgres.retyping import Retyper
from rowtailor.connectors.postgres.state import REQUESTED, PostgresState, load_state, to_lsn_text
from rowtailor.connectors.postgres.watch import CatalogWatch, read_picture
from rowtailor.connectors.watchdog import Watchdog
from rowtailor.diagnostics import Diagnostic, Outage, RowtailorError, SpecError, to_count
from rowtailor.events.batch import Batch, SnapshotProgress
from rowtailor.events.protocols import Source
from rowtailor.events.source_identity import SourceIdentity, read_postgres_id
from rowtailor.events.table import TableSchema
from rowtailor.steps.values import Values

log = logging.getLogger(__name__)

_NAME_ERRORS = (
    errors.DuplicateObject,
    errors.InvalidSchemaName,
    errors.UndefinedObject,
    errors.UndefinedTable,
    errors.UniqueViolation,
)
_STATE_WAL_BYTES = 64 << 10
_IN_DOTTED_SCHEMAS = """
    SELECT nspname || '.' || relname, relname
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND strpos(nspname, '.') > 0
"""


class PostgresConnector(Database[PostgresOptions]):
    has_chunks = True
    _may_be_cut_off = False
    """Whether the server may still keep the slot for our last stream."""

    @cached_property
    def _stored(self) -> StoredState[PostgresState]:
        state = load_state(self.options, self.pipeline)
        return StoredState(self.pipeline.state, state, self._encrypt)

    def _encrypt(self, state: PostgresState) -> PostgresState:
        return replace(state, snapshots=tuple(map(self.cipher.encrypt, state.snapshots)))

    @property
    def _state(self) -> PostgresState:
        return self._stored.value

    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        if problems := self._check_engines_tls():
            raise SpecError(problems)
        return super().open(preflight, until_caught_up=until_caught_up)

    def inspect(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        tables, problems = super().inspect()
        return tables, [*problems, *self._check_engines_tls()]

    def inspect_all(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        tables, problems = self.inspect()
        return self.discover() if self._found.set_aside else tables, problems

    def _check_engines_tls(self) -> list[Diagnostic]:
        is_jdbc = self.options.runs_debezium(self.pipeline)
        return check_jdbc_tls(self.options.written_tls) if is_jdbc else []

    def retyper(self, values: Values) -> Retyper | None:
        if self.options.runs_debezium(self.pipeline):
            return None
        return Retyper(lambda tables: self.options.as_sent(tables, values))

    def identify(self) -> SourceIdentity:
        with connect(self.options, may_be_away=True) as connection:
            id_ = read_postgres_id(lambda sql: connection.execute(sql).fetchall())
            # A connection pooler may know the database by another name.
            name = fetch_value(connection, "SELECT current_database()")
            bare_names = dict(connection.execute(_IN_DOTTED_SCHEMAS).fetchall())
        label = f"postgres {id_.server or 'unknown'}/{name}"
        return SourceIdentity(label, [id_], self.options.tables, bare_names)

    def discover(self) -> list[TableSchema]:
        with self.connected():
            known = catalog.read_table_names(self._connection)
            oids = set_aside.select_tables(self.options, self.pipeline.state, known)
            return self._read_schemas(catalog.read_tables(self._connection, oids))

    def status(self) -> dict[str, object]:
        state = self._state
        with connect(self.options) as connection:
            slot = replication.read_slot(connection, state.slot)
            now = replication.current_lsn(connection) if slot else 0
        picture = read_picture(self.pipeline.state)
        missing = "not made yet" if state.lsn is None else "dropped"
        return {
            "slot": state.slot,
            "slot_state": slot.condition if slot else missing,
            "snapshot_done": bool(state.snapshotted) and all(s.request for s in state.snapshots),
            "position": self.position_text(),
            "lag_bytes": max(now - state.lsn, 0) if slot and state.lsn else None,
            "retained_wal_bytes": now - slot.restart_lsn if slot and slot.restart_lsn else None,
            "set_aside": picture.set_aside if picture and state.lsn else {},
        }

    def measure(self) -> Measurement:
        with connect(self.options) as connection:
            slot = replication.read_slot(connection, self._state.slot)
            end = replication.replayed_lsn(connection)
            retained = max(end - slot.restart_lsn, 0) if slot and slot.restart_lsn else None
            now = fetch_value(connection, "SELECT extract(epoch FROM clock_timestamp())")
            return Measurement(float(now), retained)

    def snapshot_progress(self) -> list[SnapshotProgress]:
        return to_progress(self._state.snapshots)

    def check_where(self, table: str, where: str) -> None:
        with connect(self.options) as connection:
            oids = [oid for oid, name, _ in catalog.read_table_names(connection) if name == table]
            for found in catalog.read_tables(connection, oids):
                if not found.key and chosen_key(self.pipeline, table) is None:
                    message = f"{table} has no key, so the rows that are sent again would double."
                    raise RowtailorError(message, "Leave the condition out, to send all of it.")
                try:
                    connection.execute("BEGIN READ ONLY")
                    check_where(connection, found, where)
                except psycopg.Error as error:
                    if is_transient(connection, error):
                        raise
                    raise RowtailorError(
                        f"PostgreSQL refuses that condition on {table}: {first_line(error)}.",
                        "Write one SQL expression, as after WHERE, with the source's column names.",
                    ) from error

    def created(self) -> list[str]:
        owned = {
            f"the replication slot {self._state.slot}": self._state.owns_slot,
            f"the publication {self._state.publication}": self._state.owns_publication,
        }
        return [thing for thing, is_owned in owned.items() if is_owned]

    def drop_created(self) -> None:
        if self.created():
            with connect(self.options) as connection:
                if self._state.owns_slot:
                    replication.drop_slot(connection, self._state.slot)
                if self._state.owns_publication:
                    replication.drop_publication(connection, self._state.publication)

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        with connect(self.options, may_be_away=may_be_away) as self._connection:
            needs_primary = self.has_connected and self.options.snapshot != "only"
            # An address may lead to a standby for a moment, until that is promoted.
            if needs_primary and replication.is_standby(self._connection):
                raise Outage("The source has become a standby.")
            if self._may_be_cut_off:
                self._end_own_reader()
                self._may_be_cut_off = False
            yield

    def _end_own_reader(self) -> None:
        self.pipeline.state.store.require_lock()  # Otherwise the reader may be the next holder's.
        runs_debezium = self.options.runs_debezium(self.pipeline)
        replication.end_own_reader(self._connection, self._state.slot, runs_debezium=runs_debezium)

    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        options, pipeline = self.options, self.pipeline
        state = self._state
        if to_run and pipeline.state.store.fence and (state.owns_slot or state.lsn is not None):
            self._end_own_reader()
        self._watch = watch = CatalogWatch(self._connection, options, pipeline, self._stored)
        self._found = found = checks.check_server(
            self._connection, options, pipeline, self._state, watch, to_run=to_run
        )
        by_oid = dict(
            zip((t.oid for t in found.tables), self._read_schemas(found.tables), strict=True)
        )
        found.put_aside(set_aside.misfit_tables(options, pipeline, watch, by_oid), watch)
        self._schemas = schemas = [by_oid[table.oid] for table in found.tables]
        if to_run:
            self._follow_renames(by_oid)
        self._remedies = remedies = Remedies(watch, options, pipeline, self._state)
        for table, schema in zip(found.tables, schemas, strict=True):
            remedies.choose(table.oid, schema)
        self._continuity = Continuity(self._connection, options, pipeline, self._stored, found)
        problems = *found.diagnostics, *self._continuity.check(schemas, to_run=to_run)
        described = list(map(remedies.described, schemas))
        if found.publication and "delete" in found.publication.skipped_operations:
            described = [dataclasses.replace(each, lacks_deletes=True) for each in described]
        return described, [*problems, *remedies.stops]

    def _follow_renames(self, tables: Mapping[int, TableSchema]) -> None:
        """Give each request for a snapshot the name that its table has now."""
        by_id, names = {t.table_id: t for t in tables.values()}, {t.name for t in tables.values()}
        pictured = self._watch.last.catalog.tables if self._watch.last else {}
        by_old_name = {t.name: tables.get(n) for n, t in pictured.items() if t.name not in names}

        def follow(request: SnapshotRequest) -> SnapshotRequest:
            id_ = request.table_id
            table = by_id.get(id_) if id_ else by_old_name.get(request.table)
            if table is None or table.name == request.table:
                return request
            plain = self.cipher.decrypt(request) or request
            return self.cipher.encrypt(replace(plain, table=table.name, table_id=table.table_id))

        self.pipeline.state.change_requests(follow)

    def _read_schemas(self, tables: Sequence[catalog.Table]) -> list[TableSchema]:
        self._history = History(self._connection, self.pipeline.state)
        self._schemas = discovery.read_schemas(
            self._connection, self.options, self.pipeline, tables, self._history
        )
        return self._schemas

    def prepare(self, metadata: set[str] | None) -> Position | None:
        self._continuity.prepare()
        info = self._connection.info  # Of several hosts, all further connections go to this one.
        options, pipeline = self.options.at(info.host, info.port), self.pipeline
        decrypted = (self.cipher.decrypt(s) or s.rewound() for s in self._state.snapshots)
        self._stored.update(snapshots=tuple(decrypted))
        if runs_debezium := options.runs_debezium(pipeline):
            start_jvm()  # First, so that nothing is left on the server if there is no JDK.
        start_lsn, newly_published = None, set[str]()
        if options.snapshot != "only":
            newly_published = self._publish()
            start_lsn = self._find_start() if self._state.lsn is None else None
        self._history.save()
        self._accept()
        self._watch.note_identities(self._found.tables)
        self._reselect = Reselect(pipeline)
        sent = options.as_sent(self._schemas, pipeline.values)
        context = ReaderContext(
            connection=self._connection,
            options=options,
            pipeline=pipeline,
            stored=self._stored,
            history=self._history,
            watch=self._watch,
            tables=self._found.tables,
            newly_published=newly_published,
            schemas=self._schemas,
            metadata=self._reselect.extend_metadata(metadata, sent),
        )
        self._markers: deque[tuple[int, float]] = deque()
        self._reader = EmbeddedReader(context) if runs_debezium else NativeReader(context)
        state = self._state
        return (
            None if start_lsn is None else Position(start_lsn, state.snapshotted, state.snapshots)
        )

    def _accept(self) -> None:
        found, remedies = self._found, self._remedies
        causes = {name: f"{each.message} {each.fix}" for name, each in found.set_aside.items()}
        self._watch.accept(
            {t.oid for t in found.tables}, causes, remedies.settled, remedies.unswept
        )
        self.pipeline.on_tables_set_aside(causes.keys())
        self._backlog = BacklogCheck(self._watch, self._schemas)
        self.must_start_over = False

    def _publish(self) -> set[str]:
        """Record which tables need a snapshot, and make our publication match the spec.

        Gives the tables that the stream has not followed all the time.
        """
        options, state, found = self.options, self._state, self._found
        oids = {table.name: table.oid for table in found.tables}
        published = set(found.publication.tables if found.publication else ())
        # A table that was unpublished at any time has missed changes, so it needs a new snapshot.
        streamed = published if state.lsn is not None else set()
        requested = {name for name, oid in state.snapshotted.items() if oid == REQUESTED}
        done = state.snapshotted
        if not self.pipeline.is_for_log:  # A mirror renames its table, and needs no rows for it.
            followed = set(filter(self._watch.was_captured, done.values()))
            done = done | {name: oid for name, oid in oids.items() if oid in followed}
        state = replace(
            state,
            owns_slot=not options.slot,
            owns_publication=state.owns_publication or found.publication is None,
            snapshotted={
                name: REQUESTED if name in requested else oid
                for name, oid in oids.items()
                if options.snapshot == "never"
                or (name in streamed and done.get(name) in (oid, REQUESTED))
            },
            snapshots=tuple(
                each if each.table in streamed else each.restarted()
                for each in state.snapshots
                if each.table in oids
            ),
        )
        self._stored.save(self._remedies.apply(self._connection, state))
        if state.owns_publication:
            self._mend_publication([*found.tables, *found.kept_published])
        if self._watch.last and self._watch.last.has_gap:
            self._stored.update(lsn=replication.wait_for_open_transactions(self._connection))
        return (oids.keys() - streamed) | self._remedies.were_unpublished

    def _mend_publication(self, tables: Sequence[catalog.Table]) -> None:
        connection, name, found = self._connection, self._state.publication, self._found.publication
        is_altered = found and (not found.is_via_root or self._watch.has_lost_operations())
        if is_altered:
            replication.restore_settings(connection, name)
        elif found and set(found.tables) == {table.name for table in tables}:
            return
        to_sql = replication.republishing_sql if found else replication.publication_sql
        try:
            connection.execute(to_sql(connection, name, tables))
        except _NAME_ERRORS as error:
            raise Outage("A table or the publication changed while it was published.") from error
        self._watch.note_own_publishing(has_new_settings=bool(is_altered or not found))
        log.info("Publishing %s as %s.", to_count(len(tables), "table"), name)

    def _find_start(self) -> int | None:
        """The LSN at which a new pipeline starts, or None if the reader will create the slot."""
        if (slot := self._found.slot) is not None:
            # WAL from before a publication cannot be decoded through it. The snapshot covers that.
            is_readable = self._found.publication is not None
            return slot.confirmed_lsn if is_readable else replication.current_lsn(self._connection)
        if self.options.snapshot == "never":
            log.info("Creating the slot %s. This waits for open transactions.", self._state.slot)
            query = replication.slot_sql(self._connection, self._state.slot)
            return int(fetch_value(self._connection, query))
        return None

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        return self._reader.open_chunks()

    def stream(self) -> Batches:
        return self._reselect.fill_in(self._read_changes(), self._connection)

    def _read_changes(self) -> Batches:
        with self._noting_gap(), self._noting_silence(), closing(self._reader.stream()) as batches:
            for batch in batches:
                while self._markers and self._markers[0][0] <= self._reader.lsn:
                    _, emitted_s = self._markers.popleft()
                    self.pipeline.on_behind(emitted_s if self._markers else None)
                self.is_between_transactions = self._reader.pending.is_between_transactions
                self.must_start_over = self._watch.has_skipped or (
                    self.pipeline.is_for_mirror and not self._backlog.admits(batch)
                )
                self._backlog.note_labels(batch)
                yield Batch([]) if self.must_start_over else batch
                if self._watch.forget_passed_identities():
                    self._reader.describe_again()

    @contextmanager
    def _noting_silence(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._may_be_cut_off = Watchdog.has_seen_silence()

    @contextmanager
    def _noting_gap(self) -> Iterator[None]:
        """Before version 18, PostgreSQL cannot decode what was written without the publication."""
        try:
            yield
        except RowtailorError as error:
            cause = f'publication "{self._state.publication}" does not exist'
            if not (isinstance(error.__cause__, errors.UndefinedObject) or cause in error.message):
                raise
            self._watch.note_gap()
            raise Outage("The publication was dropped or renamed for a while.") from error

    def position_text(self) -> str | None:
        return None if self._state.lsn is None else to_lsn_text(self._state.lsn)

    def read_log_end(self) -> int:
        """Until the stream brings this marker, it is known to be behind."""
        if not self._markers:
            self.pipeline.on_behind(-math.inf)
        emitted_s = time.monotonic()
        self._reader.last_marker = lsn = replication.emit_marker(self._connection)
        self._markers.append((lsn, emitted_s))
        return lsn

    def has_reached(self, position: Position | None, point: int) -> bool:
        """A comparison needs the stream to go on, and its repairs are a part of catching up."""
        pipeline, lsn = self.pipeline, (position or self._state).lsn or 0
        return lsn >= point and not (pipeline.has_comparer and comparison_files(pipeline.state))

    def keep_alive(self) -> None:
        # Without a commit to confirm, the slot would retain all the WAL that other tables write.
        # The WAL of storing the last position does not count, or this would never end.
        is_in_postgres = self.pipeline.state.store.fence is not None
        own_bytes = _STATE_WAL_BYTES + 200 * len(self._schemas) if is_in_postgres else 0
        allowed = 0 if self._reader.needs_marker else own_bytes
        if replication.current_lsn(self._connection) > self._reader.lsn + allowed:
            self.read_log_end()

    def is_outdated(self) -> bool:
        return self._watch.is_outdated()

    def store(self, position: Position) -> None:
        # Saved before the slot moves. A slot that is ahead of us was then moved by someone else.
        self._stored.update(
            **position._asdict(),
            recent_xids=self._reader.recent_xids,
            last_commit=self._reader.last_commit or self._state.last_commit,
        )
        if position.lsn is not None:
            self._reader.confirm(position.lsn)
