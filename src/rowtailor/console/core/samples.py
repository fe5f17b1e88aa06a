"""Recent real events, each compared with the preview of the deployed version."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from decimal import Decimal
from itertools import product
from typing import Any, Literal, get_args

from rowtailor.analysis.schemas import captured_by
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.admission import spec_of
from rowtailor.console.core.console import Instance
from rowtailor.console.core.history import load_live_version, load_schemas_of
from rowtailor.events.event import SNAPSHOT, TRUNCATE
from rowtailor.events.types import FieldType
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.plan import Plan
from rowtailor.runtime.report import SampledEvent, read_report

Verdict = Literal["match", "unknown", "missing", "unexpected", "different"]
EventVerdict = Literal["match", "unknown", "different"]

_JSON_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), (int,)),
    # NaN and the infinities travel as text.
    **dict.fromkeys(("float", "double", "float32", "float64"), (int, float, Decimal, str)),
    "boolean": (bool,),
    "string": (str,),
    "bytes": (str,),
    "array": (list,),
    "map": (dict, list),
    "struct": (dict,),
}


@dataclass(frozen=True, slots=True)
class FieldMatch:
    path: tuple[str, ...]
    """It starts with `destination`, `key` or `value`."""
    verdict: Verdict
    expected: str | None
    """The previewed type, or the previewed destination."""


@dataclass(frozen=True, slots=True)
class ComparedEvent(SampledEvent):
    """As it was delivered, but with long texts and lists cut short."""

    verdict: EventVerdict
    fields: list[FieldMatch]


@action(Role.VIEWER)
def list_events(actor: Actor, pipeline: str, environment: str) -> list[ComparedEvent]:
    """The last 50 events that the live version delivered, newest first."""
    console = actor.console
    instance = Instance(pipeline, environment)
    version = load_live_version(console, instance)
    sample = read_report(console.report_file(instance, version.number)).sample
    spec = spec_of(console, version)
    kinds = {(event.table, event.op == SNAPSHOT) for event in sample}
    plans: dict[tuple[str, bool], list[Plan | None]] = defaultdict(list)
    schemas = load_schemas_of(console, version)
    for own in spec.for_each_sink():
        for table, is_snapshot in product(captured_by(own, schemas), (True, False)):
            if (table.name, is_snapshot) in kinds and own.delivers(table):
                sent = table if is_snapshot else table.as_streamed()
                plans[table.name, is_snapshot].append(compile_plan(own, sent, is_preview=True))
    return [
        _with_best_verdict(each, plans[each.table, each.op == SNAPSHOT] or [None])
        for each in reversed(sample)
    ]


def _with_best_verdict(event: SampledEvent, plans: list[Plan | None]) -> ComparedEvent:
    """A sample does not say which of several sinks got it."""
    compared = (_with_verdict(event, plan) for plan in plans)
    return min(compared, key=lambda each: get_args(EventVerdict).index(each.verdict))


def _with_verdict(event: SampledEvent, plan: Plan | None) -> ComparedEvent:
    fields = list(_compare_event(event, plan))
    verdicts = {field.verdict for field in fields}
    verdict: EventVerdict = "unknown" if "unknown" in verdicts else "match"
    if verdicts - {"match", "unknown"}:
        verdict = "different"
    return ComparedEvent(**asdict(event), verdict=verdict, fields=fields)


def _compare_event(event: SampledEvent, plan: Plan | None) -> Iterator[FieldMatch]:
    if plan is None:
        yield FieldMatch(("destination",), "unknown", None)
        return
    expected = plan.output
    verdict: Verdict = "match" if event.destination == expected.destination else "different"
    if verdict == "different" and expected.routing and expected.routing.is_open:
        verdict = "unknown"  # Each row chooses its own.
    yield FieldMatch(("destination",), verdict, expected.destination)
    if event.op == TRUNCATE:
        return
    if expected.key is not None or event.key is not None:
        yield from _compare(("key",), event.key, expected.key)
    if event.value is not None:
        # A mirror or a lake reads only some of an envelope's metadata, so the rest is never made.
        is_trimmed = plan.metadata_read is not None and expected.shape == "envelope"
        for each in _compare(("value",), event.value, expected.value):
            is_left_out = each.verdict == "missing" and each.path[1] not in ("before", "after")
            if not (is_trimmed and is_left_out):
                yield each


def _compare(path: tuple[str, ...], cell: Any, type_: FieldType | None) -> Iterator[FieldMatch]:
    if type_ is None:
        yield FieldMatch(path, "unexpected", None)
    elif type_.wire == "struct" and isinstance(cell, dict):
        for name, part in cell.items():
            if name not in type_.fields and type_.is_open:
                yield FieldMatch((*path, name), "unknown", None)
            else:
                yield from _compare((*path, name), part, type_.fields.get(name))
        for name, absent in type_.fields.items():
            if name not in cell:
                yield FieldMatch((*path, name), "missing", absent.wire)
    elif type_.wire not in _JSON_TYPES:
        yield FieldMatch(path, "unknown", type_.wire)
    else:
        fits = type_.optional if cell is None else type(cell) in _JSON_TYPES[type_.wire]
        yield FieldMatch(path, "match" if fits else "different", type_.wire)
