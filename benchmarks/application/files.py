"""The workload into a file, and the check of what the file holds."""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from benchmarks.application.workload import Workload
from benchmarks.harness import Usage
from benchmarks.orders import NAME, TRANSFORMS

_LABEL = "{{ record.status | upper }}-{{ record.id }}"
WITH_TEMPLATE = [
    *TRANSFORMS,
    {"type": "CastFields", "fields": {"quantity": "string"}},
    {"type": "AddFields", "tables": ["orders"], "fields": [{"path": ["label"], "value": _LABEL}]},
]

# Fields of each table's events, with the SQL that gives their right values.
_SHAPED = {"id": "id", "quantity": "quantity", "pipeline": f"'{NAME}'"}
_ORDER = {
    "contact": "email",
    "status": "status",
    "note": "note",
    "token": "token::text",
    "updated_at": "(extract(epoch FROM updated_at) * 1000000)::bigint",
    "is_gift": "is_gift",
}
_EXPECTED = {
    "orders": _SHAPED | _ORDER,
    "items": _SHAPED | {"order_id": "order_id", "product_id": "product_id"},
    "stock": _SHAPED | {"name": "name"},
}


def run(workload: Workload, *, has_template: bool, **sections: Any) -> Usage:
    output = workload.shop.directory / f"{uuid4().hex}.jsonl"
    usage = workload.run_rowtailor(
        transforms=WITH_TEMPLATE if has_template else TRANSFORMS,
        sink={"type": "file", "path": str(output)},
        **sections,
    )
    expected = _EXPECTED
    if has_template:
        expected = {
            table: each | {"quantity": "quantity::text"} for table, each in expected.items()
        }
        expected["orders"]["label"] = "upper(status) || '-' || id"
    _check(workload, output, expected)
    output.unlink()
    return usage


def run_three(workload: Workload) -> Usage:
    outputs = [workload.shop.directory / f"{uuid4().hex}.jsonl" for _ in range(3)]
    sinks = {f"file{n}": {"type": "file", "path": str(each)} for n, each in enumerate(outputs)}
    usage = workload.run_rowtailor(transforms=TRANSFORMS, sinks=sinks)
    _check(workload, outputs[-1], _EXPECTED)
    if len({each.stat().st_size for each in outputs}) > 1:
        sys.exit("The three files differ.")
    for each in outputs:
        each.unlink()
    return usage


def _check(workload: Workload, output: Path, expected: dict[str, dict[str, str]]) -> None:
    """Every change is there once, and the last event of each row has the source's values."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    last_values: dict[str, dict[int, tuple[Any, ...]]] = defaultdict(dict)
    with output.open("rb") as lines:
        for event in map(msgspec.json.decode, lines):
            value = event["value"]
            table = value["__table"]
            counts[table][value["__op"]] += 1
            last_values[table][event["key"]["id"]] = tuple(map(value.get, expected[table]))
    if counts != workload.changes_by_table:
        sys.exit(f"The file has {dict(counts)}, and should have {workload.changes_by_table}.")
    with workload.shop.server.connect() as connection:
        for table, fields in expected.items():
            for row in connection.execute(f"SELECT {', '.join(fields.values())} FROM {table}"):
                if (found := last_values[table].get(row[0])) != row:
                    sys.exit(f"A row of {table} ends as {found} in the file, and should be {row}.")
