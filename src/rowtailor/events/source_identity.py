"""Which database a source reads, as its server tells it. One server may have many addresses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class DatabaseId:
    server: str | None
    """The server's id, or None if this user may not read it."""
    database: str = ""
    """Empty for MySQL, whose source can capture every database of its server."""

    def may_be(self, other: "DatabaseId") -> bool:
        is_same_server = self.server == other.server or None in (self.server, other.server)
        return is_same_server and self.database == other.database


@dataclass(frozen=True, slots=True)
class SourceIdentity:
    label: str
    """A name that is the same for every address of the source. A mirror stores it in a table's
    owner."""
    databases: Sequence[DatabaseId] = ()
    """The databases whose changes the source reads: its own, and any that it is a replica of."""
    patterns: Sequence[str] = ()
    """The names and globs of the tables that it captures there."""
    bare_names: Mapping[str, str] = field(default_factory=dict)
    """Each table's name without its schema, where the schema's name holds a dot."""
    former_labels: Collection[str] = ()
    """Those of the servers whose changes it has taken over, where a failover changes the label."""


@dataclass(frozen=True, slots=True)
class SourceInfo:
    """What a sink may know of its pipeline's source."""

    type: str
    patterns: Sequence[str]
    identify: Callable[[], SourceIdentity]
    """Connects to the source."""


def read_postgres_id(query: Callable[[str], Sequence[Any]]) -> DatabaseId:
    """A standby has its primary's id, and so has a server that was cloned from its files."""
    ((database, may_ask),) = query(
        "SELECT oid, has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE')"
        " FROM pg_catalog.pg_database WHERE datname = current_database()"
    )
    if not may_ask:
        return DatabaseId(None, str(database))
    ((server,),) = query("SELECT system_identifier FROM pg_catalog.pg_control_system()")
    return DatabaseId(str(server), str(database))
