"""Recent real events, and whether they match the preview."""

from functools import partial

from nicegui import ui

from rowtailor.analysis.preview import OPERATION_NAMES
from rowtailor.console.core.access import Actor
from rowtailor.console.core.samples import ComparedEvent, list_events
from rowtailor.console.pages.code import Code, show_json, to_json
from rowtailor.console.pages.labels import to_time, to_words
from rowtailor.console.pages.layout import page
from rowtailor.console.pages.loading import live
from rowtailor.console.pages.pipeline_header import environment_header
from rowtailor.console.pages.widgets import (
    box,
    card,
    empty_card,
    notice,
    status_pill,
    text,
    tone_of,
)
from rowtailor.diagnostics import to_count


@page("/pipelines/{pipeline}/events", "Events")
def events_page(actor: Actor, pipeline: str, environment: str = "") -> None:
    def show(found: list[ComparedEvent]) -> None:
        if not found:
            about = "They appear here as they are delivered. Change a row in a captured table."
            empty_card("hourglass_empty", "No events yet", about)
            return
        with box("line"):
            _show_verdict(found).classes("grow")
        with box("halves"):
            with box("card trail"):
                for event in found:
                    _row(event).on("click", partial(inspect, event))
            with box("stack beside") as places["detail"]:
                _show_event(chosen[0] if chosen else found[0])

    def inspect(event: ComparedEvent) -> None:
        chosen[:], follows.value = [event], False
        with places["detail"].clear():
            _show_event(event)

    chosen: list[ComparedEvent] = []
    places: dict[str, ui.element] = {}
    if instance := environment_header(actor, pipeline, "Events", environment):
        follows = ui.switch("Follow new events", value=True).props("dense")
        follows.on_value_change(lambda event: chosen.clear() if event.value else None)
        live(partial(list_events, actor, pipeline, instance), show, is_on=lambda: follows.value)


def _show_verdict(events: list[ComparedEvent]) -> ui.element:
    verdicts = [event.verdict for event in events]
    about = (
        f"Judged on the last {to_count(len(events), 'event')}, as delivered, with masks applied."
    )
    if different := verdicts.count("different"):
        return notice("bad", f"The preview does not match {to_count(different, 'event')}.", about)
    if "unknown" in verdicts:
        return notice("plain", "Events match the preview, as far as it is known.", about)
    return notice("good", "Events match the preview.", about)


def _row(event: ComparedEvent) -> ui.element:
    with box("line single", "button").props("type=button") as row:
        text(f"{event.at:%H:%M:%S}", "small muted")
        text(to_words(OPERATION_NAMES.get(event.op, event.op)), "strong")
        text(f"{event.table} {to_json(event.key)}", "mono muted grow ellipsis")
        status_pill(event.verdict)
    return row


def _show_event(event: ComparedEvent) -> None:
    wrong = [each for each in event.fields if each.verdict != "match"]
    with card(event.destination, to_time(event.at)):
        marks = {each.path: tone_of(each.verdict) for each in wrong}
        show_json({"key": event.key, "value": event.value}, marks)
        text("Field by field, against the preview", "strong")
        width = max((len(".".join(each.path)) for each in event.fields), default=0)
        Code(
            (
                f"{each.verdict:<10} {'.'.join(each.path):<{width}}  {each.expected or ''}",
                tone_of(each.verdict),
            )
            for each in sorted(event.fields, key=lambda each: each.verdict == "match")
        )
