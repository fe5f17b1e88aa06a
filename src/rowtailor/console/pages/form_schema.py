"""Reads what a form needs from an options model's JSON Schema."""

from functools import cache
from typing import Any

from pydantic import BaseModel

from rowtailor.capture.source import SourceOptions
from rowtailor.connectors.sink import SinkOptions
from rowtailor.options import type_names
from rowtailor.options.urls import URL_PARTS

Schema = dict[str, Any]

PICKS = "x-picks"
"""The key under which `options.picks` records what an option names."""
_IS_CONNECTOR = "x-connector"


@cache
def schema_of(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    # Some options are needed to connect, though a check against a schema file does without.
    schema["required"] = [*schema.get("required", ()), *getattr(model, "needed", ())]
    schema[_IS_CONNECTOR] = issubclass(model, SourceOptions | SinkOptions)
    return _simplified(schema, schema.get("$defs", {}))


def by_type(models: tuple[type[BaseModel], ...]) -> dict[str, type[BaseModel]]:
    """Sources, steps or sinks, by what their `type` may say."""
    return {tag: each for each in models for tag in type_names(each)}


def blank(schema: Schema) -> Any:
    """The value that a new entry starts with."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {}
    return [""] if is_path(schema) else [] if schema.get("type") == "array" else ""


def is_path(schema: Schema) -> bool:
    return schema.get(PICKS, "").endswith("_path") and is_list_of_values(schema)


def is_list_of_values(schema: Schema) -> bool:
    item = schema.get("items", {})
    is_nested = item.get("type") in ("array", "object") or "oneOf" in item
    return schema.get("type") == "array" and not is_nested


def is_secret(schema: Schema) -> bool:
    return schema.get("model") == "Secret"


def is_prominent(name: str, model: Schema) -> bool:
    """Whether an option is shown even while it is not set. The others are folded away."""
    option = model["properties"][name]
    required = set(model.get("required", ())) - {"type"}
    if name in {*required, *URL_PARTS, "paths"} or PICKS in option:
        return True
    if is_secret(option) or is_secret(option.get("values", {})):
        return True
    if model.get(_IS_CONNECTOR) and name in ("format", "registry", "catalog", "s3"):
        return True
    if "examples" in option and not model.get(_IS_CONNECTOR):
        return True
    is_optional_text = option.get("type") == "string" and option.get("default", "") is None
    return not (required or is_optional_text or model.get(_IS_CONNECTOR))


def _simplified(given: Any, definitions: Schema, picks: str | None = None) -> Schema:
    """The schema with its references inlined, and each union reduced to its first member."""
    schema: Schema = dict(given) if isinstance(given, dict) else {}
    picks = schema.get(PICKS, picks)
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        return _simplified(definitions[name] | schema | {"model": name}, definitions)
    if members := schema.pop("anyOf", None):
        return _simplified(members[0] | schema, definitions, picks)
    if schema.get("format") == "duration" and schema.get("default"):
        schema["default"] = schema["default"].lstrip("PT").lower()  # A spec writes PT30S as 30s.
    if "const" in schema:
        schema["enum"] = [schema["const"]]
    if "oneOf" in schema:
        schema["oneOf"] = [_simplified(each, definitions) for each in schema["oneOf"]]
    if "items" in schema:
        schema["items"] = _simplified(schema["items"], definitions, picks)
    if "properties" in schema:
        options = schema["properties"].items()
        schema["properties"] = {name: _simplified(each, definitions) for name, each in options}
    elif schema.get("type") == "object":
        schema["values"] = _simplified(schema.get("additionalProperties"), definitions)
    return schema | ({PICKS: picks} if picks else {})
