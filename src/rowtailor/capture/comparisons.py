"""Tables that may have changed without events, and wait to be compared with their mirror."""

from uuid import uuid4

import msgspec

from rowtailor.capture.state import COMPARE, PipelineState
from rowtailor.events.table import TableSchema

_VERSION = 1


class ComparisonRequest(msgspec.Struct, frozen=True):
    version: int
    table: str
    table_id: str | None


def request_comparison(state: PipelineState, table: TableSchema) -> None:
    request = ComparisonRequest(_VERSION, table.name, table.table_id)
    state.write_file(f"{COMPARE}{uuid4().hex}.json", msgspec.json.encode(request))


def comparison_files(state: PipelineState) -> list[str]:
    return state.store.names(COMPARE)


def read_comparison(state: PipelineState, file: str) -> ComparisonRequest | None:
    return state.read_file(file, ComparisonRequest, _VERSION)
