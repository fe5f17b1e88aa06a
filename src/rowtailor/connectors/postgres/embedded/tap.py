"""The changes that chunks are patched with, from the messages that Debezium's engine receives.

Its events would not do: their values are converted, and Java steps may drop or reshape them.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from uuid import uuid4

import msgspec

from rowtailor.capture.pending import Pending
from rowtailor.connectors.debezium.engine import java_class
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.recent import RecentChanges
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.watch import CatalogWatch

_split_messages = msgspec.msgpack.Decoder(list[memoryview]).decode


class TappedChanges(RecentChanges):
    def __init__(self, xids: Collection[int], watch: CatalogWatch) -> None:
        super().__init__(xids)
        self._catalog_watch = watch
        self._tap = java_class("PgOutputTap")()
        self._stream: Stream | None = None
        self._pending = Pending(Position(None, {}))

    @contextmanager
    def tapping(self, mappings: TableMappings, lsn: int | None) -> Iterator[dict[str, str]]:
        """Gives the properties that attach the tap to an engine which starts at this LSN."""
        self._pending = Pending(Position(lsn, {}))
        self._stream = Stream(self._pending, mappings, (), lambda keepalive: None, self)
        taps, id_ = java_class("PgOutputTap").OPEN, uuid4().hex
        taps.put(id_, self._tap)
        try:
            yield {"rowtailor.tap": id_}
        finally:
            taps.remove(id_)

    def catch_up(self) -> None:
        """Afterwards, the changes behind every event that the engine has given are recorded."""
        if self._stream is not None:
            self._stream.feed(_split_messages(bytes(self._tap.take())))
            self._pending.take(may_hold=False)
            for table, partition, lsn in self._tap.takePartitions():
                self._catalog_watch.note_partition(int(table), int(partition), int(lsn))

    def watch(self, oids: Mapping[int, Sequence[str]]) -> None:
        self._tap.watch([*self._watched, *oids])
        # The transactions whose rows the tap has let pass become known, so chunks wait for them.
        self.catch_up()
        super().watch(oids)

    def stop_watching(self) -> None:
        self._tap.watch([])
        super().stop_watching()
