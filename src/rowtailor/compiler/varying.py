"""Which fields may differ when the same row is shaped again, later or in another event."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from rowtailor.compiler.context import Context
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.templates.normal_form import RANDOM, inputs_of, normal_form_of

_VARYING_NAMES = {
    *("now_utc", "today_utc", "today_with_timezone", "day_delta", "generate_uuid", "lipsum"),
    *("op", "before", "source", RANDOM),
}
_CONSTANT_METADATA = {"connector", "name", "db", "schema", "table"}


def varies(input_: str) -> bool:
    name, _, field = input_.partition(".")
    return name in _VARYING_NAMES and field not in _CONSTANT_METADATA


def is_varying(column: Column, context: Context) -> bool:
    derivation = column.derivation
    return any(map(varies, (*inputs_of(derivation), *_other_inputs(derivation, context))))


def _other_inputs(derivation: Any, context: Context) -> Iterator[str]:
    """What a field is made from beside the row and the templates in its derivation."""
    match derivation:
        case ("metadata", _, field):
            yield f"source.{field}"
        case ("without", _, str(condition)):
            yield from inputs_of(normal_form_of(condition, {}, context))
        case tuple():
            yield from chain.from_iterable(_other_inputs(part, context) for part in derivation)
