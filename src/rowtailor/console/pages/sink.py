"""The wizard's Sink step."""

from typing import get_args

from rowtailor.connectors.registry import SINKS
from rowtailor.console.pages.forms import option, typed_form
from rowtailor.console.pages.schemas import by_type
from rowtailor.console.pages.sheet import Sheet
from rowtailor.console.pages.widgets import box, card
from rowtailor.spec import Spec


def sink_step(sheet: Sheet) -> None:
    with card("Sink", "Where the events are delivered."):
        typed_form(sheet, by_type(SINKS), ("sink",), "file")
    with card("When something goes wrong", "Whichever you choose, no event is lost."), box("grid"):
        for name in ("on_error", "on_drift"):
            field = Spec.model_fields[name]
            schema = {"enum": get_args(field.annotation), "default": field.default}
            option(sheet, name, schema | {"description": field.description or ""}, (name,))
