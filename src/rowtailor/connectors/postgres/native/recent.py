"""The streamed transactions that a query may not see yet.

A commit is in the log before other sessions see it: for a moment, or for as long as it waits for a
synchronous standby. And a chunk does not see what commits while it waits for its turn.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rowtailor.capture.state import Key
from rowtailor.connectors.postgres.native import pgoutput
from rowtailor.connectors.postgres.native.changes import RawChange
from rowtailor.connectors.postgres.native.decoder import Decoder
from rowtailor.connectors.postgres.state import Commit

MOST_BYTES = 16 << 20
_BYTES_PER_CHANGE = 400
_MOST_XIDS = 64
MOST_KEY_CHANGES = 100_000


class Visibility:
    """Which transactions a query sees, from the text of its `pg_current_snapshot()`."""

    def __init__(self, text: str) -> None:
        _, end, running = text.split(":")
        self.end = int(end)
        self._running = {int(xid) % 2**32 for xid in running.split(",") if xid}

    @property
    def age(self) -> tuple[int, int]:
        """The greater it is, the fewer transactions are seen."""
        return -self.end, len(self._running)

    def sees(self, xid: int | None) -> bool:
        """The stream's ids are 32 bits wide, and wrap around."""
        return xid is None or ((xid - self.end) % 2**32 >= 2**31 and xid not in self._running)


class Run(NamedTuple):
    decoder: Decoder
    changes: Sequence[RawChange]


class RecentChanges:
    def __init__(self, xids: Iterable[int] = ()) -> None:
        self.xids = list(xids)
        """They are stored with the position, since such a commit can outlast a restart."""
        self.last_commit: Commit | None = None
        self._runs: dict[int, list[Run]] = {}
        """The changes of the watched tables, by OID."""
        self._size = 0
        self._unrecorded: dict[int, frozenset[int]] = {}
        """The transactions that may have changed a table, and whose changes are not at hand."""
        self._watched: dict[int, Sequence[str]] = {}
        self._key_changes: list[tuple[int, int, Key | None, Key | None]] = []
        """The LSN of the commit, the OID, and the old and new key."""
        self._last_commits: dict[int, int] = {}
        """By OID, the LSN of the last commit to a watched table, until the stream has passed it."""

    @property
    def is_crowded(self) -> bool:
        return len(self.xids) > _MOST_XIDS or self._size > MOST_BYTES // 4

    def watch(self, oids: Mapping[int, Sequence[str]]) -> None:
        """Each OID comes with the columns that order its chunks, unless its events' key does."""
        earlier = frozenset(self.xids)
        for oid in oids.keys() - self._watched.keys():
            self.wait_for(oid, earlier)
        self._watched.update(oids)

    def stop_watching(self) -> None:
        self._watched, self._runs, self._key_changes, self._size = {}, {}, [], 0

    def wait_for(self, oid: int, xids: frozenset[int]) -> None:
        if xids:
            known = self._unrecorded.get(oid)
            self._unrecorded[oid] = known | xids if known else xids

    def awaited(self, oid: int) -> frozenset[int]:
        """The transactions that a chunk of this table has to see."""
        return self._unrecorded.get(oid, frozenset())

    def record(self, oid: int, decoder: Decoder, changes: Sequence[RawChange]) -> None:
        if oid in self._watched:
            self._runs.setdefault(oid, []).append(Run(decoder, changes))
            self._size += _size_of(changes)
            self._last_commits[oid] = changes[-1][2].commit_lsn
            self._key_changes += _incomplete_key_changes(oid, decoder, self._watched[oid], changes)
            if len(self._key_changes) > MOST_KEY_CHANGES:
                commits = {each[:2] for each in self._key_changes}
                self._key_changes = [(*each, None, None) for each in commits]

    def forget(self, now: Visibility, oldest: Visibility | None) -> None:
        """`oldest` is that of the oldest chunk in use, or None if that is not known yet."""
        self.xids = [xid for xid in self.xids if not now.sees(xid)]
        if oldest is not None:
            sees = oldest.sees
            left = {x: frozenset(n for n in x if not sees(n)) for x in {*self._unrecorded.values()}}
            self._unrecorded = {oid: left[x] for oid, x in self._unrecorded.items() if left[x]}
            self._runs = {
                oid: runs for oid in self._runs if (runs := self.unseen(oid, oldest, 2**64))
            }
            self._size = sum(_size_of(run.changes) for runs in self._runs.values() for run in runs)
        if self._size > MOST_BYTES:
            for oid, runs in self._runs.items():
                self.wait_for(oid, frozenset(c[2].xid or 0 for run in runs for c in run.changes))
            self._runs, self._size = {}, 0

    def unseen(self, oid: int, visibility: Visibility, lsn: int) -> list[Run]:
        """A table's changes that committed before `lsn`, and that this snapshot does not see."""
        sees = visibility.sees
        runs = (
            Run(decoder, [c for c in changes if c[2].commit_lsn < lsn and not sees(c[2].xid)])
            for decoder, changes in self._runs.get(oid, ())
        )
        return [run for run in runs if run.changes]

    def take_changed(self, lsn: int) -> list[int]:
        """The tables with changes that the last call's LSN had not passed."""
        oids = list(self._last_commits)
        self._last_commits = {oid: last for oid, last in self._last_commits.items() if last >= lsn}
        return oids

    def take_key_changes(self, lsn: int) -> list[tuple[int, Key | None, Key | None]]:
        """Those that committed before `lsn` and lack a value. None stands for too many keys."""
        passed = [each[1:] for each in self._key_changes if each[0] < lsn]
        self._key_changes = [each for each in self._key_changes if each[0] >= lsn]
        return passed


def _size_of(changes: Sequence[RawChange]) -> int:
    rows = (len(new or b"") + len((old and old.before) or b"") for *_, new, old in changes)
    return sum(rows) + _BYTES_PER_CHANGE * len(changes)


def _incomplete_key_changes(
    oid: int, decoder: Decoder, other_key: Sequence[str], changes: Sequence[RawChange]
) -> Iterator[tuple[int, int, Key | None, Key | None]]:
    cells, names = decoder.mapping.cells, other_key or decoder.key_names
    for _, _, transaction, _, _, new, old in changes:
        if not (old and new and (before := old.other_key or (other_key and old.before))):
            continue
        was, now = pgoutput.read_row(before), pgoutput.read_row(new)
        if pgoutput.UNCHANGED not in now:
            continue
        if not set(names) <= set(cells):  # One of them has been renamed.
            yield transaction.commit_lsn, oid, None, None
            continue
        old_key, new_key = (tuple(str(row[cells.index(n)]) for n in names) for row in (was, now))
        if old_key != new_key:
            yield transaction.commit_lsn, oid, old_key, new_key
