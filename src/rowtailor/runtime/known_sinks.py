"""Remembers which sinks have had which tables, so that one added later gets its own snapshot."""

import logging
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rowtailor.capture.state import PipelineState
from rowtailor.diagnostics import to_count
from rowtailor.events.table import TableSchema
from rowtailor.runtime.outputs import Output
from rowtailor.spec.model import Spec
from rowtailor.spec.sinks import to_digest

log = logging.getLogger(__name__)

_FILE, _VERSION = "sinks.json", 1


class _Sink(msgspec.Struct):
    digest: str
    lacks: set[str] | None
    """The captured tables that it has not been getting. None stands for all."""
    former_names: set[str] = set()


class _Stored(msgspec.Struct):
    version: int
    sinks: dict[str, _Sink]
    """By name, which is empty for a spec's one `sink`."""
    captured: set[str] | None


class KnownSinks:
    """Make it once the state directory is locked, and before a sink's files are read."""

    def __init__(self, specs: Sequence[Spec], state: PipelineState) -> None:
        self._state = state
        has_run = state.load(msgspec.Struct) is not None
        self._stored = state.read_file(_FILE, _Stored, _VERSION) if has_run else None
        sinks, captured = {}, None if has_run else set[str]()
        if self._stored:
            sinks, captured = dict(self._stored.sinks), self._stored.captured
        elif has_run:
            # Release 0.1.0 did not record its sink. Of several, none can be known to have the rows.
            sinks[""] = _Sink("", set())
            state.move_sink_files(None, specs[0].sink_name)
        digests = {each.sink_name or "": to_digest(each.sink) for each in specs}
        self._follow_renames(sinks, digests)
        for name, digest in digests.items():
            known = sinks.get(name, _Sink(digest, captured))
            sinks[name] = replace(
                known, digest=digest, former_names=known.former_names - {*digests}
            )
        self._sinks = sinks
        # It is stored now, since the run may fail, and a source of files shows no tables.
        self._save(captured)

    def _follow_renames(self, sinks: dict[str, _Sink], digests: Mapping[str, str]) -> None:
        gone = {sink.digest: name for name, sink in sinks.items() if name not in digests}
        for name, digest in digests.items():
            if name not in sinks and digest in gone:
                known = sinks.pop(former := gone.pop(digest))
                self._state.rename_sink(former or None, name or None)
                sinks[name] = replace(known, former_names=known.former_names | {former})

    def former_names_of(self, spec: Spec) -> set[str]:
        return self._sinks[spec.sink_name or ""].former_names

    def catch_up(self, outputs: Sequence[Output], tables: Sequence[TableSchema]) -> bool:
        """Ask for the snapshots that sinks have missed. Gives whether there are any.

        A sink that the spec no longer has is forgotten, since it misses changes from here on.
        """
        captured, has_asked, sinks = {table.name for table in tables}, False, {}
        for output in outputs:
            known = self._sinks[name := output.spec.sink_name or ""]
            has_asked |= _request(output, _missed_by(output, known.lacks))
            lacks = captured - {table.name for table in output.tables or ()}
            sinks[name] = replace(known, lacks=lacks)
        self._sinks = sinks
        self._save(captured)
        return has_asked

    def _save(self, captured: set[str] | None) -> None:
        if (stored := _Stored(_VERSION, self._sinks, captured)) != self._stored:
            self._state.write_file(_FILE, msgspec.json.encode(stored, order="sorted"))
            self._stored = stored


def _missed_by(output: Output, lacks: set[str] | None) -> list[str]:
    """The source itself reads a table that is new to the whole pipeline."""
    return [
        table.name
        for table in output.tables or ()
        if not table.is_due_for_snapshot
        and (lacks is None or not lacks.isdisjoint((table.name, *table.former_names)))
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
