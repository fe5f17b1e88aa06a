"""JSON Schema for the spec, and for the events that a pipeline delivers."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rowtailor.analysis.schemas import compile_plans
from rowtailor.compiler.step import Stage
from rowtailor.events.table import TableSchema
from rowtailor.events.types import PRIVATE_PREFIX, FieldType
from rowtailor.events.unavailable import MARKER, can_be_unavailable
from rowtailor.options.urls import UrlOptions
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec

Schema = dict[str, Any]

_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}
_SCALAR = {"type": ["string", "number", "boolean"]}
_BY_WIRE: dict[str, Schema] = {
    **{f"int{bits}": {"type": "integer"} for bits in (8, 16, 32, 64)},
    **{
        wire: {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}
        for wire in ("float", "double", "float32", "float64")
    },
    "boolean": {"type": "boolean"},
    "string": {"type": "string"},
    "bytes": {"type": "string", "contentEncoding": "base64"},
}


class _AsWritten(GenerateJsonSchema):
    """Describes values as users write them. Pydantic describes them after its validators ran."""

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        rewritten = super().function_before_schema(schema)
        if rewritten.get("type") == "array":
            return {"anyOf": [rewritten, rewritten["items"]]}
        if rewritten.get("format") == "duration":
            return {"type": "string"}
        return dict(_SCALAR) if rewritten.get("type") == "string" else rewritten

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        described = super().model_schema(schema)
        if issubclass(schema["cls"], UrlOptions):
            parts = [name for name in described["required"] if name not in ("type", "tables")]
            described["required"] = [name for name in described["required"] if name not in parts]
            return described | {"anyOf": [{"required": ["url"]}, {"required": parts}]}
        takes_text = schema["schema"]["type"] == "function-before"
        return {"anyOf": [described, _SCALAR]} if takes_text else described

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        """Leaves out `discriminator`, which belongs to OpenAPI and not to JSON Schema."""
        return {"oneOf": super().tagged_union_schema(schema)["oneOf"]}


def spec_schema() -> Schema:
    return _DIALECT | Spec.model_json_schema(schema_generator=_AsWritten)


def output_schema(spec: Spec, tables: Sequence[TableSchema]) -> Schema:
    """Describes one delivered line. `$defs` has the lines of each table, by its name."""
    plans = compile_plans(spec, tables)
    lines = {plan.table.name: _line_schema(plan, spec.sink.schemas) for plan in plans}
    choices: list[Schema] = [{"$ref": f"#/$defs/{_to_pointer(name)}"} for name in lines]
    if spec.source and spec.source.messages:
        choices.append({"properties": {"destination": {"const": f"{spec.name}.message"}}})
    return _DIALECT | {"title": f"Events of {spec.name}", "anyOf": choices, "$defs": lines}


def _to_pointer(name: str) -> str:
    return quote(name.replace("~", "~0").replace("/", "~1"))


def _line_schema(plan: Plan, with_schemas: bool) -> Schema:
    output = plan.output
    has_java = any(each.step.stage is Stage.ENGINE for each in plan.steps)
    if has_java and output.row.is_open:
        key, value = dict[str, Any](), dict[str, Any]()
    else:
        key = _to_schema(output.key) if output.key else {"type": "null"}
        value = _to_schema(output.value)
        if output.shape == "row":
            value = {"anyOf": [value, {"const": plan.truncate_row}]}
    is_unknown = has_java or output.is_pattern
    parts = {
        "destination": {"type": "string"} if is_unknown else {"const": output.destination},
        "key": _or_null(_wrapped(key) if with_schemas else key),
        "value": _or_null(_wrapped(value) if with_schemas else value),
        "headers": {"type": "object"},
    }
    return {"type": "object", "properties": parts, "required": ["destination", "key", "value"]}


def _wrapped(payload: Schema) -> Schema:
    parts = {"schema": {"type": ["object", "null"]}, "payload": payload}
    return {"type": "object", "properties": parts, "required": list(parts)}


def _or_null(schema: Schema) -> Schema:
    return _or(schema, {"type": "null"})


def _or(schema: Schema, other: Schema) -> Schema:
    choices = schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]
    return {"anyOf": [*choices, other]} if schema and other not in choices else schema


def _to_schema(type_: FieldType) -> Schema:
    """Fields may be added without notice, so objects do not forbid others."""
    if type_.wire == "struct":
        members = {name: _to_member(member) for name, member in type_.fields.items()}
        required = [name for name, member in type_.fields.items() if not member.optional]
        return {"type": "object", "properties": members, "required": required}
    if type_.items is None:
        return _BY_WIRE.get(type_.wire, {})
    item = _to_member(type_.items)
    if type_.keys is None:
        # An array of several dimensions has the type of a flat one.
        return {"type": "array", "items": _or(item, {"type": "array"})}
    if type_.keys.wire == "string":
        return {"type": "object", "additionalProperties": item}
    return {"type": "array", "items": {"prefixItems": [_to_member(type_.keys), item]}}


def _to_member(type_: FieldType) -> Schema:
    schema = _to_schema(type_)
    if type_.optional:
        schema = _or_null(schema)
    if type_.wire not in ("string", "bytes") and can_be_unavailable(type_):
        schema = _or(schema, {"const": MARKER})
    is_logical = type_.name and not type_.name.endswith(".Value")
    if not is_logical:
        return schema
    scale = type_.parameters.get("scale")
    name = str(type_.name).removeprefix(PRIVATE_PREFIX)
    return schema | {"description": f"{name}, scale {scale}" if scale else name}
