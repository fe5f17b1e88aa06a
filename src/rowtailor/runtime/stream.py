"""A pipeline's events for a Python program, which takes the sink's place."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any, Self, TypeVar

from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.connectors.typed_events import TypedEvents, whole_destinations
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecError
from rowtailor.events.batch import Batch
from rowtailor.events.passed_over import PassedOver, describe_counts
from rowtailor.events.table import TableSchema
from rowtailor.models import ConversionConfig, DebeziumEventModel
from rowtailor.models.shaped import ModelMaker
from rowtailor.runtime.feed import Feed, open_feed
from rowtailor.spec.load import SpecLike, to_spec

log = logging.getLogger(__name__)

T = TypeVar("T")


def stream(
    spec: SpecLike,
    *,
    env: str | None = None,
    state_dir: str | PathLike[str] | None = None,
    until_caught_up: bool = False,
    snapshots: bool = False,
    conversion_config: ConversionConfig | None = None,
) -> "Stream":
    """Capture and shape as a spec says, and give the changes in batches of typed events.

    Use the result in `with` or `async with`. The spec's sink, if it has one, gets nothing.
    With `snapshots`, a batch also comes where one begins or ends, even if it has no events.
    """
    loaded = to_spec(spec, env)
    if loaded.source and loaded.source.messages:
        message = "`rowtailor.stream` gives row changes only, so logical messages would be lost."
        fix = "Leave `messages` out, or deliver them with `rowtailor run`."
        problem = Diagnostic(Code.INVALID_VALUE, ("source", "messages"), message, fix)
        raise SpecError([loaded.locate(problem)])
    # The source would otherwise count on a mirror to take back rows after a gap.
    loaded = loaded.model_copy(update={"sink": StdoutOptions(type="stdout"), "sinks": {}})
    state = None if state_dir is None else Path(state_dir)
    feed = open_feed(loaded, state, until_caught_up=until_caught_up, keeps_envelopes=True)
    return Stream(feed, ModelMaker(conversion_config), has_snapshots=snapshots)


class EventBatch(TypedEvents):
    """Unless it is acknowledged, it comes again when a stream next opens."""

    def __init__(
        self,
        batch: Batch,
        models: Sequence[DebeziumEventModel | None],
        acknowledge: Callable[[], None],
        *,
        has_snapshots: bool,
    ) -> None:
        super().__init__(batch, models)
        self._snapshots = (batch.snapshots_begun, batch.snapshots_ended) if has_snapshots else None
        self._acknowledge = acknowledge

    def ack(self) -> None:
        """Acknowledge now. Asking for the next batch does the same."""
        self._acknowledge()

    @property
    def snapshots_begun(self) -> list[str]:
        """The destinations whose every row is about to be sent, starting with these events."""
        return whole_destinations(self._require_snapshots()[0])

    @property
    def snapshots_ended(self) -> list[str]:
        """The destinations whose every row has been sent, with these events."""
        return whole_destinations(self._require_snapshots()[1])

    def _require_snapshots(self) -> tuple[Sequence[TableSchema], Sequence[TableSchema]]:
        if self._snapshots is None:
            fix = "Call `rowtailor.stream` with snapshots=True."
            raise RowtailorError("This stream does not tell when snapshots begin and end.", fix)
        return self._snapshots


class Stream:
    """An iterator of batches, sync or async. It reads only as fast as batches are asked for."""

    def __init__(
        self, feed: AbstractContextManager[Feed], maker: ModelMaker, *, has_snapshots: bool = False
    ) -> None:
        self._has_snapshots = has_snapshots
        self._unopened: AbstractContextManager[Feed] | None = feed
        self._feed: Feed | None = None
        self._batches: Iterator[Batch] = iter(())
        self._maker = maker
        self._resources = ExitStack()
        self._worker = ThreadPoolExecutor(1, "rowtailor-stream")
        self._lock = Lock()
        self._held: Batch | None = None
        """The batch that the caller has, until it is acknowledged."""
        self._ready: tuple[Batch, list[DebeziumEventModel | None]] | None = None
        """The next batch. It is kept here, so that a cancelled wait for it loses nothing."""
        self._failure: BaseException | None = None
        self.passed_over = PassedOver()
        """How many of Debezium's own records were read and left out so far, by kind."""

    def __enter__(self) -> Self:
        unopened, self._unopened = self._unopened, None
        if unopened is None:
            raise RowtailorError("A stream opens only once.", "Call `rowtailor.stream` again.")
        with ExitStack() as resources:
            feed = resources.enter_context(unopened)
            # Start the source now, so that what the caller commits from here on is captured.
            first = list(islice(feed, 1))
            if first and not (first[0].records or self._tells_of_snapshots(first[0])):
                feed.acknowledge(first[0])  # It may carry the position that capture starts from.
            self._batches = chain(first, feed)
            self._feed, self._resources = feed, resources.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        with self._lock:
            self._feed = None
        self._worker.shutdown(wait=False)
        if self.passed_over:
            log.info("Passed over %s.", describe_counts(self.passed_over))
        self._resources.__exit__(*failure)

    def __iter__(self) -> Iterator[EventBatch]:
        return self if self._unopened is None else self._open_and_iterate()

    def __next__(self) -> EventBatch:
        while self._ready is None:
            if not self._poll(self._held):
                raise StopIteration
        return self._hand_over(*self._ready)

    async def __aenter__(self) -> Self:
        try:
            return await self._in_worker(self.__enter__)
        except asyncio.CancelledError:
            await self.__aexit__(None, None, None)
            raise

    async def __aexit__(self, *failure: Any) -> None:
        await asyncio.shield(self._in_worker(self.__exit__, *failure))

    def __aiter__(self) -> AsyncIterator[EventBatch]:
        return self if self._unopened is None else self._open_and_iterate_async()

    async def __anext__(self) -> EventBatch:
        while self._ready is None:
            if not await self._in_worker(self._poll, self._held):
                raise StopAsyncIteration
        return self._hand_over(*self._ready)

    def _open_and_iterate(self) -> Iterator[EventBatch]:
        with self:
            yield from self

    async def _open_and_iterate_async(self) -> AsyncIterator[EventBatch]:
        async with self:
            async for batch in self:
                yield batch

    def _in_worker(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._worker.submit(work, *arguments))

    def _poll(self, done: Batch | None) -> bool:
        """Acknowledge the batch that is done, and wait briefly for another. False means the end."""
        if self._failure is not None:
            raise self._failure  # To go on would acknowledge past the batch that failed.
        with self._lock:
            feed = self._open_feed()
            # The poll of a cancelled wait may be overtaken by another.
            if self._ready is not None or (self._held is not None and self._held is not done):
                return True
        try:
            if done is not None:
                self._acknowledge(done)
            if (batch := next(self._batches, None)) is None:
                return False
            self.passed_over.update(batch.passed_over)
            models = self._maker.to_models(batch)
            if any(models) or self._tells_of_snapshots(batch):
                self._ready = (batch, models)
            else:
                feed.acknowledge(batch)
        except BaseException as failure:
            self._failure = failure
            raise
        return True

    def _tells_of_snapshots(self, batch: Batch) -> bool:
        tables = (*batch.snapshots_begun, *batch.snapshots_ended)
        return self._has_snapshots and bool(whole_destinations(tables))

    def _hand_over(self, batch: Batch, models: list[DebeziumEventModel | None]) -> EventBatch:
        with self._lock:
            self._held, self._ready = batch, None
        acknowledge = partial(self._acknowledge, batch)
        return EventBatch(batch, models, acknowledge, has_snapshots=self._has_snapshots)

    def _acknowledge(self, batch: Batch) -> None:
        with self._lock:
            if batch is self._held:
                self._open_feed().acknowledge(batch)
                self._held = None

    def _open_feed(self) -> Feed:
        if self._feed is None:
            fix = "Read and acknowledge batches inside `with rowtailor.stream(...) as batches`."
            raise RowtailorError("The stream is not open.", fix)
        return self._feed
