"""Finds topics in which the sink would mix two tables, or feed its own source."""

from collections import defaultdict

from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import TableSchema


class TopicUsers:
    """The tables of each topic, as they become known."""

    def __init__(self, *, is_fixed: bool, with_schemas: bool) -> None:
        """`is_fixed` says that the spec names one topic for all tables."""
        self._is_fixed = is_fixed
        self._with_schemas = with_schemas
        self._users: dict[str, dict[str, tuple[str, TableSchema]]] = defaultdict(dict)
        """By topic and then by destination, the topic as it is spelt and the latest schema."""

    def add(self, topic: str, destination: str, table: TableSchema) -> Diagnostic | None:
        """Tables that already share a destination were routed to it, so they count as one."""
        if table.is_partial and not (table.key and table.name):
            return None  # A truncate has no key, and a stray tombstone may be of any table.
        # Kafka refuses a topic that differs from another only in dots and underscores.
        users = self._users[topic.replace(".", "_")]
        for other_destination, (other_topic, other) in users.items():
            # Without a Java step, one table name at two destinations means two databases.
            is_rerouted = table.is_transformed and table.name == other.name
            is_same_table = is_rerouted or other.name in (*table.former_names, table.later_name)
            if other_topic == topic and (other_destination == destination or is_same_table):
                continue
            has_two_names = table.name and other.name and table.name != other.name
            pair = (other.name, table.name) if has_two_names else (other_destination, destination)
            both = " and ".join(pair)
            if other_topic != topic:
                return _clash(
                    f"{both} would go to the topics {other_topic} and {topic}. Kafka does not"
                    " allow both, since they differ only in dots and underscores.",
                    "Give one of the tables a pipeline of its own, with another `topic`.",
                )
            if has_two_names and not self._is_fixed:
                return _clash(
                    f"{both} would both go to the topic {topic}.",
                    "Give one of the tables a pipeline of its own, with another `topic`.",
                )
            if self._may_collide(table, other):
                return _clash(
                    f"{both} would both go to the topic {topic}, where their keys look alike. A"
                    " row of one would replace or delete a row of the other.",
                    "Put {destination} in `topic`. To keep one topic, write `schemas: true`:"
                    " a key then names its table, if the events came with their schemas.",
                )
        users[destination] = (topic, table)
        return None

    def _may_collide(self, table: TableSchema, other: TableSchema) -> bool:
        if table.key is None or other.key is None:
            return False
        has_names = self._with_schemas and table.is_typed and other.is_typed
        if has_names and table.key.name != other.key.name:
            return False
        return table.key.fields.keys() == other.key.fields.keys()


def to_loop_problem(topic: str) -> tuple[str, str]:
    return (
        f"The sink would write to {topic}, which the source reads, and so without end.",
        "Give the sink a `topic` that the source's `topics` do not match,"
        ' such as "clean.{destination}".',
    )


def _clash(message: str, fix: str) -> Diagnostic:
    return Diagnostic(Code.DESTINATION_CLASH, ("sink", "topic"), message, fix)
