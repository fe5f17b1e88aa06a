"""What is known about the events of one table, for as long as its schema stays the same."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from rowtailor.events.types import FieldType

EventShape = Literal["envelope", "row", "message"]
Caveat = Literal["dropped", "raw_bytes", "nested", "misread", "snapshot_only", "unsent"]
"""How the engine misstates a column's ordinary values."""


@dataclass(frozen=True, slots=True)
class KeyRange:
    """Some values of a key's column, as the source spells them: a range, or else a list."""

    column: str
    kind: str
    lower: str | None = None
    upper: str | None = None
    has_upper: bool = False
    """Whether `upper` itself is in the range."""
    values: tuple[str, ...] = ()
    is_negated: bool = False
    """Whether it stands for all other values."""

    @property
    def texts(self) -> list[str]:
        return [each for each in (self.lower, self.upper, *self.values) if each is not None]

    def to_sql(self, column: str, literal: Callable[[str], str]) -> str:
        if self.is_negated:
            return f"NOT ({replace(self, is_negated=False).to_sql(column, literal)})"
        if self.values:
            return f"{column} IN ({', '.join(map(literal, self.values))})"
        ends = (">=", self.lower), ("<=" if self.has_upper else "<", self.upper)
        tests = (f"{column} {sign} {literal(end)}" for sign, end in ends if end is not None)
        return " AND ".join(tests) or "true"


Scope = tuple[tuple[KeyRange, ...], ...]
"""The rows that are in all the ranges of any one of these."""


class Tag(NamedTuple):
    """The field that Merge adds, and its value for one table."""

    field: str
    value: str | int
    is_in_row: bool


@dataclass(frozen=True, slots=True)
class Routing:
    """How steps have changed a table's destination."""

    origin: str
    """The destination that the source gave."""
    table: str = ""
    """The destination's name in a sink that stores tables."""
    tag: Tag | None = None
    glob: str = ""
    """Where each row chooses: a glob for those destinations. The plan's own output has this one."""
    form: str = ""
    """The template by which they choose."""
    may_share: bool = False
    """Whether the spec lets other tables use the destination, with keys that look alike."""
    is_outbox: bool = False

    @property
    def is_open(self) -> bool:
        """Whether each row chooses its destination."""
        return bool(self.glob)


