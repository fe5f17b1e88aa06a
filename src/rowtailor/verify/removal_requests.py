"""Extra rows that `verify --repair` has asked the pipeline to remove."""

from collections.abc import Sequence
from uuid import uuid4

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.mirror.values import SqlRow

_VERSION = 1
_PREFIX = "remove-"


class RemovalRequest(msgspec.Struct, frozen=True):
    version: int
    table: str
    columns: tuple[str, ...]
    keys: list[tuple[str | int | float | dict[str, bytes], ...]]
    """The mirror's own keys, so none is a hidden value. Bytes are wrapped in an object."""

    def sql_keys(self) -> list[SqlRow]:
        return [tuple(v["bytes"] if isinstance(v, dict) else v for v in key) for key in self.keys]


def request_removal(
    state: PipelineState, table: str, columns: tuple[str, ...], keys: Sequence[SqlRow]
) -> None:
    wrapped = [tuple({"bytes": v} if isinstance(v, bytes) else v for v in key) for key in keys]
    request = RemovalRequest(_VERSION, table, columns, wrapped)
    state.write_file(state.sink_file(f"{_PREFIX}{uuid4().hex}.json"), msgspec.json.encode(request))


def removal_files(state: PipelineState) -> list[str]:
    return state.store.names(state.sink_file(_PREFIX))


def read_removal(state: PipelineState, file: str) -> RemovalRequest | None:
    return state.read_file(file, RemovalRequest, _VERSION)
