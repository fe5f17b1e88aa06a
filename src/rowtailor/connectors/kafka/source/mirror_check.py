"""Compares the group's offsets with a mirror's, to notice records that the mirror lacks.

The mirror's are written first, so they are never behind the group's unless it was restored.
"""

from rowtailor.connectors.kafka.cluster import Offsets, metadata_of
from rowtailor.connectors.kafka.source.topics import Topics
from rowtailor.connectors.sink import OffsetStore
from rowtailor.diagnostics import RowtailorError

DELIVERED = "rowtailor"
"""The metadata of our own commits. An offset that someone else has set is taken as it is."""


class MirrorCheck:
    def __init__(self, topics: Topics, store: OffsetStore) -> None:
        self._topics, self._store = topics, store

    def check_group(self) -> bool:
        """Gives whether the group has no position at all."""
        topics, partitions = self._topics, self._topics.partitions()
        committed = topics.cluster.committed(topics.group, partitions)
        stored = self._require_all_of(committed | {p: -1 for p in partitions if p not in committed})
        forgotten = {p: offset for p, offset in stored.items() if p not in committed}
        for (topic, number), start in topics.cluster.starts(forgotten).items():
            if forgotten[topic, number] < start:
                raise RowtailorError(
                    f"The group {topics.group} has no position in {topic}, and Kafka has removed"
                    " records from it that the mirror never got.",
                    "Have the topic's producer take a new snapshot, and drop the mirror's table."
                    f" To go on, run in the mirror: {self._store.sql_to_forget};",
                )
        return not committed

    def check(self, positions: Offsets) -> None:
        if positions and self._store.may_have_changed():
            self._require_all_of(positions)

    def advance(self, positions: Offsets, reached: Offsets) -> None:
        stored = self._require_all_of({p: positions.get(p, -1) for p in reached})
        # A worker that has lost a partition must not take back its successor's offset.
        self._store.write(
            {
                p: max(offset, stored.get(p, 0)) if _is_ours(positions.get(p, -1)) else offset
                for p, offset in reached.items()
            }
        )

    def _require_all_of(self, positions: Offsets) -> Offsets:
        stored = self._store.read(positions)
        for (topic, number), offset in positions.items():
            if _is_ours(offset) and stored.get((topic, number), 0) < offset:
                raise RowtailorError(
                    f"The mirror lacks records of {topic}: it was restored, deleted or replaced.",
                    "Put the mirror back as it was, or stop all workers and run `rowtailor reset`"
                    " to read the topics again.",
                )
        return stored


def _is_ours(offset: int) -> bool:
    return metadata_of(offset) == DELIVERED
