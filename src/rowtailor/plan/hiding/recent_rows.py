"""The latest version of the rows that came last. They are kept in memory only."""

from collections import OrderedDict

from rowtailor.events.documents import parse_document
from rowtailor.events.event import Row
from rowtailor.events.jsontext import ENCODER

_KEPT_BYTES = 2**24


class RecentRows:
    def __init__(self) -> None:
        self._rows: OrderedDict[bytes, bytes] = OrderedDict()
        self._size = 0

    def exchange(self, key: bytes, row: Row | None) -> Row | None:
        """Keep a row's new version, and give its last one."""
        if previous := self._rows.pop(key, None):
            self._size -= len(key) + len(previous)
        if row:
            text = self._rows[key] = ENCODER.encode(row)
            self._size += len(key) + len(text)
        while self._size > _KEPT_BYTES:
            self._size -= sum(map(len, self._rows.popitem(last=False)))
        return parse_document(previous.decode()) if previous else None
