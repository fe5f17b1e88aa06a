"""What `verify` has found in one table."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["missing", "extra", "different"]

log = logging.getLogger(__name__)

_EXAMPLES = 5
_LOGGED_EVERY_S = 10


@dataclass
class TableReport:
    table: str
    rows: int = 0
    """How many the mirror should have."""
    missing: int = 0
    extra: int = 0
    different: int = 0
    pending: int = 0
    """Rows that could not be judged, because a change to them was still on its way."""
    in_snapshot: bool = False
    """Whether rows are pending because the table's snapshot has not finished."""
    keys: dict[Kind, list[Mapping[str, str]]] = field(default_factory=dict)
    """A few of each kind."""
    columns: dict[str, int] = field(default_factory=dict)
    """In how many rows each column differs."""
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    to_repair: int = 0
    """How many of the differences the pipeline has been asked to repair."""
    sink: str | None = None
    """Which of several sinks was compared."""

    def __post_init__(self) -> None:
        self._logged_at = time.monotonic()

    def add_rows(self, count: int) -> None:
        self.rows += count
        if time.monotonic() - self._logged_at > _LOGGED_EVERY_S:
            self._logged_at = time.monotonic()
            log.info("Compared %s rows of %s so far.", f"{self.rows:,}", self.table)

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.different

    def count(self, kind: Kind, key: Mapping[str, str] | None, columns: Sequence[str] = ()) -> None:
        setattr(self, kind, getattr(self, kind) + 1)
        if key and len(examples := self.keys.setdefault(kind, [])) < _EXAMPLES:
            examples.append(key)
        for name in columns:
            self.columns[name] = self.columns.get(name, 0) + 1

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
