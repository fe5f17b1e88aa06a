"""The `python` sink."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.custom import describe_exception, import_custom
from rowtailor.connectors.sink import SinkContext, SinkOptions
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import MESSAGE, Event
from rowtailor.events.protocols import Refusal, Sink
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
        self._close: Callable[[], Any] | None = None
        keywords = options.options | {
            name: secret.reveal(("sink", "secrets", name))
            for name, secret in options.secrets.items()
        }
        target = import_custom(options.call, context.folder)
        try:
            if isinstance(target, type):
                instance = target(**keywords)
                self._write, self._close = instance.write, getattr(instance, "close", None)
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
        pairs: list[tuple[Event, DebeziumEventModel]] = []
        try:
            pairs.extend(self._with_models(batch.events))
        except Refusal:
            self._deliver(pairs)
            raise
        self._deliver(pairs)

    def close(self) -> None:
        with closing(self._loop):
            if self._close:
                self._call(self._close)

    def _with_models(self, events: Sequence[Event]) -> Iterator[tuple[Event, "DebeziumEventModel"]]:
        for event in events:
            if event.op == MESSAGE:
                raise RowtailorError(
                    "The python sink takes row changes only, so logical messages would be lost.",
                    "Leave `source.messages` out, or choose another sink.",
                )
            try:
                for model in self._maker.to_models((event,)):
                    yield event, model
            except EventError as error:
                raise Refusal(event, error.message, error.fix) from None

    def _deliver(self, pairs: list[tuple[Event, "DebeziumEventModel"]]) -> None:
        try:
            if pairs:
                self._call(self._write, [model for _, model in pairs])
        except Refuse as refusal:
            for event, model in pairs:
                if model is refusal.event:
                    message = f'"{self._name}" refused this event: {refusal.reason}'
                    raise Refusal(event, message, "Mend the row or the function.") from refusal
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
