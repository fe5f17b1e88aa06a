"""Converts Kafka Connect transforms to built-in steps where possible, and else to Java steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import starmap
from typing import Any

from pydantic import ValidationError

from rowtailor.compiler.equivalent import BY_TOPIC, REPLACE_FIELD, UNWRAP, Smt, parse_list_option
from rowtailor.compiler.step import ROUTING_STAGES, Stage
from rowtailor.events.patterns import to_every_glob
from rowtailor.interop.config import MASK_FIELD, Notes, may_overlap, on_all_tables, with_schema
from rowtailor.interop.old_options import modernised
from rowtailor.spec.registry import TRANSFORMS
from rowtailor.steps.java import Java
from rowtailor.steps.outbox.event_router import EVENT_ROUTER

Options = dict[str, Any]
Tables = list[str] | None
"""The tables that a transform applies to. None if its predicate is not about tables."""


@dataclass(frozen=True, slots=True)
class Chain:
    steps: list[Options]
    redacted: list[str]
    """The column patterns that MaskField stood for."""
    has_java_on_rows: bool = False


def import_chain(named: Sequence[tuple[str, Smt]], pipeline: str, notes: Notes) -> Chain:
    """Java steps must run first, so only a tail of the chain can become built-in steps."""
    links: list[tuple[Smt, Tables]] = []
    routed: list[str] = []
    for given in (part for name, each in named for part in _parts(modernised(name, each, notes))):
        is_for_all = given.predicate == on_all_tables(pipeline)
        smt = replace(given, predicate=None) if is_for_all else given
        tables = _tables_of(smt, pipeline)
        if smt.predicate and may_overlap(tables or (), routed):
            tables = None
        routed += (tables or ["*"]) if smt.is_router else ()
        links.append((smt, tables))
    for start in range(len(links)):
        tail = _Tail()
        if all(starmap(tail.add, links[start:])):
            return Chain([*starmap(_as_java, links[:start]), *tail.steps], tail.redacted, start > 0)
    return Chain([*starmap(_as_java, links)], [], bool(links))


def without_tombstones(steps: list[Options], notes: Notes) -> list[Options]:
    """The steps for `tombstones.on.delete=false`. Unwrapping decides on tombstones by itself."""
    deciding = [
        step
        for step in steps
        if step["type"] in ("Shape", "Outbox") or step.get("class") in (UNWRAP, EVENT_ROUTER)
    ]
    if any(step.keys().isdisjoint({"tables", "predicate"}) for step in deciding):
        flag = {"deletes": "flag"}
        return [s | flag if s.get("deletes") == "flag_and_tombstone" else s for s in steps]
    if all(step["type"] == "Outbox" for step in deciding):
        return [*steps, {"type": "Shape", "as": "envelope", "tombstones": False}]
    fix = "Add {type: Shape, as: envelope, tombstones: false}, with those `tables`."
    notes.gap(("tombstones.on.delete",), "Tables that keep their envelope get tombstones.", fix)
    return steps


def _parts(smt: Smt) -> Iterator[Smt]:
    """Split a ReplaceField that both removes and renames into two, in that order."""
    options = smt.texts(REPLACE_FIELD, "exclude", "renames") or {}
    if options.keys() >= {"exclude", "renames"}:
        yield from (replace(smt, options={key: options[key]}) for key in ("exclude", "renames"))
    else:
        yield smt


def _as_java(smt: Smt, tables: Tables) -> Options:
    if tables is None:
        return {"type": "Java", **Java.running(smt)}
    return _on(tables, {"type": "Java", **Java.running(replace(smt, predicate=None))})


def _on(tables: list[str], step: Options) -> Options:
    return step if tables == ["*"] else step | {"tables": tables}


class _Tail:
    """Built-in steps run by stage, so a transform is one only if that keeps its meaning."""

    def __init__(self) -> None:
        self.steps: list[Options] = []
        self.redacted: list[str] = []
        self._seen: dict[Stage, list[str]] = defaultdict(list)
        """The tables of the steps so far."""

    def add(self, smt: Smt, tables: Tables) -> bool:
        stage, step = _as_built_in_step(smt)
        if stage is None and _fits_anywhere(smt):
            self.steps.append(_as_java(smt, tables))
            return not any(self._seen[each] for each in ROUTING_STAGES)
        if tables is None:
            return False
        masked = (smt.texts(MASK_FIELD, "fields") or {}).get("fields")
        if masked and self._fits(Stage.FIELDS, tables) and not self._seen[Stage.FIELDS]:
            names = parse_list_option(masked)
            self.redacted += (f"{with_schema(t)}.{name}" for t in tables for name in names)
            return True
        if stage is None or not self._fits(stage, tables):
            return False
        if stage is Stage.MERGE and self._follows(tables, Stage.SHAPE):
            step["keep_schema_name"] = True  # The router renames only an envelope's schema.
        self._seen[stage] += tables
        self.steps.append(_on(tables, step))
        return True

    def _follows(self, tables: list[str], *stages: Stage) -> bool:
        return any(may_overlap(tables, self._seen[stage]) for stage in stages)

    def _fits(self, stage: Stage, tables: list[str]) -> bool:
        unwrapped = self._seen[Stage.SHAPE]
        match stage:
            case Stage.SHAPE:
                return not {"*", *tables} & set(unwrapped)
            case Stage.FIELDS:
                is_row = "*" in unwrapped or set(tables) <= set(unwrapped)
                return is_row and not self._follows(tables, Stage.OUTBOX)
            case Stage.ROUTE:
                return not self._follows(tables, Stage.OUTBOX)
            case Stage.MERGE:
                return not self._follows(tables, *ROUTING_STAGES)
            case Stage.OUTBOX:
                return not self._follows(tables, *ROUTING_STAGES, Stage.SHAPE)
        return False


def _fits_anywhere(smt: Smt) -> bool:
    try:
        return Java.model_validate(_as_java(smt, None)).fits_anywhere
    except ValidationError:
        return False  # The spec's own validation says what is wrong.


def _as_built_in_step(smt: Smt) -> tuple[Stage | None, Options]:
    for step in TRANSFORMS:
        if (options := step.from_debezium(smt)) is not None:
            return step.stage, {"type": step.type_name(), **options}
    return None, {}


def _tables_of(smt: Smt, pipeline: str) -> Tables:
    """The tables that a predicate stands for, if it is one on the tables' own topics."""
    when = smt.predicate
    if when is None:
        return ["*"]
    pattern = when.options.get("pattern")
    if when.negate or when.class_name != BY_TOPIC or not isinstance(pattern, str):
        return None
    dots = pipeline.count(".") + 1
    topics = [glob.split(".") for glob in to_every_glob(pattern, dots + 1) or []]
    ours = [parts for parts in topics if fnmatchcase(pipeline, ".".join(parts[:dots]))]
    if not ours or any(".".join(parts[:dots]).startswith("*") for parts in ours):
        return None
    tables = list(dict.fromkeys(".".join(parts[dots:]) for parts in ours))
    return ["*"] if "*.*" in tables else tables
