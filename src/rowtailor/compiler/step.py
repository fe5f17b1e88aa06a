"""What every step has in common."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Any, ClassVar, get_args

from pydantic import Field

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import Equivalent, NoEquivalent, Smt
from rowtailor.compiler.event_filter import EventFilter
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.events.table import TableSchema
from rowtailor.options import Name, OneOrMore, Options, picks


class Stage(IntEnum):
    """Stages run in this order, however the spec lists its steps."""

    SOURCE = 0
    COLUMNS = 1
    VALUES = 2
    ENGINE = 3
    KEEP = 4
    # Keys are made of the table's own columns, and a key change makes two events for Shape to
    # work on. No field change touches the key, so the result is that of running this stage last.
    KEY = 5
    MERGE = 6
    # A row that changes its destination makes two events too.
    ROUTE = 7
    SHAPE = 8
    FIELDS = 9
    OUTBOX = 10
    FILLERS = 11


ROUTING_STAGES = (Stage.MERGE, Stage.ROUTE, Stage.OUTBOX)


class Hiding(IntEnum):
    """How far a spec keeps a column from its sink."""

    NONE = 0
    PARTLY = 1
    """Some fields inside the column are hidden, or some of its values."""
    REMOVED = 2
    """A step removes the column. Earlier steps, the key and dead letters still have it."""
    HIDDEN = 3


@dataclass(frozen=True, slots=True)
class Example:
    """A step's options, a row that is inserted, and the value delivered (None: nothing is)."""

    options: dict[str, Any]
    row: dict[str, Any]
    result: dict[str, Any] | None
    config: dict[str, Any] = field(default_factory=dict)
    destination: str | None = None


class Step(Options):
    stage: ClassVar[Stage]
    has_full_lineage: ClassVar[bool] = False
    """Whether the lineage shows all that the step reads and changes, also inside values."""

    @classmethod
    def type_name(cls) -> str:
        """The step's name in specs and messages."""
        tag = cls.model_fields.get("type")
        return str(get_args(tag.annotation)[0]) if tag else cls.__name__

    def applies_to(self, table: TableSchema) -> bool:
        return True

    def reads_rows(self, table: TableSchema) -> bool:
        return False

    def hiding_in(self, table: TableSchema | str) -> Callable[[str], Hiding]:
        """Give a function that says how far this step hides each column of a table."""
        return lambda column: Hiding.NONE

    def name_after(self, field: str) -> str:
        """What the step calls a field of the row, as far as the name alone tells."""
        return field

    @property
    def table_patterns(self) -> list[str]:
        """The table names and globs that the step goes by."""
        return []

    def lets_through(self, columns: Mapping[str, Column], context: Context) -> EventFilter:
        return EventFilter()

    @abstractmethod
    def compile(self, flow: Flow) -> None:
        """Write the step's code, bring the flow's schema up to date, and report problems."""


class Transform(Step):
    """A step that is listed under `transforms`."""

    caption: ClassVar[str] = ""
    """What the console calls the step, if not its name spelt out."""
    examples: ClassVar[tuple[Example, ...]] = ()

    tables: Annotated[OneOrMore[Name], Field(min_length=1), picks("table")] = Field(default=["*"])
    """The tables that the step applies to. Globs work."""

    def applies_to(self, table: TableSchema) -> bool:
        return any(map(table.matches, self.tables))

    @property
    def table_patterns(self) -> list[str]:
        return self.tables

    @property
    def withholds(self) -> bool:
        """Whether the step holds back rows or values. A missed table or column is then an error."""
        return self.stage is Stage.KEEP

    def sample_texts(self) -> Mapping[str, str]:
        """For a preview's sample row: text that the step can work on, where any text won't do."""
        return {}

    def to_debezium(self, context: Context) -> Equivalent:
        """The Debezium transforms that do the same as this step, for every table."""
        raise NoEquivalent(f"the step {self.type_name()}")

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        """The options with which this step does what a transform does, if it can."""
        return None
