"""A database on Debezium's engine whose catalog Rowtailor reads, and what is stored for it."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec import field

from rowtailor.capture.checks import source_problem
from rowtailor.capture.chunks import TableSnapshot
from rowtailor.capture.state import StoredState
from rowtailor.connectors.debezium.connector import DebeziumConnector, Offset, TypedState
from rowtailor.connectors.debezium.options import CatalogOptions
from rowtailor.diagnostics import Code, Diagnostic, SpecError, did_you_mean
from rowtailor.events.table import TableSchema, is_table_match

AnyCatalogOptions = TypeVar("AnyCatalogOptions", bound=CatalogOptions)


class CaptureState(TypedState, frozen=True):
    """What is kept between runs."""

    server: str | None = None
    """The id of the server whose log the offset is in."""
    offset: Offset | None = None
    history: int = 0
    """The number of the schema history file that goes with the offset."""
    patterns: list[str] = field(default_factory=list)
    """The patterns of the tables that the stream has followed up to the offset."""
    snapshotted: dict[str, str] = field(default_factory=dict)
    """The ids of the tables that need no snapshot, by name. A recreated table has a new id."""
    requested: list[str] = field(default_factory=list)
    """The tables that the user has asked to be read again."""
    snapshots: tuple[TableSnapshot, ...] = ()
    """How far the unfinished snapshots in chunks have come."""
    missed: dict[str, str] = field(default_factory=dict)
    """The tables whose rows have changed without events, each with a name for the cause."""


class CatalogConnector(DebeziumConnector[AnyCatalogOptions]):
    @abstractmethod
    def read_table_ids(self) -> dict[str, str]:
        """Every table that the user can see, by name."""

    @abstractmethod
    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]: ...

    @abstractmethod
    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]: ...

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        """Called only if there is no error so far."""
        return iter(())

    @abstractmethod
    def read_lag(self) -> dict[str, object]:
        """How far the stored offset is behind the end of the log, for `status`."""

    @cached_property
    def stored(self) -> StoredState[CaptureState]:
        return self._load_state(CaptureState)

    @property
    def state(self) -> CaptureState:
        return self.stored.value

    def discover(self) -> list[TableSchema]:
        with self.connected():
            known = self.read_table_ids()
            if unmatched := [each for each in self._unmatched_patterns(known) if each.is_error]:
                raise SpecError(unmatched)
            return self.read_schemas(self.options.select(known))

    def status(self) -> dict[str, object]:
        is_done = bool(self.state.snapshotted)
        with self.connected():
            return {"snapshot_done": is_done, "position": self.position_text(), **self.read_lag()}

    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        known = self.read_table_ids()
        names = self.options.select(known)
        self.table_ids = self._checked_ids = {name: known[name] for name in names}
        found = [*self.check_server(names), *self._unmatched_patterns(known), *self._check_steps()]
        self._schemas = self.read_schemas(names)
        if not any(each.is_error for each in found):
            found += self.check_tables(self._schemas)
        return self._schemas, found

    def _require_server(self) -> None:
        self.read_log_end()

    def _check_steps(self) -> Iterator[Diagnostic]:
        columns = self.pipeline.columns
        for each in self.pipeline.engine_steps if columns.exclude or columns.include else ():
            if each.step.sees_rows:
                message = f"On {self.options.title}, a Java step would see the excluded columns."
                fix = "Take them out with a Java step of its own, or use Rowtailor's steps."
                yield Diagnostic(Code.JAVA_POSITION, each.path, message, fix)

    def _unmatched_patterns(self, known: Collection[str]) -> Iterator[Diagnostic]:
        for index, pattern in enumerate(self.options.full_patterns):
            if not any(is_table_match(name, pattern) for name in known):
                message = f'"{pattern}" matches nothing that `source.user` can see.'
                fix = did_you_mean(pattern, known, "Correct it. Views cannot be captured.")
                yield source_problem(Code.NO_SUCH_TABLE, message, fix, "tables", index)


def matches_any(table: str, patterns: Sequence[str]) -> bool:
    return any(is_table_match(table, pattern) for pattern in patterns)
