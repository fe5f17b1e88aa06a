"""Tables that would share a destination or a topic by accident, as they become known."""

from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.sink import SinkOptions
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.plan.plan import Plan


class Destinations:
    def __init__(self, sink: SinkOptions | None) -> None:
        self._goes_by_table = isinstance(sink, TableSinkOptions)
        self._kafka = (sink, sink.topic_users()) if isinstance(sink, KafkaSinkOptions) else None
        self._tables: dict[str, str] = {}

    def clashes_of(self, plan: Plan) -> list[Diagnostic]:
        """Register a plan's table, and report a clash with any table registered before."""
        table = plan.output
        clash = None if self._goes_by_table else self._by_name(table)
        if self._kafka and not clash and plan.event_filter.kinds and not plan.errors:
            sink, users = self._kafka
            clash = users.add(sink.topic_of(table.destination, table), table.destination, table)
        return [clash] if clash else []

    def _by_name(self, table: TableSchema) -> Diagnostic | None:
        """A destination has `_` for each character of a table's name that a topic may not hold."""
        is_routed = not table.destination.endswith(to_destination("", table.name))
        if is_routed or table.is_name_guessed or table.is_partial or not table.name:
            return None
        first = self._tables.setdefault(table.destination, table.name)
        if first in (table.name, *table.former_names) or table.later_name == first:
            return None
        message = (
            f"{first} and {table.name} both have the destination {table.destination}, where the"
            " rows of one would replace those of the other."
        )
        fix = "Capture each in a pipeline of its own, rename one, or deliver to a `table` sink."
        return Diagnostic(Code.DESTINATION_CLASH, ("source",), message, fix)
