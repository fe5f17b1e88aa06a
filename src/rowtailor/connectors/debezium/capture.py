"""What a database provides to be captured in rounds, and what is kept between runs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import msgspec

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.chain import chain_properties
from rowtailor.connectors.debezium.engine import Item, Schemas
from rowtailor.connectors.debezium.options import DatabaseOptions, SurveyedOptions
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecError, did_you_mean
from rowtailor.events.event import Batch
from rowtailor.events.patterns import to_regex
from rowtailor.events.table import TableSchema, is_table_match

Offset = dict[str, Any]


class StoredState(msgspec.Struct, frozen=True):
    type: str
    """The `source.type` that wrote it."""


State = TypeVar("State", bound=StoredState)


class CaptureState(StoredState, frozen=True):
    """What is kept between runs. A batch's position is the state once it is delivered."""

    server: str | None = None
    """Whose log the offset is in."""
    offset: Offset | None = None
    history: int = 0
    """The number of the schema history that goes with the offset."""
    patterns: list[str] = []
    """Those that the stream has followed up to the offset."""
    snapshotted: dict[str, str] = {}
    """The ids of the tables that need no snapshot, by name. A table made anew has another id."""
    requested: list[str] = []


class Capture(ABC):
    """What differs from one database to the next. All but `connected` need the connection."""

    def __init__(self, options: SurveyedOptions, pipeline: Pipeline) -> None:
        self.options = options
        self.pipeline = pipeline
        self.state = load_state(pipeline, CaptureState(options.type))
        """As last stored."""
        self.followed_patterns = options.full_patterns

    @abstractmethod
    def connected(self, *, may_be_away: bool = False) -> AbstractContextManager[None]:
        """`may_be_away` makes an unreachable server an Outage."""

    @abstractmethod
    def read_table_ids(self) -> dict[str, str]:
        """Every table that the user can see, by name."""

    @abstractmethod
    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]: ...

    @abstractmethod
    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]: ...

    @abstractmethod
    def read_standing(self) -> dict[str, object]:
        """The stored offset and its lag, for `status`."""

    @abstractmethod
    def read_end(self) -> Any:
        """Where the log ends now."""

    @abstractmethod
    def has_reached(self, offset: Offset, end: Any) -> bool: ...

    @abstractmethod
    def snapshot_properties(self, names: Sequence[str]) -> AbstractContextManager[dict[str, str]]:
        """For an engine that reads these tables, and says when it is done."""

    @abstractmethod
    def stream_properties(self, without: Collection[str]) -> AbstractContextManager[dict[str, str]]:
        """For an engine that goes on from the stored offset."""

    @abstractmethod
    def describe(self, schemas: Schemas) -> TableSchema: ...

    @abstractmethod
    def anchored(self, notes: Sequence[Item], unknown: Collection[str]) -> CaptureState:
        """The state with an offset, given the notes that came before a snapshot's first row."""

    @abstractmethod
    def follow(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        """The state after a note in the stream, if capture can resume there."""

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        """Called if the server is in order."""
        return iter(())

    def prepare(self) -> None:
        """Called before each round of snapshot and stream, once the checks have passed."""
        return

    def unknown_tables(self, names: Sequence[str]) -> list[str]:
        """Those that the stream cannot read before a snapshot has described them."""
        return []

    def finished(self, batch: Batch) -> Batch:
        """The batch as it is delivered."""
        return batch

    def store(self, state: CaptureState) -> None:
        if state != self.state:
            self.pipeline.state.save(state)
            self.state = state

    def survey(self) -> tuple[dict[str, str], list[TableSchema], list[Diagnostic]]:
        """The captured tables' ids and schemas, and all that is wrong."""
        known = self.read_table_ids()
        names = self.options.select(known)
        found = [*self.check_server(names), *self._unmatched(known), *self._exposed()]
        if self.pipeline.engine_steps:
            # They are set up for these tables, and one made later must not get past them.
            self.followed_patterns = names
        tables = self.read_schemas(names)
        if not any(each.is_error for each in found):
            found += self.check_tables(tables)
        return {name: known[name] for name in names}, tables, found

    def discover(self) -> list[TableSchema]:
        with self.connected():
            known = self.read_table_ids()
            if unmatched := list(self._unmatched(known)):
                raise SpecError(unmatched)
            return self.read_schemas(self.options.select(known))

    def inspect(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        with self.connected():
            return self.survey()[1:]

    def status(self) -> dict[str, object]:
        with self.connected():
            return {"snapshot_done": bool(self.state.snapshotted), **self.read_standing()}

    def _exposed(self) -> Iterator[Diagnostic]:
        columns = self.pipeline.columns
        for each in self.pipeline.engine_steps if columns.exclude or columns.include else ():
            if each.step.sees_rows:
                message = f"On {self.options.title}, a Java step would see the excluded columns."
                fix = "Take them out with a Java step of its own, or use Rowtailor's steps."
                yield Diagnostic(Code.JAVA_POSITION, each.path, message, fix)

    def _unmatched(self, known: Collection[str]) -> Iterator[Diagnostic]:
        for index, pattern in enumerate(self.options.full_patterns):
            if not any(is_table_match(name, pattern) for name in known):
                message = f'"{pattern}" matches nothing that `source.user` can see.'
                fix = did_you_mean(pattern, known, "Correct it. Views cannot be captured.")
                yield Diagnostic(Code.NO_SUCH_TABLE, ("source", "tables", index), message, fix)


def load_state(pipeline: Pipeline, new: State) -> State:
    stored = pipeline.state.load(StoredState)
    if stored and stored.type != new.type:
        message = f"{pipeline.state.path} belongs to a `{stored.type}` source."
        raise RowtailorError(message, "Use another `name`, or another --state-dir.")
    return pipeline.state.load(type(new)) or new


def bridge_properties(
    pipeline: Pipeline, tables: Sequence[TableSchema], metadata: Collection[str] | None
) -> dict[str, str]:
    properties = {"name": pipeline.name, "topic.prefix": pipeline.name}
    if metadata is not None:
        properties["rowtailor.metadata"] = ",".join(metadata)
    if any(pipeline.demand_for(table).takes_bundles for table in tables):
        properties["rowtailor.bundles"] = "true"
    return properties | chain_properties(pipeline, tables)


def revealed(options: DatabaseOptions) -> dict[str, str]:
    """The options' properties, with their secrets read."""
    places: Mapping[str, str] = {name: option for option, name in options.property_names.items()}
    return {
        name: value if isinstance(value, str) else value.reveal(("source", places[name]))
        for name, value in options.to_properties().items()
    }


def to_exact_regex(name: str) -> str:
    """Debezium takes regular expressions, splits them at commas and ignores case."""
    escaped = re.sub(r"\W", lambda match: f"\\x{{{ord(match[0]):x}}}", name, flags=re.ASCII)
    return f"(?-i:{escaped})"


def to_include_list(patterns: Sequence[str], without: Collection[str] = ()) -> str:
    but_not = "".join(rf"(?!{to_exact_regex(name)}\z)" for name in without)
    return ",".join(rf"\A{but_not}(?-i:{to_regex(pattern)})\z" for pattern in patterns)
