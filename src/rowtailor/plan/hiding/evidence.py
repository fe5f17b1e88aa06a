"""What the values of saved events tell about a change of columns that their schemas leave open."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from rowtailor.events.event import Event, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.history import name_of
from rowtailor.plan.hiding.likeness import formats_of, is_telling, share_a_format
from rowtailor.plan.hiding.recent_rows import RecentRows
from rowtailor.spec.model import Spec

ReadEvents = Callable[[Collection[TableSchema]], Iterable[Event]]
"""Gives the saved events of these tables, with each row's events in their order. Files give
the events of every table if none is named."""

_SAMPLED_ROWS = 1_000
_FIRST_ROWS, _LAST_SECRETS = 100, 50_000
"""How many rows of a table are compared with how many of a table that has hidden columns."""


class Rows(OrderedDict[bytes, Row]):
    """Some rows of a table, by the values of their keys."""

    def values_of(self, name: str) -> list[Json]:
        rows = islice(self.values(), _SAMPLED_ROWS)
        return [row[name] for row in rows if row.get(name) is not None]

    def has_values_of(self, original: "Rows", hidden: str, name: str) -> bool:
        """Whether most rows that both tables have hold the original's hidden value in `name`."""
        pairs = [
            (original[key].get(hidden), self[key].get(name)) for key in self if key in original
        ]
        pairs = [pair for pair in pairs if None not in pair]
        same = [str(old) for old, new in pairs if str(old) == str(new) and is_telling(old)]
        if 2 * len(same) < len(pairs) or not same:
            return False
        # A value that many rows have, such as a status, is equal by chance.
        counts = Counter(str(row.get(hidden)) for row in original.values())
        return any(counts[each] == 1 for each in same)


class _Versions(NamedTuple):
    """One row, before and after a change of columns."""

    old: Row
    new: Row
    is_unwritten: bool
    """Whether `new` is a whole before image, so that no write lies between the two."""


class _Sample(NamedTuple):
    old_rows: Collection[Row]
    new_rows: Collection[Row]
    versions: list[_Versions]


