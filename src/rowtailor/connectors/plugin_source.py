"""A source that another package adds. It lists its tables and reads their changes."""

import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from rowtailor.capture.source import Preflight, SourceConnector, SourceOptions
from rowtailor.compiler.custom import describe_exception
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Source
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema
from rowtailor.options import type_names

if TYPE_CHECKING:
    from rowtailor.models.changes import Change, Table

_TICK_S = 0.2


class PluginSource(SourceOptions):
    poll_s: ClassVar[float] = 1
    """How long to wait after `read` has ended, before it is called again."""

    @abstractmethod
    def list_tables(self) -> Sequence["Table"]: ...

    @abstractmethod
    def read(self, position: Any) -> Iterable[tuple[Iterable["Change"], Any]]:
        """Yield changes in order, each group with the position after it, and end when caught up.

        A position is any JSON value. It is None at the first run.
        """


class PluginState(msgspec.Struct, tag="plugin"):
    source_type: str
    position: Any = None


class PluginConnector(SourceConnector[PluginSource]):
    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        self._preflight, self._until_caught_up = preflight, until_caught_up
        return self

    def identify(self) -> SourceIdentity:
        return SourceIdentity(self._type)

    def discover(self) -> list[TableSchema]:
        with self._explained():
            return [each.schema_in(self.pipeline.name) for each in self.options.list_tables()]

    def status(self) -> dict[str, object]:
        return {"position": self._stored_position()}

    def batches(self) -> Generator[Batch, None, None]:
        from rowtailor.models.changes import to_batches  # The models are slow to import.

        position, schemas = self._stored_position(), {s.name: s for s in self.discover()}
        self._preflight(list(schemas.values()), [])
        while True:
            for changes, after in self._read(position):
                sent = {each.table: self._schema_of(each.table, schemas) for each in changes}
                *batches, last = [*to_batches(changes, self.pipeline.name, sent)] or [Batch([])]
                yield from batches
                yield replace(last, position=PluginState(self._type, position := after))
            if self._until_caught_up:
                return
            for _ in range(max(round(self.options.poll_s / _TICK_S), 1)):
                time.sleep(_TICK_S)
                yield Batch([])

    def acknowledge(self, position: object) -> None:
        assert isinstance(position, PluginState)
        self.pipeline.state.save(position)

    def _read(self, position: Any) -> Iterator[tuple[list["Change"], Any]]:
        with self._explained():
            for changes, after in self.options.read(_as_stored(position)):
                yield list(changes), _as_stored(after)

    def _schema_of(self, table: "Table", known: dict[str, TableSchema]) -> TableSchema:
        """Plans are cached by schema object, and a plug-in may make its tables anew each time."""
        schema, old = table.schema_in(self.pipeline.name), known.get(table.name)
        if not old or (old.key, old.value, old.identity) != (
            schema.key,
            schema.value,
            schema.identity,
        ):
            known[table.name] = schema
        return known[table.name]

    @property
    def _type(self) -> str:
        return type_names(type(self.options))[0]

    def _stored_position(self) -> Any:
        stored = self.pipeline.state.load(PluginState) or PluginState(self._type)
        if stored.source_type != self._type:
            message = f'The stored position is that of a "{stored.source_type}" source.'
            raise RowtailorError(message, "Run `rowtailor reset`, or choose another `name`.")
        return stored.position

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RowtailorError:
            raise
        except Exception as error:
            message = f'The source "{self._type}" raised {describe_exception(error)}'
            if isinstance(error, ConnectionError | TimeoutError):
                raise Outage(message) from error
            raise RowtailorError(message, "--debug shows the traceback.") from error


def _as_stored(position: Any) -> Any:
    """A copy as a restart would read it, so that the plug-in gets the same either way."""
    return msgspec.json.decode(msgspec.json.encode(position))
