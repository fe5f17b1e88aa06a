"""What a spec tells all of its steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rowtailor.diagnostics import SpecPath


@dataclass(frozen=True, slots=True)
class Context:
    pipeline: Mapping[str, Any]
    """Its `name` and `environment`."""
    config: Mapping[str, Any]
    key_columns: tuple[str, ...] | None = None
    """What `keys` says for this table."""
    is_for_mirror: bool = False
    """Whether the sink is a mirror, which keeps one row for each key."""
    sink_converts: bool = False
    """Whether the sink itself converts the columns whose text it cannot take as it is."""
    splits_updates: bool = False
    """Whether a delete of its old row comes before each update, since no key leads to that row."""
    has_deletes: bool = True
    """False if the steps deliver no delete, so that it does not matter what one would lack."""
    database: str | None = None
    """The source's, where the spec names it."""
    has_secrets: bool = True
    """False if the plan is only inspected and never run, so that it needs no salt."""
    has_drifted: bool = False
    """True where the schema has changed under the steps."""
    lets_drift_pass: bool = False
    """True if the schema has changed, and the spec lets events pass a step that no longer fits."""
    is_reshaped: bool = False
    """True where Java steps have seen the row, so that its fields are no longer the columns."""
    parameters: Mapping[SpecPath, Mapping[str, Any]] | None = None
    """For plain records only: Airbyte's `parameters`, by place in the step; `()` is its own."""

    @property
    def is_plain(self) -> bool:
        """Whether rows are plain records, which have no encoding and keep Airbyte's rules."""
        return self.parameters is not None
