"""Counts of what a source has read and does not deliver."""

from collections import Counter
from collections.abc import Mapping

from rowtailor.diagnostics import to_count


class PassedOver(Counter[str]):
    """Counts by kind, such as `heartbeat`. A kind is a singular noun, and a label in metrics."""

    def take(self) -> dict[str, int]:
        """The counts since the last call."""
        counts = dict(self)
        self.clear()
        return counts


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(to_count(counts[kind], kind.replace("_", " ")) for kind in sorted(counts))
