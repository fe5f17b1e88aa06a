"""What the values of saved events tell about a change of columns that their schemas leave open."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from rowtailor.events.event import Event, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.history import name_of
from rowtailor.plan.hiding.recent_rows import RecentRows
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.copies import TELLING_LENGTH

ReadEvents = Callable[[Collection[TableSchema]], Iterable[Event]]
"""Gives the saved events of these tables, with each row's events in their order."""

_SAMPLED_ROWS = 1_000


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
            images = event.value if event.table.shape == "envelope" else {"after": event.value}
            before, after = images.get("before"), images.get("after")
            # A row without a schema may have lost a column that its table still lists.
            columns = tuple(after if after and not table.is_typed else event.table.row.fields)
            key = ENCODER.encode(event.key)
            is_old = columns != new and hidden.issubset(columns)
            previous = recent.exchange(key, after if is_old else None) if event.key else None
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
        return True if _is_telling(value) and value != row.old.get(name) else None
    if row.is_unwritten and value is None:
        return False
    # Either of the two columns may show that it is still what it was.
    kept = [secret] if row.new.get(hidden) == secret else []
    kept += [value] if value is not None and value in row.old.values() else []
    return False if any(row.is_unwritten or _is_telling(each) for each in kept) else None


def _by_format(sample: _Sample, hidden: str, name: str) -> bool | None:
    """Whether `name` has taken on the format of the hidden values, such as that of 123-45-6789."""
    secrets, values = _formats(sample.old_rows, hidden), _formats(sample.new_rows, name)
    earlier = _formats(sample.old_rows, name)
    if secrets & values:
        return True if earlier and earlier.isdisjoint(values) else None
    # Words have no format that could rule a column out.
    if len(secrets) != 1 or not re.search("[9@]", min(secrets)) or not values:
        return None
    return False if _formats(sample.new_rows, hidden) == secrets or values <= earlier else None


def _formats(rows: Iterable[Row], name: str) -> set[str]:
    texts = (str(row[name]) for row in rows if row.get(name) is not None)
    return {re.sub(r"\d+", "9", re.sub(r"[^\W\d]+(?: [^\W\d]+)*", "a", text)) for text in texts}


def _is_telling(value: Json) -> bool:
    return not isinstance(value, bool) and len(str(value)) >= TELLING_LENGTH
