"""What the databases that always run on Debezium's engine share: their state and the engine."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import msgspec

from rowtailor.capture.loop import Database
from rowtailor.capture.state import StoredState
from rowtailor.connectors.debezium.engine import Engine, StreamRefused, UnusableJdk
from rowtailor.connectors.debezium.jvm import start_jvm
from rowtailor.connectors.debezium.options import DatabaseOptions
from rowtailor.connectors.debezium.tls import key_stores
from rowtailor.diagnostics import EventError, RowtailorError

Offset = dict[str, Any]

MOST_REFUSALS = 8
_HEALTHY_S = 60
"""A stream that has lasted this long has got past the errors before it."""


class TypedState(msgspec.Struct, frozen=True):
    type: str
    """The `source.type` that wrote it."""


State = TypeVar("State", bound=TypedState)
AnyDatabaseOptions = TypeVar("AnyDatabaseOptions", bound=DatabaseOptions)


class DebeziumConnector(Database[AnyDatabaseOptions]):
    _refusals = 0

    @abstractmethod
    def _require_server(self) -> None:
        """Raise if the server cannot be reached, since that explains a failure of the engine."""

    def _load_state(self, type_: type[State]) -> StoredState[State]:
        directory = self.pipeline.state
        if (stored := directory.load(TypedState)) and stored.type != self.options.type:
            message = f"{directory.store.place} belongs to a `{stored.type}` source."
            raise RowtailorError(message, "Use another `name`, or another --state-dir.")
        return StoredState(directory, directory.load(type_) or type_(self.options.type))

    @contextmanager
    def _engine(
        self, properties: Mapping[str, str], offset: Offset | None = None, recent: Any = None
    ) -> Iterator[Engine]:
        started_at = time.monotonic()
        try:
            with (
                self.configured(properties) as whole,
                closing(Engine(whole, offset, recent)) as engine,
            ):
                yield engine
        except StreamRefused as error:
            is_repeated = time.monotonic() - started_at < _HEALTHY_S
            self._refusals = self._refusals + 1 if is_repeated else 1
            if self._refusals < MOST_REFUSALS:
                raise
            fix = "Its log has the reason. Mend that, and the next run goes on from here."
            message = f"{error.message} It has done so {MOST_REFUSALS} times in a row."
            raise RowtailorError(message, fix) from error

    @contextmanager
    def configured(self, properties: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Start the JVM, and lay these properties over the ones that the spec implies."""
        options = self.options
        keys = {name: key for key, name in options.property_names.items()}
        from_spec = {**options.advanced, "connector.class": options.connector_class} | {
            name: value if isinstance(value, str) else value.reveal(("source", keys[name]))
            for name, value in options.to_properties().items()
        }
        start_jvm()
        with key_stores(options.tls, options.key_stores) as files:
            try:
                yield {**from_spec, **files, **properties}
            except (EventError, UnusableJdk):
                raise
            except RowtailorError:
                self._require_server()
                raise
