"""The destinations that each table's rows have chosen. A truncate goes to all of them."""

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec

_FILE, _VERSION = "routes.json", 1


class _Stored(msgspec.Struct):
    version: int
    tables: dict[str, dict[str, str]]
    """By table and glob: each destination, under the name by which it is compared."""


class KnownDestinations:
    def __init__(self, spec: Spec, state: PipelineState | None) -> None:
        self._state = state = None if spec.source and spec.source.is_shared else state
        stored = state.read_file(state.sink_file(_FILE), _Stored, _VERSION) if state else None
        self._stored = stored or _Stored(_VERSION, {})
        self._saved = self._count()

    def attach(self, plan: Plan) -> None:
        """Let a plan go on from the table's earlier plans, also those of earlier runs."""
        output, tables = plan.output, self._stored.tables
        if output.is_pattern:
            names = (output.later_name or output.name, output.name, *output.former_names)
            keys = [f"{name} {output.destination}" for name in names]
            known = next((tables[key] for key in keys if key in tables), {})
            plan.share_destinations(tables.setdefault(keys[0], known))

    def save(self) -> None:
        if self._state and self._count() != self._saved:
            self._state.write_file(self._state.sink_file(_FILE), msgspec.json.encode(self._stored))
            self._saved = self._count()

    def _count(self) -> int:
        return sum(map(len, self._stored.tables.values()))
