"""The latest version of the rows that came last. They are kept in memory only."""

from collections import OrderedDict

from rowtailor.events.documents import parse_document
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER

_KEPT_BYTES = 2**24


class RecentRows:
    def __init__(self) -> None:
        self._rows: OrderedDict[bytes, bytes] = OrderedDict()
        self._size = 0
        self.examples: dict[str, set[tuple[str, str, Json]]] = {}
        """The values of each collection's last document that had a hidden field."""

    def exchange(self, table: str, key: Json, row: Row | None) -> Row | None:
        """Keep a row's new version, and give its last one."""
        place = ENCODER.encode((table, key))
        if previous := self._rows.pop(place, None):
            self._size -= len(place) + len(previous)
        if row:
            text = self._rows[place] = ENCODER.encode(row)
            self._size += len(place) + len(text)
        while self._size > _KEPT_BYTES:
            self._size -= sum(map(len, self._rows.popitem(last=False)))
        return _parsed(previous)

    def get(self, table: str, key: Json) -> Row | None:
        return _parsed(self._rows.get(ENCODER.encode((table, key))))


def _parsed(text: bytes | None) -> Row | None:
    return parse_document(text.decode()) if text else None
