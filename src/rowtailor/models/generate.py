"""The source of a module with one Pydantic class for each table's rows."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from rowtailor.events.codecs import codec_for
from rowtailor.events.conversion import Kind
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType

_ANNOTATIONS: dict[Kind, str] = {
    "boolean": "bool",
    "integer": "int",
    "float": "float",
    "decimal": "Decimal",
    "text": "str",
    "bytes": "bytes",
    "uuid": "UUID",
    "date": "dt.date | DistantTime",
    "time": "dt.time | dt.timedelta",
    "timestamp": "dt.datetime | DistantTime",
    "duration": "dt.timedelta",
    "json": "Any",
    "set": "set[str]",
    "geometry": "dict[str, Any]",
    "object": "dict[str, Any]",
    "any": "Any",
}
_TOASTED_KINDS = ("text", "bytes", "list", "object")

# In groups, as isort would have them.
_IMPORTS = (
    {"": ["dt"], "decimal": ["Decimal"], "typing": ["Any"], "uuid": ["UUID"]},
    {
        "pydantic": ["BaseModel", "ConfigDict", "Field"],
        "rowtailor.models": ["DistantTime", "Unavailable"],
    },
)
_IN_USE = {
    *(name for group in _IMPORTS for names in group.values() for name in names),
    *("bool", "bytes", "dict", "float", "int", "list", "set", "str"),
    *("TableRow", "TOPIC_CLASS_MAP", "Config", *keyword.kwlist),
}
_MODEL_MEMBERS = {*dir(BaseModel), "model_config"}

_HEADER = (
    '"""Rows of the captured tables. Written by `rowtailor models`: run it again to update."""'
)
_BASE = '''class TableRow(BaseModel):
    """Load one with `event.row_as(cls)`."""

    model_config = ConfigDict(
        allow_inf_nan=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
        validate_by_name=True,
    )'''


def to_module_source(tables: Sequence[TableSchema]) -> str:
    """`tables` are as a plan delivers them. The same tables always give the same text."""
    tables = sorted(tables, key=lambda table: table.destination)
    names = _class_names(tables)
    classes = [_class_source(name, table) for name, table in zip(names, tables, strict=True)]
    entries = (
        f"    {_quoted(table.destination)}: {name},\n"
        for name, table in zip(names, tables, strict=True)
    )
    class_map = f"TOPIC_CLASS_MAP: dict[str, type[TableRow]] = {{\n{''.join(entries)}}}"
    body = "\n\n\n".join([_BASE, *classes, class_map])
    return "\n\n".join([_HEADER, *filter(None, _import_groups(body))]) + f"\n\n\n{body}\n"


def _import_groups(body: str) -> Iterator[str]:
    words = set(re.findall(r"\w+", body))
    for group in _IMPORTS:
        yield "\n".join(
            f"from {module} import {', '.join(used)}" if module else "import datetime as dt"
            for module, names in group.items()
            if (used := [name for name in names if name in words])
        )


def _class_names(tables: Sequence[TableSchema]) -> list[str]:
    """`Orders`, or `SalesOrders` where two schemas have such a table."""
    full = [table.name or table.destination for table in tables]
    short = [name.rpartition(".")[2] for name in full]
    taken = set(_IN_USE)
    names = []
    for brief, whole in zip(short, full, strict=True):
        words = _to_identifier(brief if short.count(brief) == 1 else whole, "table").split("_")
        names.append(_claim("".join(word[:1].upper() + word[1:] for word in words), taken))
    return names


def _class_source(name: str, table: TableSchema) -> str:
    columns = table.row.fields
    reserved = _IN_USE | _MODEL_MEMBERS
    taken = reserved | columns.keys()
    title = re.sub(r"[^\w. -]", "_", table.name or table.destination)
    lines = [f"class {name}(TableRow):", f'    """{title}"""', ""]
    for column, type_ in columns.items():
        field = _to_identifier(column, "column")
        if field != column or field in reserved:
            field = _claim(field, taken)
        annotation = _annotation(type_, may_be_unavailable=_may_be_unavailable(table, column))
        if field == column:
            default = " = None" if type_.optional else ""
        else:
            default = f" = Field({'default=None, ' * type_.optional}alias={_quoted(column)})"
        lines.append(f"    {field}: {annotation}{default}")
    return "\n".join(lines).rstrip()


def _may_be_unavailable(table: TableSchema, column: str) -> bool:
    is_sent_whole = column in (table.identity or ()) or column.startswith("__")
    return table.connector == "postgresql" and not is_sent_whole


def _annotation(type_: FieldType, *, may_be_unavailable: bool = False) -> str:
    kind = codec_for(type_).kind
    if kind == "list":
        text = f"list[{_annotation(type_.items or ANY)}]"
    elif type_.keys:
        text = f"dict[{_annotation(type_.keys)}, {_annotation(type_.items or ANY)}]"
    else:
        text = _ANNOTATIONS[kind]
    if may_be_unavailable and kind in _TOASTED_KINDS:
        text += " | Unavailable"
    return f"{text} | None" if type_.optional and text != "Any" else text


def _to_identifier(name: str, prefix: str) -> str:
    """Pydantic hides a name that starts with an underscore, so those are dropped."""
    letters = unicodedata.normalize("NFKC", name)
    word = "".join(each if f"a{each}".isidentifier() else "_" for each in letters).lstrip("_")
    return word if word.isidentifier() else f"{prefix}_{word}"


def _claim(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _quoted(text: str) -> str:
    literal = repr(text)
    return literal if '"' in text else f'"{literal[1:-1]}"'
