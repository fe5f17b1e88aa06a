"""Connect's types as Avro schemas and back, with the properties that Confluent's AvroData adds."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import isfinite
from typing import Any

from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.event import Json
from rowtailor.events.types import ANY, PRIVATE_PREFIX, TEXT, FieldType
from rowtailor.formats.avro.names import Adjustment, adjust_full_name, adjust_name

AvroSchema = Any
"""A schema's parsed JSON: a name, a list for a union, or a dict."""

DECIMAL = "org.apache.kafka.connect.data.Decimal"
NAMED_TYPES = ("record", "enum", "fixed")

_NAMESPACE = "io.confluent.connect.avro"
_UNNAMED, _MAP_ENTRY = f"{_NAMESPACE}.ConnectDefault", f"{_NAMESPACE}.MapEntry"
_OF_TABLES = ("Key", "Value", "Envelope")
"""How the names end that Debezium makes from a table's name, and adjusts."""
_PRECISION, _DEFAULT_PRECISION = "connect.decimal.precision", 64
_SAME = {name: name for name in ("boolean", "float", "double", "string", "bytes")}
_AVRO_TYPES = _SAME | {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_CONNECT_TYPES = _SAME | {"int": "int32", "long": "int64", "enum": "string", "fixed": "bytes"}
_LOGICAL_TYPES = {
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time-millis",
    "org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
}
_LOGICAL_NAMES = {logical: name for name, logical in _LOGICAL_TYPES.items()} | {"decimal": DECIMAL}


class NoSchema(RowtailorError):
    """Avro cannot describe this type."""


def has_text_keys(map_type: FieldType) -> bool:
    """Avro's maps have no other keys, so any other map is an array of entries."""
    return (
        map_type.keys is not None and map_type.keys.wire == "string" and not map_type.keys.optional
    )


def is_null_first(type_: FieldType) -> bool:
    """A default has the type of its union's first branch. AvroData ignores that for a struct."""
    if type_.default is None or type_.wire == "struct":
        return True
    return type_.wire in ("float", "double") and not isfinite(float(type_.default))


def to_avro_schema(
    type_: FieldType, schema_names: Adjustment = "avro", field_names: Adjustment = "avro"
) -> AvroSchema:
    return _SchemaWriter(schema_names, field_names).write(type_, ())


class _SchemaWriter:
    def __init__(self, schema_names: Adjustment, field_names: Adjustment) -> None:
        self._schema_names, self._field_names = schema_names, field_names
        self._records: dict[str, FieldType] = {}
        self._unnamed: list[FieldType] = []
        self._namespace = ""

    def write(self, type_: FieldType, path: tuple[str, ...]) -> AvroSchema:
        schema = self._required(type_, path)
        if not type_.optional:
            return schema
        return ["null", schema] if is_null_first(type_) else [schema, "null"]

    def _required(self, type_: FieldType, path: tuple[str, ...]) -> AvroSchema:
        name = None if (type_.name or "").startswith(PRIVATE_PREFIX) else type_.name
        is_private = name != type_.name
        schema: dict[str, Any]
        # For some connectors, a catalog tells only the common fields of `source`.
        if type_.wire == "struct" and (not type_.is_open or (type_.fields and path == ("source",))):
            if isinstance(record := self._record(type_, path), str):
                return record
            schema = record
            if name and self._schema_names != "scrub" and name.rpartition(".")[2] in _OF_TABLES:
                name = adjust_full_name(name, self._schema_names)
        elif type_.wire in ("array", "map") and type_.items:
            schema = self._collection(type_, type_.items, path)
        elif type_.wire in _AVRO_TYPES:
            schema = {"type": _AVRO_TYPES[type_.wire]}
        else:
            subject = f'The field "{".".join(path)}"' if path else "The record"
            raise NoSchema(
                f"{subject} has no known type, and Avro needs one.",
                "Give it one with CastFields, or read events that come with their schemas.",
            )
        is_decimal = name == DECIMAL
        scale = int(type_.parameters.get("scale", 0)) if is_decimal else 0
        precision = int(type_.parameters.get(_PRECISION, _DEFAULT_PRECISION)) if is_decimal else 0
        properties = {
            **({"scale": scale, "precision": precision} if is_decimal else {}),
            "connect.doc": None if is_private else type_.doc,
            "connect.version": None if is_private else type_.version,
            "connect.parameters": None if is_private else type_.public_parameters or None,
            "connect.default": self._to_default(type_, type_.default),
            "connect.name": name,
            "connect.type": type_.wire if type_.wire in ("int8", "int16") else None,
            "logicalType": "decimal" if is_decimal else _LOGICAL_TYPES.get(name or ""),
        }
        schema |= {key: value for key, value in properties.items() if value is not None}
        return schema if len(schema) > 1 else schema["type"]

    def _collection(self, type_: FieldType, items: FieldType, path: tuple[str, ...]) -> Any:
        if type_.keys is None:
            return {"type": "array", "items": self.write(items, path)}
        if has_text_keys(type_):
            return {"type": "map", "values": self.write(items, path)}
        entry = FieldType("struct", _MAP_ENTRY, False, fields={"key": type_.keys, "value": items})
        return {"type": "array", "items": self._record(entry, path)}

    def _record(self, type_: FieldType, path: tuple[str, ...]) -> dict[str, Any] | str:
        """A record is defined once, and after that it is only named."""
        required = replace(type_, optional=False)
        if type_.name is None and required not in self._unnamed:
            self._unnamed.append(required)
        number = 0 if type_.name else self._unnamed.index(required)
        name = type_.name or f"{_UNNAMED}{number + 1 if number else ''}"
        is_a_tables = name.rpartition(".")[2] in _OF_TABLES
        name = adjust_full_name(name, self._schema_names if is_a_tables else "avro")
        # A step may have changed one of two structs that share a name.
        while name in self._records and self._records[name].fields != type_.fields:
            name += "_"
        namespace, _, short_name = name.rpartition(".")
        # As Java prints a schema, a name is short inside its own namespace.
        outer = self._namespace
        if name in self._records:
            return short_name if namespace == outer else name
        self._records[name], self._namespace = type_, namespace
        fields = [
            self._field(adjusted, type_.fields[field], (*path, field))
            for adjusted, field in self._adjusted_fields(type_, path).items()
        ]
        self._namespace = outer
        place = {} if namespace == outer else {"namespace": namespace}
        return {"type": "record", "name": short_name, **place, "fields": fields}

    def _adjusted_fields(self, struct: FieldType, path: tuple[str, ...]) -> dict[str, str]:
        names: dict[str, str] = {}
        # Debezium adjusts the names of columns. Its own, such as `ts_ms`, stay as they are.
        holds_columns = (struct.name or "").rpartition(".")[2] in ("Key", "Value")
        for name in struct.fields:
            is_column = holds_columns and not name.startswith("__")
            mode = self._field_names if is_column or self._field_names == "scrub" else "avro"
            if (other := names.setdefault(adjust_name(name, mode) or "_", name)) != name:
                raise NoSchema(
                    f'The fields "{".".join((*path, other))}" and "{name}" would have one name in'
                    " Avro, which allows only letters, digits and underscores.",
                    "Write `avro: {field_names: avro_unicode}`, or rename or exclude one of them.",
                )
        return names

    def _field(self, name: str, type_: FieldType, path: tuple[str, ...]) -> dict[str, Any]:
        field = {"name": name, "type": self.write(type_, path)}
        if type_.optional and is_null_first(type_):
            field["default"] = None
        elif (default := self._to_default(type_, type_.default)) is not None:
            field["default"] = default
        return field

    def _to_default(self, type_: FieldType, value: Json) -> Json:
        if type_.wire in ("float", "double") and value is not None:
            return float(value) if isfinite(float(value)) else None  # JSON has no NaN.
        return _with_bytes(type_, value, lambda text: b64decode(text).decode("latin-1"))


def _with_bytes(type_: FieldType, value: Json, respell: Callable[[str], str]) -> Json:
    """In a default, Connect writes bytes as base64, and Avro as one character each."""
    if isinstance(value, dict):
        members = ((n, type_.items or type_.fields.get(n, ANY), v) for n, v in value.items())
        return {name: _with_bytes(of, member, respell) for name, of, member in members}
    if isinstance(value, list):
        return [_with_bytes(type_.items or ANY, item, respell) for item in value]
    return respell(value) if type_.wire == "bytes" and isinstance(value, str) else value


def expand(schema: AvroSchema) -> AvroSchema:
    """The same schema with a dict for each type, full names, and definitions for references.

    A record's reference to itself stays a dict with only its name as `type`.
    """
    defined: dict[str, Any] = {}

    def visit(node: AvroSchema, namespace: str) -> AvroSchema:
        if isinstance(node, list):
            return [visit(branch, namespace) for branch in node]
        if isinstance(node, str):
            return defined.get(f"{namespace}.{node}") or defined.get(node) or {"type": node}
        if not isinstance(node["type"], str):
            return visit(node["type"], namespace)
        node = dict(node)
        if node["type"] in NAMED_TYPES:
            own = node.pop("namespace", namespace)
            if own and "." not in node["name"]:
                node["name"] = f"{own}.{node['name']}"
            namespace = node["name"].rpartition(".")[0]
        if node["type"] == "record":
            node["fields"] = [f | {"type": visit(f["type"], namespace)} for f in node["fields"]]
        node |= {key: visit(node[key], namespace) for key in ("items", "values") if key in node}
        if node["type"] in NAMED_TYPES:
            defined[node["name"]] = node
        return node

    try:
        return visit(schema, "")
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise EventError("Its schema is not valid Avro.", "Check what wrote it.") from None


def to_field_type(schema: AvroSchema) -> FieldType:
    """Takes an expanded schema. A union of several types is of no known type."""
    if isinstance(schema, list):
        branches = [branch for branch in schema if branch["type"] != "null"]
        if len(branches) != 1:
            return ANY
        return replace(to_field_type(branches[0]), optional=len(schema) > 1)
    type_ = _to_bare_type(schema)
    parameters = dict(schema.get("connect.parameters", {}))
    name = schema.get("connect.name") or _LOGICAL_NAMES.get(schema.get("logicalType")) or type_.name
    if name == DECIMAL and "scale" not in parameters:
        parameters |= {"scale": str(schema.get("scale", 0)), _PRECISION: str(schema["precision"])}
    type_ = replace(
        type_,
        name=name,
        optional=type_ is ANY,
        parameters=parameters,
        version=schema.get("connect.version"),
        doc=schema.get("connect.doc"),
    )
    return _with_default(type_, schema.get("connect.default"))


def _to_bare_type(schema: dict[str, Any]) -> FieldType:
    match schema["type"]:
        case "record":
            fields = {
                field["name"]: _with_default(to_field_type(field["type"]), field.get("default"))
                for field in schema["fields"]
            }
            name = None if schema["name"].startswith(_UNNAMED) else schema["name"]
            return FieldType("struct", name, fields=fields)
        case "map":
            keys = replace(TEXT, optional=False)
            return FieldType("map", keys=keys, items=to_field_type(schema["values"]))
        case "array":
            if (items := to_field_type(schema["items"])).name == _MAP_ENTRY:
                return FieldType("map", keys=items.fields["key"], items=items.fields["value"])
            return FieldType("array", items=items)
        case kind if kind in _CONNECT_TYPES:
            return FieldType(schema.get("connect.type", _CONNECT_TYPES[kind]))
    return ANY


def _with_default(type_: FieldType, default: Json) -> FieldType:
    def to_base64(text: str) -> str:
        return b64encode(text.encode("latin-1")).decode()

    with suppress(UnicodeError):
        if default is not None and type_.wire != "any":
            return replace(type_, default=_with_bytes(type_, default, to_base64))
    return type_
