"""Dead letters of rows with a NaN or an infinity, which Debezium's bytes for a decimal cannot hold.

The letter keeps such a column as `decimals: text` would have sent it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from rowtailor.diagnostics import ConversionError
from rowtailor.events.arrays import Array, Fields, StructArray, TextArray, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Json
from rowtailor.events.types import DECIMAL_TEXT, FieldType
from rowtailor.steps.values import Values

_AS_TEXT = Values(decimals="text")


def unconvertible_in(records: RecordBatch) -> Iterator[tuple[int, ConversionError]]:
    """The numbers of the records that cannot be delivered, with the reasons."""
    if not (errors := _errors_by_column(records.keys, records.values)):
        return
    if len(records) == 1:
        yield records.numbers[0], next(iter(errors.values()))
        return
    half = len(records) // 2
    for rows in (range(half), range(half, len(records))):
        yield from unconvertible_in(records.take(rows))


def with_special_decimals_as_text(record: RecordBatch) -> RecordBatch:
    """Gives the record itself if it has none."""
    table, failed = record.table, _errors_by_column(record.keys, record.before, record.after)
    types = {
        name: _AS_TEXT.formatted(type_)
        for name, type_ in table.row.fields.items()
        if name in failed and codec_for(type_.items or type_).kind == "decimal"
    }
    if not types:
        return record

    def respelled(_: Sequence[int], fields: Fields) -> Fields:
        return fields | {
            name: [text and _to_value(text, types[name]) for text in array.texts]
            for name, array in fields.items()
            if name in types and isinstance(array, TextArray)
        }

    keys, before, after = (
        each.map_groups(respelled) if isinstance(each, StructArray) else each
        for each in (record.keys, record.before, record.after)
    )
    return replace(record, table=table.with_types(types), keys=keys, before=before, after=after)


def has_text_decimal(type_: FieldType | None) -> bool:
    return type_ is not None and (
        type_.name == DECIMAL_TEXT
        or any(map(has_text_decimal, (type_.items, *type_.fields.values())))
    )


def _errors_by_column(*arrays: Array) -> dict[str, ConversionError]:
    errors = {}
    groups = (group for each in arrays if isinstance(each, StructArray) for group in each.groups)
    for name, array in (pair for group in groups for pair in group.fields.items()):
        try:
            if isinstance(array, TextArray):
                to_values(array)
        except ConversionError as error:
            errors[name] = error
        errors |= _errors_by_column(array)
    return errors


def _to_value(text: str, type_: FieldType) -> Json:
    if type_.items is None:
        return None if text == "NULL" else codec_for(type_).encode(Decimal(text))
    if text.count("{") > 1:
        raise ConversionError(
            "An array of several dimensions with a NaN or an infinity cannot be a dead letter.",
            "Set `values: {decimals: text}`, or list the column under `columns.exclude`.",
        )
    items = text.partition("{")[2].removesuffix("}")
    return [_to_value(item, type_.items) for item in items.split(",") if item]
