"""Tables whose names give one destination, since it has `_` for all that a topic may not hold."""

from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.sinks.table.options import TableSinkOptions
from rowtailor.spec import Spec


class Destinations:
    def __init__(self, spec: Spec) -> None:
        self._goes_by_table = isinstance(spec.sink, TableSinkOptions)
        self._tables: dict[str, str] = {}

    def clashes_of(self, table: TableSchema) -> list[Diagnostic]:
        """With the tables that came before. Those that a router has merged are no accident."""
        is_own = table.destination.endswith(to_destination("", table.name))
        if self._goes_by_table or table.is_name_guessed or not (table.name and is_own):
            return []
        if (first := self._tables.setdefault(table.destination, table.name)) == table.name:
            return []
        message = (
            f"{first} and {table.name} both have the destination {table.destination}, where the"
            " rows of one would replace those of the other."
        )
        fix = "Capture each in a pipeline of its own, rename one, or deliver to a `table` sink."
        return [Diagnostic(Code.DESTINATION_CLASH, ("source",), message, fix)]
