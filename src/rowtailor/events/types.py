"""The type of a value, as a Kafka Connect schema block describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

# Types that only Rowtailor tells apart. Debezium sends these without a name, so we do too.
PRIVATE_PREFIX = "rowtailor."
DECIMAL_TEXT = "rowtailor.DecimalText"
DECIMAL_NUMBER = "rowtailor.DecimalNumber"
HEX_BYTES = "rowtailor.HexBytes"
TEXT_DEFAULT = "rowtailor.text.default"
"""A parameter for the default of a decimal without a scale, which Debezium gives only as text."""


@dataclass(frozen=True, slots=True)
class FieldType:
    wire: str
    """Connect's type (`int32`, `string`, `struct`, ...), or `any` where nothing is known."""
    name: str | None = None
    """The logical type, such as `io.debezium.time.Date`, or a struct's own name."""
    optional: bool = True
    parameters: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, "FieldType"] = field(default_factory=dict)
    is_open: bool = False
    """Whether a struct may hold fields beyond the listed ones."""
    items: "FieldType | None" = None
    """An array's items, or a map's values."""
    keys: "FieldType | None" = None
    default: Any = None
    version: int | None = None
    doc: str | None = None

    @property
    def public_parameters(self) -> dict[str, str]:
        return {name: each for name, each in self.parameters.items() if name != TEXT_DEFAULT}

    def with_fields(self, fields: Mapping[str, "FieldType"]) -> "FieldType":
        return replace(self, fields=dict(fields))

    def to_optional(self) -> "FieldType":
        return self if self.optional else replace(self, optional=True)


ANY = FieldType("any")
TEXT = FieldType("string")
OPEN_STRUCT = FieldType("struct", is_open=True)


def parse_type(block: Mapping[str, Any]) -> FieldType:
    items = block.get("items") or block.get("values")
    keys = block.get("keys")
    return FieldType(
        wire=block["type"],
        name=block.get("name"),
        optional=block.get("optional", False),
        parameters=block.get("parameters") or {},
        fields={member["field"]: parse_type(member) for member in block.get("fields") or ()},
        items=parse_type(items) if items else None,
        keys=parse_type(keys) if keys else None,
        default=block.get("default"),
        version=block.get("version"),
        doc=block.get("doc"),
    )


def to_schema_block(type_: FieldType) -> dict[str, Any]:
    """Write a type back, with its keys in the order of Connect's JsonConverter."""
    block: dict[str, Any] = {"type": type_.wire}
    if type_.wire == "struct":
        block["fields"] = [
            to_schema_block(member) | {"field": name} for name, member in type_.fields.items()
        ]
    if type_.keys:
        block["keys"] = to_schema_block(type_.keys)
    if type_.items:
        block["values" if type_.keys else "items"] = to_schema_block(type_.items)
    block["optional"] = type_.optional
    if not (type_.name or "").startswith(PRIVATE_PREFIX):
        block |= {
            "name": type_.name,
            "version": type_.version,
            "doc": type_.doc,
            "parameters": type_.public_parameters or None,
        }
    block["default"] = type_.default
    return {key: value for key, value in block.items() if value is not None}
