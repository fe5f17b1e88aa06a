"""Lists and tables, shown a page at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nicegui import ui

from rowtailor.console.pages.labels import to_words
from rowtailor.console.pages.widgets import box, text

Item = TypeVar("Item")

_PAGE_SIZE = 25


def paged(
    items: Sequence[Item],
    holder: Callable[[], ui.element],
    show: Callable[[Item], object],
    position: dict[str, int] | None = None,
) -> None:
    """`position` remembers the current page when a live list is redrawn."""
    kept, count = position or {"page": 1}, -(-len(items) // _PAGE_SIZE)

    def turn(number: int) -> None:
        kept["page"] = number
        with place.clear(), holder():
            for item in items[(number - 1) * _PAGE_SIZE : number * _PAGE_SIZE]:
                show(item)

    place = box("stack")
    turn(kept["page"] if kept["page"] <= count else 1)
    if count > 1:
        pages = ui.pagination(1, count, value=kept["page"], direction_links=True)
        pages.props("max-pages=6 flat").on_value_change(lambda event: turn(event.value or 1))


def data_table(
    items: Sequence[Item],
    show_cells: Callable[[Item], object],
    position: dict[str, int] | None = None,
    /,
    **widths: str,
) -> None:
    """A table that becomes a list on a phone. Each keyword is a heading, with its grid width."""

    def grid() -> ui.element:
        table = box("records").style(f"grid-template-columns: {' '.join(widths.values())}")
        with table.props("role=list"), box("record").props("aria-hidden=true"):
            for name in widths:
                text("" if name == "actions" else to_words(name))
        return table

    def row(item: Item) -> None:
        with box("record").props("role=listitem"):
            show_cells(item)

    paged(items, grid, row, position)
