"""Outbox's options as those of Debezium's EventRouter, and back."""

import re
from typing import Any

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import (
    DEBEZIUM,
    NoEquivalent,
    Properties,
    Smt,
    parse_list_option,
    to_list_option,
)
from rowtailor.compiler.replacements import from_java_regex, from_java_replacement, to_replacement

EVENT_ROUTER = DEBEZIUM + "outbox.EventRouter"
TIMESTAMP_OPTION = "table.field.event.timestamp"

_COLUMNS = {name: f"table.field.event.{name}" for name in ("id", "key", "payload")}
_FLAGS = {
    "expand_json": "table.expand.json.payload",
    "tombstone_if_empty": "route.tombstone.on.empty.payload",
}
_KEPT = {
    "nulls": ("table.json.payload.null.behavior", "optional_bytes"),
    "empty_lists": ("table.json.payload.empty.array.behavior", "optional_string"),
}
_PLACES = {"headers": "header", "fields": "envelope"}
_PLACEMENT, _ON_UPDATE = "table.fields.additional.placement", "table.op.invalid.behavior"
_BY, _REGEX, _REPLACEMENT = "route.by.field", "route.topic.regex", "route.topic.replacement"
ANY_VALUE = "(?<routedByValue>.*)"
_COLUMN = re.compile(r"\{\{\s*(record(?:\.(\w+)|\['([^']+)'\]))\s*\}\}")
_WITHOUT_EQUIVALENT = (
    *("table.field.event.schema.version", "table.field.additional.missing", TIMESTAMP_OPTION),
    *("table.fields.additional.error.on.missing", "field.name.adjustment.mode"),
)


def to_event_router(options: dict[str, Any], context: Context) -> Smt:
    columns = {found[1]: found[2] or found[3] for found in _COLUMN.finditer(options["to"])}
    if len(set(columns.values())) > 1:
        raise NoEquivalent("an outbox's destination that is made of several columns")
    placed = [
        f"{to_list_option(column, refusing=',:')}:{place}:{to_list_option(name, refusing=',:')}"
        for option, place in _PLACES.items()
        for name, column in options[option].items()
    ]
    properties: Properties = {
        **{name: options[option] for option, name in _COLUMNS.items()},
        # The router needs a column of text, even where the destination is fixed.
        _BY: next(iter(columns.values()), options["payload"]),
        _REGEX: "(?s)(.*)",
        _REPLACEMENT: to_replacement(options["to"], context, dict.fromkeys(columns, 1)),
        **{name: "true" for option, name in _FLAGS.items() if options[option]},
        **dict(_KEPT[each] for each in options["keep"]),
        **({_PLACEMENT: ",".join(placed)} if placed else {}),
        **({_ON_UPDATE: "fatal"} if options["on_update"] == "fail" else {}),
    }
    return Smt(EVENT_ROUTER, properties)


def from_event_router(smt: Smt) -> dict[str, Any] | None:
    """The router ignores options that it does not know, and many configurations have some."""
    texts = smt.texts(EVENT_ROUTER, *smt.options.keys() - set(_WITHOUT_EQUIVALENT))
    if texts is None:
        return None
    given = {name: text.strip() for name, text in texts.items()}
    options: dict[str, Any] = {option: given.get(name) for option, name in _COLUMNS.items()}
    options["to"] = _to_template(given)
    options |= {option: given.get(name, "").lower() == "true" for option, name in _FLAGS.items()}
    options["keep"] = [o for o, (name, on) in _KEPT.items() if given.get(name, "").lower() == on]
    options["on_update"] = "fail" if given.get(_ON_UPDATE, "").lower() == "fatal" else None
    by_place = {place: options.setdefault(option, {}) for option, place in _PLACES.items()}
    for entry in parse_list_option(given.get(_PLACEMENT, "")):
        column, place, name, *_ = (*map(str.strip, entry.split(":")), "", "")
        if place.lower() not in by_place:
            return None
        by_place[place.lower()][name or column] = column
    return options if options["to"] else None


def _to_template(given: dict[str, str]) -> str | None:
    column, text = given.get(_BY, "aggregatetype"), given.get(_REGEX, ANY_VALUE)
    is_any_value = re.fullmatch(r"(\(\?s\))?\^?(\((\?<\w+>)?\.[*+]\)|\.[*+])\$?", text)
    regex = from_java_regex(text) if is_any_value else None
    replacement = given.get(_REPLACEMENT, "outbox.event.${routedByValue}")
    marked = regex and from_java_replacement(replacement, regex, "\0")
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", column, re.ASCII)
    read = f"record.{column}" if is_plain else f"record[{column!r}]"
    return marked.replace("\0", f"{{{{ {read} }}}}") if marked else None
