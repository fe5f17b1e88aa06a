"""Turns Pydantic's validation errors into diagnostics in the user's terms."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rowtailor.diagnostics import Code, Diagnostic, SpecPath, closest, did_you_mean
from rowtailor.options import models_in, type_names

MAX_ERRORS = 200

_EXPECTED = {
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "model_attributes_type": "a mapping of keys to values",
    "list_type": "a list",
    "string_type": "text",
    "path_type": "a path",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "too_short": "at least one entry",
    "string_too_short": "some text",
}


def explain(failure: ValidationError, model: type[BaseModel], data: Any) -> list[Diagnostic]:
    diagnostics: list[Diagnostic] = []
    meant: set[SpecPath] = set()
    for error in failure.errors()[:MAX_ERRORS]:
        path = _to_path(error, data)
        if error["type"] == "extra_forbidden":
            keys = _keys_at(model, error["loc"][:-1])
            fix = did_you_mean(str(path[-1]), keys, f"The keys here are {', '.join(keys)}.")
            diagnostics.append(
                Diagnostic(Code.UNKNOWN_KEY, path, f'Unknown key "{path[-1]}".', fix)
            )
            meant.add((*path[:-1], closest(str(path[-1]), keys) or ""))
        else:
            diagnostics.append(_explain_value(error, path))
    # Report a value that fits no member of a union once, and a misspelt key not also as missing.
    by_path = {diagnostic.path: diagnostic for diagnostic in reversed(diagnostics)}
    return [
        diagnostic
        for diagnostic in reversed(by_path.values())
        if not (diagnostic.code is Code.MISSING_KEY and diagnostic.path in meant)
    ]


def _explain_value(error: ErrorDetails, path: SpecPath) -> Diagnostic:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "missing":
        return Diagnostic(Code.MISSING_KEY, path, f"`{path[-1]}` is missing.", "Add it.")
    if kind == "union_tag_not_found":
        return Diagnostic(Code.MISSING_KEY, (*path, "type"), "`type` is missing.", "Add it.")
    if kind == "union_tag_invalid":
        return _not_a_choice((*path, "type"), context["tag"], context["expected_tags"])
    if kind == "literal_error":
        return _not_a_choice(path, error["input"], context["expected"])
    if kind == "value_error":
        # Our validators raise ValueError(cause, fix), or ValueError(cause, fix, code).
        raised: ValueError = context["error"]
        cause, fix, code = (*raised.args, None, None)[:3]
        return Diagnostic(code or Code.INVALID_VALUE, path, str(cause), fix or "Correct it.")
    if kind == "too_long":
        cause = f"This may have at most {context['max_length']} entries."
        return Diagnostic(Code.TOO_LARGE, path, cause, "Shorten it.")
    if kind in _EXPECTED:
        is_empty = error["input"] in (None, "", [], {})
        cause = "This is empty." if is_empty else "This is the wrong kind of value."
        return Diagnostic(Code.INVALID_VALUE, path, cause, f"Write {_EXPECTED[kind]}.")
    cause = error["msg"].replace("Input", "This") + "."
    return Diagnostic(Code.INVALID_VALUE, path, cause, "Correct the value.")


def _not_a_choice(path: SpecPath, given: object, quoted_choices: str) -> Diagnostic:
    choices = quoted_choices.split("'")[1::2]
    listed = ", ".join(choices)
    shown = f'"{given}"' if isinstance(given, str) else "This"
    fix = did_you_mean(str(given), choices, "Choose one of them.")
    return Diagnostic(Code.INVALID_VALUE, path, f"{shown} is not one of: {listed}.", fix)


def _to_path(error: ErrorDetails, data: Any) -> SpecPath:
    """Pydantic's location, without the parts that name union members and are not in the spec."""
    path: list[str | int] = []
    is_tag_passed = False
    for part in error["loc"]:
        if isinstance(data, dict) and not is_tag_passed and data.get("type") == part:
            is_tag_passed = True
        elif (isinstance(data, dict) and part in data) or (
            isinstance(data, list) and isinstance(part, int)
        ):
            path.append(part)
            data, is_tag_passed = data[part], False  # type: ignore[index]
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _keys_at(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    models = [model]
    for part in location:
        fields = [field for each in models for field in _fields_of(each).items()]
        if tagged := [each for each in models if part in type_names(each) and len(models) > 1]:
            models = tagged
        elif annotations := [annotation for name, annotation in fields if name == part]:
            models = models_in(annotations[0])
    return [name for each in models for name in _fields_of(each)]


def _fields_of(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}
