"""The properties that configure Debezium's engine and our Java code around it."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.jars import to_jar_file
from rowtailor.diagnostics import SpecPath, to_path_text
from rowtailor.events.patterns import to_regex
from rowtailor.events.table import TableSchema
from rowtailor.options import Secret
from rowtailor.steps.java import EngineStep
from rowtailor.steps.keys import key_columns_property


def bridge_properties(
    pipeline: Pipeline, tables: Sequence[TableSchema], metadata: Collection[str] | None
) -> dict[str, str]:
    properties = {"name": pipeline.name, "topic.prefix": pipeline.name}
    if metadata is not None:
        properties["rowtailor.metadata"] = ",".join(metadata)
    return properties | _chain_properties(pipeline, tables)


def to_exact_regex(name: str) -> str:
    """Matches only this name. Debezium would split a pattern at commas, and ignore case."""
    escaped = re.sub(r"\W", lambda match: f"\\x{{{ord(match[0]):x}}}", name, flags=re.ASCII)
    return f"(?-i:{escaped})"


def to_include_list(patterns: Sequence[str], excluded: Sequence[str] = ()) -> str:
    but_not = "".join(rf"(?!{to_regex(each)}\z)" for each in excluded)
    return ",".join(rf"\A(?-i:{but_not}{to_regex(each)})\z" for each in patterns)


def _chain_properties(pipeline: Pipeline, tables: Sequence[TableSchema]) -> dict[str, str]:
    """The spec's Java steps, for Chain.java. This fetches their jars and reads their secrets."""
    steps = pipeline.engine_steps
    if not steps:
        return {}
    properties = {"rowtailor.chain": json.dumps([_to_step_config(step, tables) for step in steps])}
    if any(each.step.sees_rows for each in steps):
        # The connector applies `values` and `keys`, so a transform sees what it would in Debezium.
        properties |= pipeline.values.to_properties() | key_columns_property(pipeline.keys)
    return properties


def _to_step_config(each: EngineStep, tables: Sequence[TableSchema]) -> dict[str, Any]:
    smt, when = each.step.smt, each.step.smt.predicate
    options = [*smt.options.values(), *(when.options.values() if when else ())]
    return {
        "title": f"{to_path_text(each.path)} ({smt.class_name})",
        "jars": [str(to_jar_file(jar)) for jar in each.step.class_path],
        "transform": _to_plugin(smt.class_name, smt.truthful_options, each.path),
        "predicate": when and _to_plugin(when.class_name, when.options, (*each.path, "predicate")),
        "negate": bool(when and when.negate),
        "hasSecrets": any(isinstance(option, Secret) for option in options),
        "operations": {t.name: each.operations_for(t) for t in tables if each.step.applies_to(t)},
    }


def _to_plugin(name: str, options: Mapping[str, str | Secret], path: SpecPath) -> dict[str, Any]:
    revealed = {
        key: text.reveal((*path, "options", key)) if isinstance(text, Secret) else text
        for key, text in options.items()
    }
    return {"name": name, "options": revealed}
