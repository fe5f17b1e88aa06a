"""Converts Kafka Connect transforms to built-in steps where possible, and else to Java steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import starmap
from typing import Any

from pydantic import ValidationError

from rowtailor.compiler.equivalent import BY_TOPIC, REPLACE_FIELD, UNWRAP, Smt, parse_list_option
from rowtailor.compiler.step import Stage
from rowtailor.events.patterns import to_every_glob
from rowtailor.interop.config import MASK_FIELD, Notes, with_schema
from rowtailor.steps import TRANSFORMS
from rowtailor.steps.java import Java

Options = dict[str, Any]
Tables = list[str] | None
"""The tables that a transform applies to. None if its predicate is not about tables."""

# Kafka Connect 4 ignores the old names, and so would remove no field.
_REPLACE_FIELD_OPTIONS = {"blacklist": "exclude", "whitelist": "include"}
_OLD_DELETE_OPTIONS = ("delete.handling.mode", "drop.tombstones")


@dataclass(frozen=True, slots=True)
class Chain:
    steps: list[Options]
    redacted: list[str]
    """The column patterns that MaskField stood for."""
    has_java_on_rows: bool = False


def import_chain(named: Sequence[tuple[str, Smt]], pipeline: str, notes: Notes) -> Chain:
    """Java steps must run first, so only a tail of the chain can become built-in steps."""
    smts = [part for name, smt in named for part in _parts(_modernised(name, smt, notes))]
    links = [
        (smt, _tables_of(smt, pipeline, any(each.is_router for each in smts[:index])))
        for index, smt in enumerate(smts)
    ]
    for start in range(len(links)):
        if tail := _as_built_in_steps(links[start:]):
            return Chain([*starmap(_as_java, links[:start]), *tail.steps], tail.redacted, start > 0)
    return Chain([*starmap(_as_java, links)], [], bool(links))


def _modernised(name: str, smt: Smt, notes: Notes) -> Smt:
    if smt.short_name == "ReplaceField":
        renamed = {o: n for o, n in _REPLACE_FIELD_OPTIONS.items() if n not in smt.options}
        return replace(smt, options={renamed.get(k, k): text for k, text in smt.options.items()})
    old = [option for option in _OLD_DELETE_OPTIONS if option in smt.options]
    if smt.class_name != UNWRAP or not old:
        return smt
    notes.gap(
        ("transforms", name),
        f"Debezium 3.6 ignores {' and '.join(old)}, and so does this spec.",
        "If they are in effect for you, set the Shape step's `deletes` to match.",
    )
    return replace(smt, options={key: smt.options[key] for key in smt.options if key not in old})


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


def _as_built_in_steps(links: Sequence[tuple[Smt, Tables]]) -> Chain | None:
    chain = Chain([], [])
    unwrapped: list[str] = []
    has_changed_fields = False
    for smt, tables in links:
        if _fits_anywhere(smt):
            chain.steps.append(_as_java(smt, tables))
            continue
        if tables is None:
            return None
        is_row = "*" in unwrapped or set(tables) <= set(unwrapped)
        masked = (smt.texts(MASK_FIELD, "fields") or {}).get("fields")
        stage, step = _as_built_in_step(smt)
        if masked and is_row and not has_changed_fields:
            names = parse_list_option(masked)
            chain.redacted.extend(f"{with_schema(t)}.{name}" for t in tables for name in names)
        elif stage is Stage.SHAPE and not {"*", *tables} & set(unwrapped):
            unwrapped += tables
            chain.steps.append(_on(tables, step))
        elif stage is Stage.FIELDS and is_row:
            has_changed_fields = True
            chain.steps.append(_on(tables, step))
        else:
            return None
    return chain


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


def _tables_of(smt: Smt, pipeline: str, is_routed: bool) -> Tables:
    """The tables that a predicate stands for, if it is one on the tables' own topics."""
    when = smt.predicate
    if when is None:
        return ["*"]
    pattern = when.options.get("pattern")
    if is_routed or when.negate or when.class_name != BY_TOPIC or not isinstance(pattern, str):
        return None
    dots = pipeline.count(".") + 1
    topics = [glob.split(".") for glob in to_every_glob(pattern, dots + 1) or []]
    ours = [parts for parts in topics if fnmatchcase(pipeline, ".".join(parts[:dots]))]
    if not ours or any(".".join(parts[:dots]).startswith("*") for parts in ours):
        return None
    tables = list(dict.fromkeys(".".join(parts[dots:]) for parts in ours))
    return ["*"] if "*.*" in tables else tables