@dataclass(frozen=True, slots=True, eq=False)
class TableSchema:
    """A table's schema. It is compared by identity, because plans are cached on the object."""

    name: str
    """`schema.table`, or empty where the events do not say."""
    destination: str
    key: FieldType | None
    value: FieldType
    shape: EventShape = "envelope"
    connector: str | None = None
    """As in Debezium's `source.connector`, such as `postgresql`."""
    is_typed: bool = True
    """False where the events had no schema block, and only their field names are known."""
    identity: frozenset[str] | None = None
    """The columns that a before image really carries, or None where that is not known."""
    omitted: frozenset[str] = frozenset()
    """Columns of the table that the source was told not to read."""
    is_partial: bool = False
    """True where only a tombstone or a truncate has been seen, and the columns are not known."""
    is_transformed: bool = False
    """True where the events have been through the spec's Java steps."""
    database_types: Mapping[str, str] = field(default_factory=dict)
    """Each column's type in SQL. This field and the next ones are known only from a catalog."""
    caveats: Mapping[str, Caveat] = field(default_factory=dict)
    computed_from: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a generated column, or one whose default is an expression, the columns that it reads."""
    debezium_types: Mapping[str, FieldType] = field(default_factory=dict)
    """Debezium's default type for each column that is sent in a more exact one."""
    as_of_lsn: int | None = None
    """Events before this position are older than the catalog that was read."""
    is_name_guessed: bool = False
    """True where the events do not name their table, and `name` comes from their destination."""
    former_names: tuple[str, ...] = ()
    """The names that the table had before, where the source follows it by identity."""
    former_column_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The earlier names of each renamed column."""
    logged_renames: tuple[tuple[str, str, str], ...] | None = None
    """Each rename of a column that the source's log has shown: its position there, the old name
    and the new one. Empty names mark a gap in the log. None where no log is read."""
    later_name: str | None = None
    """The table's name today, if it was renamed after these events."""
    later_column_names: Mapping[str, str | None] = field(default_factory=dict)
    """Today's name of each column that was renamed after these events. None removes the column."""
    dropped_columns: frozenset[str] = frozenset()
    """The columns of these events that the table no longer has."""
    parent_names: tuple[str, ...] = ()
    """The tables that it is a partition of, or inherits from."""
    table_id: str | None = None
    """An id that survives a rename of the table, if the source has one."""
    is_known_by_name: bool = False
    """Whether the source has no ids, but reads the table again whenever its name or a column's
    comes to stand for other values. A mirror then takes the names for ids."""
    column_ids: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The ids of each column. A catalog adds the column's ids in the table's partitions. An event
    has several if the source cannot tell which column it is."""
    column_versions: Mapping[str, int] = field(default_factory=dict)
    """A number that changes whenever the column is altered, even if its name ends up the same."""
    added_defaults: Mapping[str, FieldType | None] = field(default_factory=dict)
    """Each column that was added with a default, with that value as its type's `default`. Rows that
    are older than the column have it, and no event said so. None where the value is hidden."""
    lacks_deletes: bool = False
    """Whether the source leaves its deletes out, as a publication may."""
    keeps_removed_rows: bool = False
    """Whether a mirror keeps the rows of partitions that the table has lost."""
    is_due_for_snapshot: bool = False
    """Whether all of its rows will be sent, after the events that are older than this schema."""
    snapshot_scope: Scope = ()
    """Where the snapshot that begins or is due has only some partitions: which rows those are."""
    estimated_rows: int | None = None
    hashed: frozenset[str] = frozenset()
    """The columns or paths that hold their hashes already, as in a dead letter."""
    origins: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Of a shaped schema: the source's columns that each field is made from."""
    blanked: frozenset[str] = frozenset()
    """Of a shaped schema: the NOT NULL fields that are optional only because deletes lack them."""
    varying: frozenset[str] = frozenset()
    """Of one without a key, for a mirror: the fields that depend on the time or on the event."""
    routing: Routing | None = None
    """Of a shaped schema. `name` is still that of the source's table."""
    truncated: "TableSchema | None" = None
    """Of a truncate in the row shape, which has a schema of its own: that of the table's rows."""

    @property
    def source_destination(self) -> str:
        return self.routing.origin if self.routing else self.destination

    @property
    def is_shared(self) -> bool:
        """Whether its destination has other tables' rows too, or only some of its own."""
        return self.routing is not None and (self.routing.is_open or self.routing.tag is not None)

    @property
    def is_pattern(self) -> bool:
        """Whether it stands for all the destinations that its rows may choose."""
        return self.routing is not None and self.destination == self.routing.glob

    def as_pattern(self) -> "TableSchema":
        return self.routed_to((self.routing and self.routing.glob) or self.destination)

    def routed_to(self, destination: str) -> "TableSchema":
        if self.routing is None or destination == self.destination:
            return self
        routing = replace(self.routing, table=to_table_name(destination))
        return replace(self, destination=destination, routing=routing)

    @property
    def row(self) -> FieldType:
        return self.value.fields["after"] if self.shape == "envelope" else self.value

    @property
    def is_document(self) -> bool:
        """Whether its fields are known only when an event brings them."""
        return self.row.is_open or self.row.wire != "struct"

    @property
    def has_every_column(self) -> bool:
        """Whether a row that lacks a column shows a change of the table, and not just a null."""
        return self.is_typed or self.connector in ("mysql", "mariadb")

    def with_columns(self, columns: Mapping[str, FieldType]) -> "TableSchema":
        if self.row.wire != "struct":
            return self
        row = self.row.with_fields(columns)
        images = {**self.value.fields, "before": row, "after": row}
        return replace(self, value=row if self.shape == "row" else self.value.with_fields(images))

    def with_types(self, types: Mapping[str, FieldType]) -> "TableSchema":
        """Give some of the columns other types, in the row and in the key."""

        def retyped(struct: FieldType) -> dict[str, FieldType]:
            return {name: types.get(name, type_) for name, type_ in struct.fields.items()}

        key = self.key and self.key.with_fields(retyped(self.key))
        return replace(self.with_columns(retyped(self.row)), key=key)

    def as_streamed(self) -> "TableSchema":
        """The schema without the columns that only a snapshot has."""
        if "snapshot_only" not in self.caveats.values():
            return self
        columns = self.row.fields.items()
        return self.with_columns(
            {n: t for n, t in columns if self.caveats.get(n) != "snapshot_only"}
        )

    def matches(self, pattern: str) -> bool:
        """Whether a table's name or glob, as a spec has it, means this table."""
        if is_table_match(self.name, pattern):
            return True
        if self.later_name is not None:
            return is_table_match(self.later_name, pattern)
        # A name taken from a destination has lost its spaces and accents.
        as_topic = re.sub(r"[^\w.*?-]", "_", pattern, flags=re.ASCII)
        if not self.database_types and is_table_match(self.name, as_topic):
            return True
        # A topic such as `cdc.users` ends with the table's name, but may lack its schema.
        ending = as_topic.rpartition(".")[2]
        if not self.is_name_guessed or ("." in self.name and is_glob(ending)):
            return False
        return is_glob_match((self.name or self.destination).rpartition(".")[2], ending)


def is_table_match(name: str, pattern: str) -> bool:
    """Match `schema.table` against a glob. A pattern without a schema matches in any."""
    return is_glob_match(name if "." in pattern else name.rpartition(".")[2], pattern)


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def has_wildcard(pattern: str) -> bool:
    """Whether it can match another name than itself. `[` may start a class of characters."""
    return is_glob(pattern) or "[" in pattern


def is_glob_match(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def to_destination(pipeline: str, table: str) -> str:
    """Name a table's destination as Debezium names its topic."""
    return re.sub(r"[^\w.-]", "_", f"{pipeline}.{table}" if table else pipeline, flags=re.ASCII)


def to_table_name(destination: str) -> str:
    return destination.replace(".", "_")


def to_sql_name(table: str) -> str:
    """Spell `schema.table` for SQL that is shown to the user as a fix."""
    return ".".join(
        part if re.fullmatch(r"[a-z_][a-z0-9_]*", part) else '"' + part.replace('"', '""') + '"'
        for part in table.split(".", 1)
    )
