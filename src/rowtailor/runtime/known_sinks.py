"""Remembers which sinks have had which tables, so that one added later gets its own snapshot."""

import logging
from collections.abc import Sequence

import msgspec

from rowtailor.capture.state import StateDirectory
from rowtailor.diagnostics import to_count
from rowtailor.events.table import TableSchema
from rowtailor.runtime.outputs import Output
from rowtailor.spec.model import Spec
from rowtailor.spec.sinks import to_digest

log = logging.getLogger(__name__)

_FILE, _VERSION = "sinks.json", 1


class _Sink(msgspec.Struct):
    digest: str
    lacks: set[str] = set()
    """The captured tables that it does not get."""


class _Stored(msgspec.Struct):
    version: int
    sinks: dict[str, _Sink]
    """By name, which is empty for a spec's one `sink`."""
    captured: set[str] | None


class KnownSinks:
    """Make it once the state directory is locked, and before a sink's files are read."""

    def __init__(self, specs: Sequence[Spec], state: StateDirectory) -> None:
        self._state = state
        has_run = state.load(msgspec.Struct) is not None
        stored = state.read_file(_FILE, _Stored, _VERSION) if has_run else None
        self._stored = stored or _Stored(_VERSION, {}, None if has_run else set())
        self._digests = {each.sink_name or "": to_digest(each.sink) for each in specs}
        if has_run and stored is None:
            # Release 0.1.0 did not record its sink. Of several, none can be known to have the rows.
            self._stored.sinks[""] = _Sink("")
            state.move_sink_files(None, specs[0].sink_name)
        self._known = {n: self._stored.sinks[n] for n in self._digests if n in self._stored.sinks}
        self._former_names = {name: name for name in self._known}
        self._follow_renames()

    def _follow_renames(self) -> None:
        gone = {s.digest: n for n, s in self._stored.sinks.items() if n not in self._digests}
        for name, digest in self._digests.items():
            if name not in self._known and digest in gone:
                former = gone.pop(digest)
                self._state.move_sink_files(former or None, name or None)
                self._known[name], self._former_names[name] = self._stored.sinks[former], former

    def progress_of(self, spec: Spec) -> int | None:
        """What is stored with the position. A new sink has none."""
        name = self._former_names.get(spec.sink_name or "")
        stored = StateDirectory(self._state.path, name or None)
        return None if name is None else stored.stored_sink_progress()

    def catch_up(self, outputs: Sequence[Output], tables: Sequence[TableSchema]) -> bool:
        """Ask for the snapshots that sinks have missed. Gives whether there are any."""
        captured, has_asked = {table.name for table in tables}, False
        for output in outputs:
            name = output.spec.sink_name or ""
            has_asked |= _request(output, self._missed_by(output))
            lacks = captured - {table.name for table in output.tables or ()}
            self._known[name] = _Sink(self._digests[name], lacks)
        if (stored := _Stored(_VERSION, dict(self._known), captured)) != self._stored:
            self._state.write_file(_FILE, msgspec.json.encode(stored, order="sorted"))
            self._stored = stored
        return has_asked

    def _missed_by(self, output: Output) -> list[str]:
        """The source itself reads a table that is new to the whole pipeline."""
        known = self._known.get(output.spec.sink_name or "")
        missed = known.lacks if known else self._stored.captured
        return [
            table.name
            for table in output.tables or ()
            if not table.is_due_for_snapshot
            and (missed is None or not missed.isdisjoint((table.name, *table.former_names)))
        ]


def _request(output: Output, names: Sequence[str]) -> bool:
    source = output.spec.source
    if source and source.can_resnapshot and "snapshot" in source.lets_through().kinds:
        for name in names:
            output.state.request_snapshot(name)
        return bool(names)
    if names:
        log.warning(
            "The sink %sgets only the changes from now on of %s, since this source takes no"
            " snapshot.",
            f"{output.spec.sink_name} " if output.spec.sink_name else "",
            to_count(len(names), "table"),
        )
    return False
