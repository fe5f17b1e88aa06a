"""Tables that may have changed without events, and wait to be compared with their mirror."""

from pathlib import Path
from uuid import uuid4

import msgspec

from rowtailor.capture.state import COMPARE, StateDirectory
from rowtailor.events.table import TableSchema

_VERSION = 1


class ComparisonRequest(msgspec.Struct, frozen=True):
    version: int
    table: str
    table_id: str | None


def request_comparison(state: StateDirectory, table: TableSchema) -> None:
    request = ComparisonRequest(_VERSION, table.name, table.table_id)
    state.write_file(f"{COMPARE}{uuid4().hex}.json", msgspec.json.encode(request))


def comparison_files(state: StateDirectory) -> list[Path]:
    return sorted(state.path.glob(f"{COMPARE}*.json"))


def read_comparison(state: StateDirectory, file: Path) -> ComparisonRequest | None:
    return state.read_file(file.name, ComparisonRequest, _VERSION)
