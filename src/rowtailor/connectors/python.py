"""The `python` sink."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.custom import describe_exception, import_custom
from rowtailor.connectors.sink import SinkContext, SinkOptions
from rowtailor.connectors.typed_events import TypedEvents, whole_destinations
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import MESSAGE
from rowtailor.events.protocols import Refusal, Sink
from rowtailor.events.table import TableSchema
from rowtailor.options import (
    Name,
    OptionKind,
    Secret,
    YamlValue,
)

if TYPE_CHECKING:
    from rowtailor.models import DebeziumEventModel


class Refuse(Exception):
    """For a sink's function to raise: this event will never do, and all before it are done."""

    def __init__(self, event: "DebeziumEventModel", reason: str) -> None:
        super().__init__(reason)
        self.event = event
        self.reason = reason


class PythonSinkOptions(SinkOptions):
    """Calls your own function with each batch of typed events."""

    reads_envelopes: ClassVar[bool] = True

    type: Literal["python"]
    call: Annotated[Name, OptionKind.CODE]
    """`module:name` of a function, or of a class with a `write` method."""
    options: dict[str, YamlValue] = Field(default={})
    """Keywords for the class, or for each call of the function."""
    secrets: dict[str, Secret] = Field(default={})
    """More keywords, whose values are secrets."""

    def open(self, context: SinkContext) -> Sink:
        return PythonSink(self, context)


class PythonSink(Sink):
    def __init__(self, options: PythonSinkOptions, context: SinkContext) -> None:
        from rowtailor.models.shaped import ModelMaker

        self._name = options.call
        self._maker = ModelMaker()
        self._loop = asyncio.Runner()
        self._instance: object = None
        keywords = options.options | {
            name: secret.reveal(("sink", "secrets", name))
            for name, secret in options.secrets.items()
        }
        target = import_custom(options.call, context.folder)
        try:
            if isinstance(target, type):
                self._instance = instance = target(**keywords)
                self._write = instance.write
            else:
                self._write = partial(target, **keywords)
        except Outage:
            raise
        except Exception as error:
            raise RowtailorError(
                f'"{self._name}" cannot be set up: {describe_exception(error)}',
                "Name a function, or a class with a `write` method, and check its options.",
            ) from error

    def write(self, batch: Batch) -> None:
        if any(MESSAGE in records.ops for records in batch.records):
            raise RowtailorError(
                "The python sink takes row changes only, so logical messages would be lost.",
                "Leave `source.messages` out, or choose another sink.",
            )
        try:
            models = self._maker.to_models(batch)
        except EventError:
            models = self._to_models_one_by_one(batch)
        self._deliver(batch, models)

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        for destination in whole_destinations(tables):
            self._call_if_defined("begin_snapshot", destination)

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        for destination in whole_destinations(tables):
            self._call_if_defined("end_snapshot", destination)

    def close(self) -> None:
        with closing(self._loop):
            self._call_if_defined("close")

    def _call_if_defined(self, name: str, *arguments: object) -> None:
        if method := getattr(self._instance, name, None):
            self._call(method, *arguments)

    def _to_models_one_by_one(self, batch: Batch) -> list["DebeziumEventModel | None"]:
        """Refuses the first event that cannot be converted, once those before it are delivered."""
        models: list[DebeziumEventModel | None] = []
        for index in range(batch.size):
            try:
                models += self._maker.to_models(batch.slice(index, index + 1))
            except EventError as error:
                self._deliver(batch, models)
                raise Refusal(batch.events[index], error.message, error.fix) from None
        return models

    def _deliver(self, batch: Batch, models: Sequence["DebeziumEventModel | None"]) -> None:
        try:
            if delivered := TypedEvents(batch, models):
                self._call(self._write, delivered)
        except Refuse as refusal:
            for index, model in enumerate(models):
                if model is not None and model is refusal.event:
                    message = f'"{self._name}" refused this event: {refusal.reason}'
                    fix = "Mend the row or the function."
                    raise Refusal(batch.events[index], message, fix) from refusal
            raise RowtailorError(
                f'"{self._name}" refused something that is not in its batch.',
                "Give `Refuse` the event itself, not its row or a copy.",
            ) from refusal

    def _call(self, function: Callable[..., Any], *arguments: object) -> None:
        try:
            result = function(*arguments)
            if inspect.iscoroutine(result):
                result = self._loop.run(result)
        except (Outage, Refuse):
            raise
        except (ConnectionError, TimeoutError) as error:
            raise Outage(f'"{self._name}" raised {describe_exception(error)}') from error
        except (Exception, SystemExit) as error:
            raise RowtailorError(
                f'"{self._name}" raised {describe_exception(error)}',
                "Mend it, and run again: the batch comes again. --debug shows the traceback.",
            ) from error
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise RowtailorError(
                f'"{self._name}" is a generator, so calling it does nothing.', "Take out `yield`."
            )
