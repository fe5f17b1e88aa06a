"""The Python values that a custom step leaves in a row, for the steps after it."""

from collections.abc import Callable
from typing import Any

from rowtailor.events.event import Json, Row

TrueValues = tuple[Row, Row] | None
"""A row as a custom step delivered it, and the Python values that it was made from."""
CustomStep = Callable[[Row, TrueValues], tuple[Row, TrueValues]]


def recall(known: TrueValues, name: str, cell: Json) -> Any:
    """The value that a custom step left in a field, unless the field has been changed since."""
    cells, values = known or ({}, {})
    is_kept = name in cells and type(cells[name]) is type(cell) and cells[name] == cell
    return values[name] if is_kept and type(values[name]) is not type(cell) else cell