class Evidence:
    def __init__(self, spec: Spec, read_events: ReadEvents) -> None:
        self._spec, self._read_events = spec, read_events
        self._sample = lru_cache(maxsize=4)(self._read_sample)
        self._secrets, self._firsts = defaultdict[str, Rows](Rows), defaultdict[str, Rows](Rows)
        self._compared: set[tuple[str, ...]] = set()
        self._current: set[str] = set()
        """The originals whose topics have been read since `expire`."""

    def expire(self) -> None:
        """Note that topics may have grown."""
        self._current.clear()

    def rows_of(
        self, name: str, original: TableSchema | None, table: TableSchema
    ) -> tuple[Rows, Rows]:
        """The hidden values of the original, which has this name, and a table's first rows."""
        is_topic = self._spec.source is not None and self._spec.source.is_shared
        pair = (name, name_of(table), *table.row.fields) if is_topic else ()
        if pair not in self._compared and is_topic and original:
            self._note_rows(islice(self._read_events([table]), _SAMPLED_ROWS))
            self._note_rows(() if name in self._current else self._read_events([original]))
            self._current.add(name)
        elif pair not in self._compared:
            self._note_rows(self._read_events(()))  # Files are read once for all tables.
        self._compared.add(pair)
        return self._secrets[name], self._firsts[name_of(table)]

    def _note_rows(self, events: Iterable[Event]) -> None:
        hidden_in = cache(lambda table: [*filter(self._spec.hiding_in(table), table.row.fields)])
        for number, event in enumerate(events):
            before, after = _images(event)
            if event.table.is_document or not isinstance(row := after or before, dict):
                continue
            parts = [*event.key.values()] if isinstance(event.key, dict) else [event.key]
            key = ENCODER.encode(parts if event.key else (name_of(event.table), number))
            if len(firsts := self._firsts[name_of(event.table)]) < _FIRST_ROWS:
                firsts.setdefault(key, row)
            if after and (hidden := hidden_in(event.table)):
                secrets = self._secrets[name_of(event.table)]
                secrets[key] = {name: after.get(name) for name in hidden}
                if len(secrets) > _LAST_SECRETS:
                    secrets.popitem(last=False)

    def has_become(
        self, old: Collection[str], hidden: str, table: TableSchema, name: str
    ) -> bool | None:
        """Whether a hidden one of a table's old columns is now `name`. None if no value tells."""
        hiding = self._spec.hiding_in(table)
        all_hidden = frozenset((hidden, *filter(hiding, old)))
        sample = self._sample(tuple(old), all_hidden, table)
        verdicts = {_by_row(each, hidden, all_hidden, name) for each in sample.versions}
        if verdicts - {None}:
            return True in verdicts
        return _by_format(sample, hidden, name)

    def _read_sample(
        self, old: tuple[str, ...], hidden: frozenset[str], table: TableSchema
    ) -> _Sample:
        old_rows, new_rows = deque[Row](maxlen=_SAMPLED_ROWS), list[Row]()
        recent, versions, new = RecentRows(), [], tuple(table.row.fields)
        for event in self._read_events([table]):
            if not event.value or name_of(event.table) != name_of(table):
                continue
            before, after = _images(event)
            # A row without a schema may have lost a column that its table still lists.
            columns = tuple(after if after and not table.is_typed else event.table.row.fields)
            is_old = columns != new and hidden.issubset(columns)
            previous = event.key and recent.exchange("", event.key, after if is_old else None)
            if columns == old and after:
                old_rows.append(after)
            elif columns == new and (before or after):
                is_whole = bool(before) and event.table.identity == frozenset(columns)
                row = before if is_whole else after
                if previous and row:
                    versions.append(_Versions(previous, row, is_whole))
                new_rows += [after] if after else []
            if len(new_rows) >= _SAMPLED_ROWS:
                break
        return _Sample(old_rows, new_rows, versions)


def _by_row(row: _Versions, hidden: str, all_hidden: Collection[str], name: str) -> bool | None:
    secret, value = row.old.get(hidden), row.new.get(name)
    if secret is None:
        return None
    if value is not None and str(value) in (str(row.old.get(each)) for each in all_hidden):
        return True if is_telling(value) and value != row.old.get(name) else None
    if row.is_unwritten and value is None:
        return False
    # Either of the two columns may show that it is still what it was.
    kept = [secret] if row.new.get(hidden) == secret else []
    kept += [value] if value is not None and value in row.old.values() else []
    return False if any(row.is_unwritten or is_telling(each) for each in kept) else None


def _by_format(sample: _Sample, hidden: str, name: str) -> bool | None:
    """Whether `name` has taken on the format of the hidden values, such as that of 123-45-6789."""
    secrets, values = _formats(sample.old_rows, hidden), _formats(sample.new_rows, name)
    earlier = _formats(sample.old_rows, name)
    if secrets & values:
        if earlier:
            return earlier.isdisjoint(values) or None
        # A new column has the format, and the one that still has the hidden name has lost it.
        has_name = any(hidden in row for row in sample.new_rows)
        has_lost = has_name and secrets.isdisjoint(_formats(sample.new_rows, hidden))
        old, new = [r.get(hidden) for r in sample.old_rows], [r.get(name) for r in sample.new_rows]
        return (has_lost and share_a_format(old, new)) or None
    # Words have no format that could rule a column out.
    if len(secrets) != 1 or not re.search("[9@]", min(secrets)) or not values:
        return None
    return False if _formats(sample.new_rows, hidden) == secrets or values <= earlier else None


def _formats(rows: Iterable[Row], name: str) -> set[str]:
    return formats_of(row.get(name) for row in rows)


def _images(event: Event) -> tuple[Row | None, Row | None]:
    images = event.value if event.table.shape == "envelope" else {"after": event.value}
    return (images.get("before"), images.get("after")) if images else (None, None)
