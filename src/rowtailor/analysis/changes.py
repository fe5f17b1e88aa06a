"""What consumers notice when a pipeline or its tables change."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum


class Kind(StrEnum):
    """Ordered from the most to the least severe."""

    BREAKING = "breaking"
    KEY_CHANGE = "key_change"
    UNKNOWN = "unknown"
    ADDITIVE = "additive"
    SNAPSHOT = "snapshot"
    """A table will be read again."""

    @property
    def rank(self) -> int:
        return list(Kind).index(self)

    @property
    def label(self) -> str:
        return self.replace("_", " ").capitalize()


@dataclass(frozen=True, slots=True)
class Change:
    kind: Kind
    table: str | None
    """None if the change affects the whole pipeline."""
    field: str | None
    message: str
    sink: str | None = None
    """Which of several sinks it reaches."""

    @property
    def subject(self) -> str:
        return ": ".join(filter(None, (self.sink and f"sink {self.sink}", self.table)))


NO_CHANGES = "No changes for consumers."


def any_at_least(changes: Iterable[Change], threshold: Kind) -> bool:
    """Whether a change is of this kind or a more severe one."""
    return any(change.kind.rank <= threshold.rank for change in changes)


def to_report(changes: Iterable[Change]) -> dict[str, object]:
    return {"changes": list(map(_to_entry, changes))}


def _to_entry(change: Change) -> dict[str, object]:
    return {name: part for name, part in asdict(change).items() if part or name != "sink"}


def to_text(changes: Sequence[Change]) -> str:
    lines = (": ".join(filter(None, (c.kind.label, c.subject, c.message))) for c in changes)
    return "\n".join(lines) or NO_CHANGES


def to_markdown(changes: Sequence[Change]) -> str:
    rows = (
        f"| **{each.kind.label}** | {_cell(each.subject)} | {_cell(each.field)} |"
        f" {_cell(each.message)} |"
        for each in changes
    )
    table = "\n".join(["| Kind | Table | Field | Change |", "|---|---|---|---|", *rows])
    return f"### What changes for consumers\n\n{table if changes else NO_CHANGES}"


def _cell(text: str | None) -> str:
    """Names come from a database and a spec, and must not become markup or a mention."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&#$]", r"\\\g<0>", " ".join((text or "").split()))
    return escaped.replace("@", "@&#8203;")
