"""What a source can tell about its tables before it runs.

Each function takes a source's options, or just its `type` from a spec that is being edited.
"""

from rowtailor.connectors.others.options import OtherDatabaseOptions
from rowtailor.options import type_names
from rowtailor.spec.registry import SOURCES

_WITHOUT_DISCOVERY = [
    t for each in SOURCES if issubclass(each, OtherDatabaseOptions) for t in type_names(each)
]
_WITH_TABLES = [t for each in SOURCES if "tables" in each.model_fields for t in type_names(each)]


def has_catalog(source: object) -> bool:
    """Whether it can list tables to choose from. In files and topics, events name their table."""
    return getattr(source, "type", source) in _WITH_TABLES and not lacks_discovery(source)


def lacks_discovery(source: object) -> bool:
    """Whether only Debezium can connect to it, so that its tables are unknown until it runs."""
    return getattr(source, "type", source) in _WITHOUT_DISCOVERY
