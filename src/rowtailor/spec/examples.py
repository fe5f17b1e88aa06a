"""The examples that a spec keeps under `tests`."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rowtailor.events.event import OPERATIONS
from rowtailor.options import Name, OneOrMore, Options, YamlValue

Cells = dict[str, Any]


class Given(Options):
    """One change to the table. With --schemas, each value is read by its column's type."""

    insert: Cells | None = None
    snapshot: Cells | None = None
    update: Cells | None = None
    """The row after the update."""
    before: Cells | None = None
    """The row before the update."""
    delete: Cells | None = None
    """The deleted row. Its tombstone is added automatically."""
    truncate: bool | None = None

    @model_validator(mode="after")
    def _require_one_operation(self) -> Self:
        chosen = [name for name in OPERATIONS if getattr(self, name) not in (None, False)]
        if len(chosen) != 1 or (self.before is not None and self.update is None):
            raise ValueError(
                "A change is one operation, and only an update has `before`.",
                "Write {insert: {id: 1}}, or the same with update, delete or snapshot.",
            )
        return self

    @property
    def operation(self) -> str:
        return next(name for name in OPERATIONS if getattr(self, name) not in (None, False))


class Expected(Options):
    """One delivered event. Parts that are left out are not compared, nor are an envelope's."""

    destination: Name | None = None
    key: YamlValue = None
    value: YamlValue = None
    """Null for a tombstone."""
    headers: YamlValue = None


class SpecTest(Options):
    """Changes to one table, and every event that they must give."""

    name: Name
    table: Name
    """As `schema.table`."""
    sink: Name | None = None
    """The entry of `sinks` whose steps are tested. The default is the spec's own steps."""
    key: OneOrMore[Name] = Field(default=[])
    """The table's primary key, for use without --schemas."""
    given: Annotated[OneOrMore[Given], Field(min_length=1)]
    expect: OneOrMore[Expected]
    """The events, in order. `[]` means that nothing is delivered."""
