"""Where capture can resume."""

from typing import NamedTuple

from rowtailor.capture.chunks import TableSnapshot


class Position(NamedTuple):
    lsn: int | None
    snapshotted: dict[str, int]
    snapshots: tuple[TableSnapshot, ...] = ()
