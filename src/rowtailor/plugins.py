"""What a package needs to add a sink, a source or a step."""

from rowtailor.connectors.plugin_source import PluginSource
from rowtailor.connectors.sink import SinkContext, SinkOptions
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import Event
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Refusal, Sink
from rowtailor.models.changes import Change, Table
from rowtailor.options import DataName, LocalPath, OptionKind, Secret
from rowtailor.steps.custom import PluginStep

__all__ = [
    "Batch",
    "Change",
    "DataName",
    "Event",
    "LocalPath",
    "OptionKind",
    "Outage",
    "PluginSource",
    "PluginStep",
    "Refusal",
    "RowtailorError",
    "Secret",
    "Sink",
    "SinkContext",
    "SinkOptions",
    "Table",
    "to_json_text",
]


def to_json_text(value: object) -> str:
    """An event's key, value or headers, as the built-in sinks write them."""
    return ENCODER.encode(value).decode()
