"""Copies of a hidden value outside the row: in keys, headers and the envelope's metadata."""

from collections.abc import Callable

from rowtailor.diagnostics import EventError
from rowtailor.events.documents import parse_document
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.steps.flow import Flow
from rowtailor.steps.nested_fields import NestedHider

IsHidden = Callable[[str], bool]


def write_removal_of_copies(flow: Flow, is_hidden: IsHidden, remover: NestedHider) -> None:
    """Write this before the row is changed, since some copies are known only by their values.

    `remover` takes out every hidden field, masked ones too.
    """
    code, table = flow.code, flow.table
    with code.block("if headers"):
        code.line(f"headers = {code.bind(_header_filter(is_hidden))}(headers, before, after)")
    if table.key is None or table.key.wire != "struct":
        with code.block("if key is not None"):
            code.line(f"{code.bind(_key_check(is_hidden))}(key, before, after)")
    if table.connector in ("mysql", "mariadb"):
        # With `include.query`, the statement comes along with all of its literals.
        with code.block("if value and (value.get('source') or {}).get('query')"):
            code.line("value['source']['query'] = None")
    if table.connector == "mongodb" or "updateDescription" in table.value.fields:
        with code.block("if value"):
            code.line(f"{code.bind(_update_filter(remover))}(value)")


def _hidden_texts(is_hidden: IsHidden, *images: Row | None) -> dict[str, str]:
    """The hidden columns by the text of their values."""
    return {
        str(cell): name
        for image in filter(None, images)
        for name, cell in image.items()
        if isinstance(cell, str | int) and cell != "" and is_hidden(name)
    }


def _header_filter(is_hidden: IsHidden) -> Callable[..., Row | None]:
    def filter_headers(headers: Row, before: Row | None, after: Row | None) -> Row | None:
        texts = _hidden_texts(is_hidden, before, after)

        def is_copy(name: str, cell: Json) -> bool:
            if name in (NEW_KEY_HEADER, OLD_KEY_HEADER):
                # An object is masked as the key is. Anything else cannot be looked into.
                return not isinstance(cell, dict)
            if isinstance(cell, dict):
                return any(is_copy(*member) for member in cell.items())
            in_row = any(name.lstrip("_") in image for image in (before, after) if image)
            if (in_row or not (before or after)) and is_hidden(name.lstrip("_")):
                return True
            return not name.startswith("__") and str(cell) in texts

        return {name: cell for name, cell in headers.items() if not is_copy(name, cell)} or None

    return filter_headers


def _key_check(is_hidden: IsHidden) -> Callable[..., None]:
    def check_key(key: Json, before: Row | None, after: Row | None) -> None:
        """A key that is a bare value does not say which column it is."""
        texts = _hidden_texts(is_hidden, before, after)
        shown = _hidden_texts(lambda name: not is_hidden(name), before, after)
        if (name := texts.get(str(key))) and str(key) not in shown:
            raise EventError(
                f'its key is the bare value of "{name}", which is hidden.',
                "Have the connector write keys as objects, so that they can be masked.",
            )

    return check_key


def _update_filter(remover: NestedHider) -> Callable[[Row], None]:
    def filter_update(envelope: Row) -> None:
        """MongoDB tells what an update did, by paths, and a hidden field would show there."""
        for name in ("patch", "filter"):  # Debezium 1 has the command itself in these.
            if envelope.get(name):
                envelope[name] = None
        update = envelope.get("updateDescription") or {}
        if paths := update.get("removedFields"):
            update["removedFields"] = list(filter(remover.shows, paths))
        if arrays := update.get("truncatedArrays"):
            update["truncatedArrays"] = [each for each in arrays if remover.shows(each["field"])]
        if sent := update.get("updatedFields"):
            fields = parse_document(sent) if isinstance(sent, str) else sent
            remover.hide(fields)
            update["updatedFields"] = fields if fields is sent else ENCODER.encode(fields).decode()

    return filter_update
