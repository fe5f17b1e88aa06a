"""Tables' schemas as versioned JSON: what `discover` prints, and what a run remembers."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.codecs import codec_for
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.jsontext import ENCODER, json_decoder
from rowtailor.events.table import Caveat, EventShape, TableSchema, to_destination
from rowtailor.events.types import PRIVATE_PREFIX, FieldType, parse_type, to_schema_block

SCHEMA_FILE_VERSION = 1

Block = dict[str, Any]


class _Strict(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    pass


class _Column(_Strict, kw_only=True):
    name: str
    database_type: str | None = None
    schema: Block | None
    """None where the engine leaves the column out."""
    caveat: Caveat | None = None


class _Recorded(_Strict):
    """What saved events bring with them, and a database's events get from the spec."""

    destination: str
    shape: EventShape
    is_typed: bool
    key: Block | None
    value: Block
    """Less the row's fields, which are the table's `columns`."""
    is_transformed: bool = False
    is_name_guessed: bool = False


class _Table(_Strict, kw_only=True):
    name: str
    connector: str | None = None
    key: list[str]
    replica_identity: list[str] | Literal["full"] | None
    columns: list[_Column]
    recorded: _Recorded | None = None


class _Version(msgspec.Struct):
    version: int


class _File(_Strict):
    version: int
    tables: list[_Table]


def to_schema_file(tables: Iterable[TableSchema]) -> bytes:
    content = _File(SCHEMA_FILE_VERSION, [_to_entry(table) for table in tables])
    return msgspec.json.format(ENCODER.encode(content)) + b"\n"


def read_schema_file(path: Path, pipeline: str) -> list[TableSchema]:
    """Read the tables, with the destinations that they have in the pipeline of this name."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RowtailorError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    return decode_schema_file(content, pipeline, str(path))


def decode_schema_file(content: bytes, pipeline: str, path: str) -> list[TableSchema]:
    """As `parse_schema_file`, with errors that explain what is wrong with the file."""
    fix = "Make it anew: rowtailor discover SPEC > FILE"
    try:
        if (version := json_decoder(_Version).decode(content).version) > SCHEMA_FILE_VERSION:
            cause = f"{path} has format {version}, from a newer Rowtailor."
            raise RowtailorError(cause, "Upgrade Rowtailor.")
        tables = parse_schema_file(content, pipeline)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"a schema block lacks {error}" if isinstance(error, KeyError) else str(error)
        cause = cause.partition("\n")[0].rstrip(".")
        raise RowtailorError(f"{path} is not a schema file: {cause}.", fix) from error
    return tables


def parse_schema_file(content: bytes, pipeline: str) -> list[TableSchema]:
    return [_to_table(entry, pipeline) for entry in json_decoder(_File).decode(content).tables]


def _to_entry(table: TableSchema) -> _Table:
    fields, identity = table.row.fields, table.identity
    columns = [
        _Column(
            name=name,
            database_type=table.database_types.get(name),
            schema=_to_block(fields[name]) if name in fields else None,
            caveat=table.caveats.get(name),
        )
        for name in {**table.database_types, **fields}
    ]
    is_full = identity is not None and identity >= fields.keys()
    return _Table(
        name=table.name,
        connector=table.connector,
        key=list(table.key.fields if table.key else ()),
        replica_identity=None if identity is None else "full" if is_full else sorted(identity),
        columns=columns,
        recorded=None if table.database_types else _to_recorded(table),
    )


def _to_recorded(table: TableSchema) -> _Recorded:
    key = _to_block(table.key) if table.key else None
    value = _to_block(table.with_columns({}).value)
    flags = table.is_transformed, table.is_name_guessed
    return _Recorded(table.destination, table.shape, table.is_typed, key, value, *flags)


def _to_block(type_: FieldType) -> Block:
    """Connect's block, with what only Rowtailor knows put back."""
    block = to_schema_block(type_)
    if type_.wire == "array" and type_.items:
        block["items"] = _to_block(type_.items)
    if type_.wire == "struct":
        block["fields"] = [_to_block(each) | {"field": name} for name, each in type_.fields.items()]
    if (type_.name or "").startswith(PRIVATE_PREFIX):
        block["name"] = type_.name
        block |= {"parameters": type_.public_parameters} if type_.public_parameters else {}
    if type_.is_open:
        block["open"] = True
    return block


def _parse_block(block: Block) -> FieldType:
    type_ = parse_type(block)
    if type_.wire == "array":
        return replace(type_, items=_parse_block(block["items"])) if type_.items else type_
    if type_.wire != "struct":
        return type_
    fields = {each["field"]: _parse_block(each) for each in block.get("fields") or ()}
    return replace(type_, fields=fields, is_open=block.get("open", False))


def _to_table(entry: _Table, pipeline: str) -> TableSchema:
    fields = {each.name: _to_type(each.schema) for each in entry.columns if each.schema}
    destination = to_destination(pipeline, entry.name)
    table = to_enveloped(entry.name, destination, entry.connector, fields, entry.key)
    if recorded := entry.recorded:
        table = replace(
            table,
            destination=recorded.destination,
            shape=recorded.shape,
            is_typed=recorded.is_typed,
            is_transformed=recorded.is_transformed,
            is_name_guessed=recorded.is_name_guessed,
            key=_parse_block(recorded.key) if recorded.key else None,
            value=_parse_block(recorded.value),
        ).with_columns(fields)
    identity = fields if entry.replica_identity == "full" else entry.replica_identity
    return replace(
        table,
        identity=None if identity is None else frozenset(identity),
        database_types={c.name: c.database_type for c in entry.columns if c.database_type},
        caveats={each.name: each.caveat for each in entry.columns if each.caveat},
    )


def _to_type(block: Block) -> FieldType:
    type_ = _parse_block(block)
    codec_for(type_)  # Refuses a type that no event could have.
    return type_
