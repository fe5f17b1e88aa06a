"""Excluded and masked columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rowtailor.diagnostics import Code
from rowtailor.events.codecs import codec_for
from rowtailor.events.documents import parse_document
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema, is_glob, is_glob_match, is_table_match
from rowtailor.events.types import TEXT, FieldType
from rowtailor.events.unavailable import MARKER, markers_for
from rowtailor.options import OneOrMore, Secret, picks
from rowtailor.steps.flow import Change, Changes, Flow
from rowtailor.steps.step import Stage, Step

_DOCUMENT_ID, _ID_IN_KEY = "_id", "id"


def split_column_name(name: str) -> tuple[str, str]:
    """Part `schema.table.column` into table and column. Only the column may hold dots."""
    *table, column = name.split(".", 2)
    return ".".join(table), column


def _require_a_table(name: str) -> str:
    if not all(split_column_name(name)):
        raise ValueError(
            f'"{name}" does not name both a table and a column.',
            f"Write schema.table.column, or *.*.{name.strip('.')} for every table.",
        )
    return name


ColumnPattern = Annotated[str, AfterValidator(_require_a_table)]


class Columns(Step):
    """Keeps columns, or their values, away from every later step and from the sink."""

    stage: ClassVar[Stage] = Stage.COLUMNS

    exclude: Annotated[OneOrMore[ColumnPattern], picks("column")] = Field(default=[])
    """Columns to leave out, as `schema.table.column`. Globs work."""
    mask: Annotated[dict[ColumnPattern, Literal["redact", "hash"]], picks("column")] = Field(
        default={}
    )
    """Columns to blank (`redact`), or to replace by a salted SHA-256 (`hash`)."""
    salt: Secret | None = None
    """The salt for `hash`."""

    @model_validator(mode="after")
    def _require_salt(self) -> Self:
        if "hash" in self.mask.values() and self.salt is None:
            raise ValueError(
                "`hash` needs `salt`: without one, short values can be guessed from their hashes.",
                "Add `salt: {env: NAME}` under `columns`.",
            )
        return self

    @property
    def table_patterns(self) -> list[str]:
        return [split_column_name(pattern)[0] for pattern in (*self.exclude, *self.mask)]

    def reads_rows(self, table: TableSchema) -> bool:
        return any(map(table.matches, self.table_patterns))

    def excludes(self, table: str, column: str) -> bool:
        return any(
            is_table_match(table, tables) and is_glob_match(column, columns)
            for tables, columns in map(split_column_name, self.exclude)
        )

    def treatment(self, table: str, column: str) -> Literal["exclude", "redact", "hash"] | None:
        """How a column of this name is hidden, if it is."""
        if self.excludes(table, column):
            return "exclude"
        for pattern, method in reversed(self.mask.items()):
            tables, columns = split_column_name(pattern)
            if is_table_match(table, tables) and is_glob_match(column, columns):
                return method
        return None

    def takes_bundles(self, flow: Flow) -> bool:
        return True

    def compile(self, flow: Flow) -> None:
        excluded = []
        for index, pattern in enumerate(self.exclude):
            for name in _matches(flow, pattern, "exclude", index):
                excluded.append(name)
                _refuse_key_column(flow, name, "excluded", "exclude", index)
                if name not in flow.table.omitted:
                    with flow.each_image():
                        flow.code.line(f"image.pop({flow.code.literal(name)}, None)")
                flow.remove(name, "excluded")

        changes: dict[str, Change] = {}
        for pattern, method in self.mask.items():
            for name in _matches(flow, pattern, "mask", pattern):
                if column := flow.find(name, "mask", pattern):
                    if method == "redact":
                        _refuse_key_column(flow, name, "redacted", "mask", pattern)
                    changes[name] = self._mask(method, column.type, flow)
                    flow.columns[name] = column.after(method, method == "hash" and self.salt)
        flow.convert(changes, _for_text_key(changes) if _has_text_key(flow) else None)
        for name in changes:
            flow.columns[name] = replace(flow.columns[name], is_masked=True)
        if self.reads_rows(flow.table):
            _hide_in_updates(flow, [*excluded, *changes])

    def _mask(self, method: str, type_: FieldType, flow: Flow) -> Change:
        if method == "hash" and self.salt is not None:
            salt = self.salt.reveal((*flow.path, "salt")) if flow.context.has_secrets else ""
            return replace(TEXT, optional=type_.optional), _hasher(type_, salt.encode())
        return _redactor(type_)


def _matches(flow: Flow, pattern: str, *at: str | int) -> Iterator[str]:
    table, column = split_column_name(pattern)
    if not flow.table.matches(table):
        return
    known = dict.fromkeys(
        (*flow.table.row.fields, *sorted(flow.table.omitted), *flow.table.caveats)
    )
    names = [name for name in known if is_glob_match(name, column)]
    if flow.is_open and is_glob(column):
        message = f"The fields of {flow.subject} are not known ahead, so a glob cannot find them."
        flow.report(Code.INVALID_VALUE, message, "Name each field.", *at)
    elif flow.is_open:
        if "." in column:
            outer = column.partition(".")[0]
            message = f'"{column}" is taken for one field, so nothing inside "{outer}" is hidden.'
            flow.report(Code.SOURCE_NOTE, message, f'Name all of "{outer}".', *at)
        yield column
    elif not names:
        flow.find(column, *at, fix="Correct the name.")
    elif is_glob(pattern):
        yield from (name for name in names if name in flow.columns)
    else:
        yield from names


def _hide_in_updates(flow: Flow, names: Iterable[str]) -> None:
    """MongoDB tells what an update did, by paths, and a hidden field would show there."""
    hidden = tuple(f"{name}." for name in names)

    def is_shown(path: str) -> bool:
        return not f"{path}.".startswith(hidden)

    def hide(update: Row) -> None:
        if paths := update.get("removedFields"):
            update["removedFields"] = list(filter(is_shown, paths))
        if arrays := update.get("truncatedArrays"):
            update["truncatedArrays"] = [each for each in arrays if is_shown(each["field"])]
        if sent := update.get("updatedFields"):
            fields = parse_document(sent) if isinstance(sent, str) else sent
            shown = {path: each for path, each in fields.items() if is_shown(path)}
            update["updatedFields"] = shown if fields is sent else ENCODER.encode(shown).decode()

    if flow.table.connector == "mongodb" or "updateDescription" in flow.table.value.fields:
        with flow.code.block("if value and (update := value.get('updateDescription'))"):
            flow.code.line(f"{flow.code.bind(hide)}(update)")


def _has_text_key(flow: Flow) -> bool:
    """As Debezium sends a document's `_id`: as JSON text, and under another name."""
    key = flow.table.key
    return flow.table.connector == "mongodb" and key is not None and _ID_IN_KEY in key.fields


