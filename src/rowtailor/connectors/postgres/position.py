"""Where capture can resume."""

from typing import NamedTuple


class Position(NamedTuple):
    lsn: int | None
    snapshotted: dict[str, int]
