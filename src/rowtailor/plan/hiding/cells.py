"""A document or a row as a flat set of values, each with its path."""

from collections.abc import Callable
from functools import lru_cache

from rowtailor.compiler.step import Hiding
from rowtailor.diagnostics import EventError
from rowtailor.events.documents import parse_document
from rowtailor.events.event import Json, Row
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.likeness import share_a_format
from rowtailor.plan.hiding.moves import hiding_by_name
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.nested_fields import NestedHider

Cell = tuple[str, str, Json]
"""A value's path without the indexes of arrays, its kind, and the value."""


def hidden_paths(spec: Spec, table: TableSchema | str) -> Callable[[str], bool]:
    """Give a test for paths that the spec hides by name, and not merely by an allow-list."""
    hider = NestedHider([r for r in spec.columns.rules_of(table) if r.action != "include"], {})

    @lru_cache(8192)
    def is_hidden(path: str) -> bool:
        level = hiding_by_name(spec, table, path.partition(".")[0])
        try:
            return level > Hiding.PARTLY or not hider.shows(path)
        except EventError:  # The plan reports a pattern that misses only by letter case.
            return False

    return is_hidden


def parse_image(image: Json) -> Row:
    try:
        image = parse_document(image) if isinstance(image, str) else image
    except ValueError:  # The plan reports it.
        return {}
    return image if isinstance(image, dict) else {}


def removed_by(update: Row) -> list[str]:
    paths = update.get("removedFields")
    return list(map(str, paths)) if isinstance(paths, list) else []


def cells_of(value: Json, path: str = "") -> set[Cell]:
    cells: set[Cell] = set()
    members = value.items() if isinstance(value, dict) else (("0", item) for item in value)
    for name, member in members:
        inner = to_path(name, path)
        if isinstance(member, dict) and (tag := next(iter(member), "")).startswith("$"):
            cells.add((inner, tag, str(member)))  # Extended JSON, such as a date.
        elif isinstance(member, dict | list):
            cells |= cells_of(member, inner)
        elif member is not None:
            cells.add((inner, type(member).__name__, member))
    return cells


@lru_cache(8192)
def to_path(dotted: str, outer: str = "") -> str:
    first, *rest = (f"{outer}.{dotted}" if outer else dotted).split(".")
    return ".".join((first, *(part for part in rest if not part.isdigit())))


def is_within(path: str, outer: str) -> bool:
    return not outer or f"{path}.".startswith(f"{outer}.")


def any_within(cells: set[Cell] | set[tuple[str, str]], outer: str) -> bool:
    return any(is_within(cell[0], outer) for cell in cells)


def has_format_of(cells: set[Cell], path: str, value: Json) -> bool:
    return share_a_format((cell[2] for cell in cells if cell[0] == path), [value])
