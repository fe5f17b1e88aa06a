"""Copies of a hidden value outside the row: in keys, headers and the envelope's metadata."""

from collections.abc import Callable
from functools import lru_cache

from rowtailor.compiler import kernels
from rowtailor.compiler.flow import Flow
from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import Array, null_rows, to_struct, to_values
from rowtailor.events.batch import Change
from rowtailor.events.documents import parse_document
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.steps.columns.nested_fields import NestedHider
from rowtailor.steps.columns.rules import Rules, deciding_rule, treatment_by

IsHidden = Callable[[str], bool]

TELLING_LENGTH = 4
"""The shortest value that counts as a copy. A shorter one may equal a hidden value by chance."""


class BareKey(EventError):
    """A key is a bare hidden value. The run stops, since its tombstone would show it too."""


def write_removal_of_copies(flow: Flow, rules: Rules, remover: NestedHider) -> None:
    """Write the code that removes copies of hidden values.

    It must run before the row is masked, since some copies are recognised only by their values.
    `remover` takes out every hidden field, including masked ones.
    """
    code, table = flow.code, flow.table

    @lru_cache(maxsize=4096)
    def is_hidden(name: str) -> bool:
        # An allow-list hides every column that it lacks, but a header's name may be no column's.
        is_column = name in table.row.fields or name in table.omitted
        is_named = deciding_rule(rules, name) is not None
        return (is_column or is_named) and treatment_by(rules, name) is not None

    with code.block("if batch.headers"):
        with_headers = "[index for index, headers in enumerate(batch.headers) if headers]"
        flow.rewrite(with_headers, code.bind(_header_filter(is_hidden)))
    if table.key is None or table.key.wire != "struct":
        has_keys = f"len({code.call(null_rows, 'batch.keys')}) < len(batch)"
        with code.block(f"if {has_keys}"), flow.each_row(key=code.call(to_values, "batch.keys")):
            if table.is_partial and not flow.context.key_columns:
                with code.block("if key is not None and not isinstance(key, dict)"):
                    code.line(code.call(_refuse_first_tombstone))
            images = (flow.image(image, is_whole=True) for image in ("before", "after"))
            with code.block("if key is not None"):
                code.line(code.call(_key_check(is_hidden), "key", *images))
    if table.connector in ("mysql", "mariadb"):
        code.line(f"batch.metadata = {code.call(_without_queries, 'batch.metadata')}")
    if table.connector == "mongodb" or "updateDescription" in table.value.fields:
        edited = code.call(
            kernels.edit_objects, "batch.metadata", code.bind(_update_filter(remover))
        )
        code.line(f"batch.metadata = {code.call(to_struct, edited)}")


def _without_queries(metadata: Array) -> Array:
    """Remove the SQL that MySQL's `include.query` adds, since its literals may be hidden values."""
    sources = to_struct(kernels.get_field(metadata, "source"))
    if not any(to_values(sources.field("query"))):
        return metadata
    blanked = kernels.convert_field(sources, "query", lambda query: None)
    return kernels.set_field(metadata, "source", blanked)


def _hidden_texts(is_hidden: IsHidden, *images: Row | None) -> dict[str, str]:
    """The hidden columns by the text of their values."""
    return {
        str(cell): name
        for image in filter(None, images)
        for name, cell in image.items()
        if isinstance(cell, str | int) and cell != "" and is_hidden(name)
    }


def _header_filter(is_hidden: IsHidden) -> Callable[[int, Change], list[Change]]:
    def filter_headers(index: int, change: Change) -> list[Change]:
        op, key, envelope, headers = change
        texts = _hidden_texts(is_hidden, *map((envelope or {}).get, ("before", "after")))

        def is_copy(name: str, cell: Json) -> bool:
            if name in (NEW_KEY_HEADER, OLD_KEY_HEADER):
                # A key that is an object gets masked later. Any other key is removed.
                return not isinstance(cell, dict)
            if isinstance(cell, dict):
                return any(is_copy(*member) for member in cell.items())
            if is_hidden(name) or is_hidden(name.lstrip("_")):
                return True
            return len(str(cell)) >= TELLING_LENGTH and str(cell) in texts

        kept = {name: cell for name, cell in (headers or {}).items() if not is_copy(name, cell)}
        return [(op, key, envelope, kept or None)]

    return filter_headers


def _key_check(is_hidden: IsHidden) -> Callable[..., None]:
    def check_key(key: Json, before: Row | None, after: Row | None) -> None:
        """Refuse a bare key that equals a hidden value, since it does not name its column."""
        texts = _hidden_texts(is_hidden, before, after)
        shown = _hidden_texts(lambda name: not is_hidden(name), before, after)
        if (name := texts.get(str(key))) and str(key) not in shown:
            raise BareKey(
                f'its key is the bare value of "{name}", which is hidden.',
                "Have the connector write keys as objects, so that they can be masked.",
            )

    return check_key


def _refuse_first_tombstone() -> None:
    raise BareKey(
        "its key is a bare value, and no row has come yet to show whether that is hidden.",
        "Have the connector write keys as objects, or name the key's columns under `keys`.",
    )


def _update_filter(remover: NestedHider) -> Callable[[Row], None]:
    def filter_update(envelope: Row) -> None:
        """Remove hidden fields from MongoDB's description of an update."""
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