def _for_text_key(changes: Changes) -> Changes:
    if _DOCUMENT_ID not in changes:
        return {}
    _, mask = changes[_DOCUMENT_ID]
    return {_ID_IN_KEY: (TEXT, lambda text: ENCODER.encode(mask(parse_document(text))).decode())}


def _refuse_key_column(flow: Flow, name: str, how: str, *at: str | int) -> None:
    if name in ((_DOCUMENT_ID,) if _has_text_key(flow) else flow.key_columns):
        flow.report(
            Code.KEY_HIDDEN,
            f'"{name}" is in the key of {flow.subject}. If it were {how}, rows would share a key.',
            "Mask it with `hash`, or choose another key under `keys`.",
            *at,
        )


def _hasher(type_: FieldType, salt: bytes) -> Callable[[Json], Json]:
    """SHA-256 of the salt and the text, as Debezium's column.mask.hash.v2 has it."""
    markers = markers_for(type_)
    codec = codec_for(type_)

    def hash_value(encoded: Json) -> Json:
        if encoded in markers:
            return MARKER
        if codec.kind == "decimal":
            # By its digits, so that equal amounts join across tables with different scales.
            whole, _, fraction = f"{codec.decode(encoded):f}".partition(".")
            encoded = f"{whole}.{fraction.rstrip('0')}".rstrip(".")
        data = encoded.encode() if isinstance(encoded, str) else ENCODER.encode(encoded)
        return sha256(salt + data).hexdigest()

    return hash_value


def _redactor(type_: FieldType) -> Change:
    """Blank a value as Connect's MaskField does, and the types that MaskField refuses too."""
    markers = markers_for(type_)
    is_decimal = codec_for(type_).kind == "decimal"

    def redact(encoded: Json) -> Json:
        if encoded in markers:
            return encoded
        if is_decimal:
            return codec_for(type_).encode(Decimal(0))
        if type_.wire == "struct":
            return None
        if type_.wire in ("float", "double"):
            return 0.0
        return type(encoded)()

    # The empty text is no UUID, JSON or timestamp, so the column becomes plain text.
    if type_.wire == "string" and not is_decimal:
        return replace(TEXT, optional=type_.optional), redact
    return replace(type_, default=None, optional=type_.optional or type_.wire == "struct"), redact
