"""Where the workers of a shared source have come to in each partition, as the mirror knows it."""

from collections.abc import Collection, Mapping

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import MARKS, Metadata, to_mark
from rowtailor.connectors.mirror.progress import read_marks
from rowtailor.connectors.sink import Partition, SinkContext


class MirrorOffsets:
    """An `OffsetStore`. Call its methods between batches."""

    def __init__(self, database: Database, metadata: Metadata, context: SinkContext) -> None:
        self._database, self._metadata = database, metadata
        self._prefix = f"offset-{to_mark(context.pipeline, context.environment)[:12]}-"
        self.sql_to_forget = f"DELETE FROM {MARKS.name} WHERE mark LIKE '{self._prefix}%'"

    def may_have_changed(self) -> bool:
        return self._database.refresh()

    def read(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        if not self._database.exists:
            return {}
        by_mark = {self._mark_of(each): each for each in partitions}
        with self._database.transaction():
            found = read_marks(self._database, by_mark)
        return {by_mark[mark]: int(offset) for mark, offset in found.items()}

    def write(self, offsets: Mapping[Partition, int]) -> None:
        self._metadata.prepare()
        rows = [(self._mark_of(each), str(int(offset))) for each, offset in sorted(offsets.items())]
        with self._database.transaction():
            self._database.upsert(MARKS, ["mark", "cells"], rows)

    def _mark_of(self, partition: Partition) -> str:
        return self._prefix + to_mark(*partition)
