"""Reads the `transformations` list of an Airbyte manifest."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NoReturn

from rowtailor.compiler.custom import RecordTransformation, Values
from rowtailor.diagnostics import Code, Diagnostic, SpecPath, did_you_mean
from rowtailor.transformations import classes
from rowtailor.transformations.compiled import TransformationError

_STEPS: dict[str, type] = {
    step.__name__: step
    for step in (
        *(classes.AddFields, classes.RemoveFields, classes.FlattenFields),
        *(classes.DpathFlattenFields, classes.KeysToLower, classes.KeysToSnakeCase),
        *(classes.KeysReplace, classes.CustomTransformation),
    )
}
_NOT_OPTIONS = ("type", "$parameters", "description")


def from_manifest(
    transformations: Sequence[Any], *, parameters: Values = None, manifest: Values = None
) -> list[RecordTransformation]:
    """Build the steps, or raise one `TransformationError` for the mistakes in all of them.

    `parameters` are the stream's `$parameters`. `manifest` is needed only to follow `$ref`.
    """
    root: SpecPath = ("transformations",)
    definitions = _resolved(transformations, manifest, root)
    if not isinstance(definitions, list):
        _refuse(root, "This is not a list.", "Pass the list that stands under `transformations`.")
    steps: list[RecordTransformation] = []
    diagnostics: list[Diagnostic] = []
    for index, definition in enumerate(definitions):
        try:
            steps.append(_build_step(definition, parameters or {}))
        except TransformationError as error:
            at = (*root, index)
            diagnostics += [replace(each, path=(*at, *each.path)) for each in error.diagnostics]
    if diagnostics:
        raise TransformationError(diagnostics)
    return steps


def _build_step(definition: Any, inherited: Mapping[str, Any]) -> Any:
    _require_mapping(definition, ())
    name = str(definition.get("type", "CustomTransformation" if "class_name" in definition else ""))
    if name not in _STEPS:
        fix = did_you_mean(name, _STEPS, f"Write one of: {', '.join(_STEPS)}.")
        _refuse(("type",), f'There is no transformation "{name}".', fix)
    if name == "CustomTransformation":
        own = {key: definition[key] for key in ("class_name", *_NOT_OPTIONS) if key in definition}
        definition = own | {"options": {k: v for k, v in definition.items() if k not in own}}
    return _build(_STEPS[name], definition, inherited, ())


def _build(class_: type, definition: Any, inherited: Mapping[str, Any], at: SpecPath) -> Any:
    """Build a component. It inherits parameters, which fill in the options that it leaves out."""
    _require_mapping(definition, at)
    _require_mapping(own := definition.get("$parameters") or {}, (*at, "$parameters"))
    parameters = {**inherited, **own}
    accepted = inspect.signature(class_).parameters
    known = [name for name in accepted if name != "parameters"]
    for key in definition:
        if key not in (*known, *_NOT_OPTIONS, *parameters):
            fix = did_you_mean(
                str(key), known, f"The keys here are: {', '.join(('type', *known))}."
            )
            _refuse((*at, key), f'Unknown key "{key}".', fix, Code.UNKNOWN_KEY)

    given = {**parameters, **definition, "parameters": parameters}
    arguments = {name: given[name] for name in accepted if name in given}
    for name, parameter in accepted.items():
        if name not in arguments and parameter.default is parameter.empty:
            _refuse((*at, name), f"`{name}` is missing.", "Add it.", Code.MISSING_KEY)

    if class_ is classes.AddFields:
        if not isinstance(arguments["fields"], list):
            _refuse(("fields",), "This is not a list.", "Write a list of `path` and `value`.")
        arguments["fields"] = [
            _build(classes.AddedFieldDefinition, added, parameters, ("fields", index))
            for index, added in enumerate(arguments["fields"])
        ]
    if (affixes := arguments.get("key_transformation")) is not None:
        at = ("key_transformation",)
        arguments["key_transformation"] = _build(classes.KeyTransformation, affixes, parameters, at)
    return class_(**arguments)


def _resolved(value: Any, manifest: Values, at: SpecPath, followed: tuple[str, ...] = ()) -> Any:
    """A copy with each reference replaced. Keys beside a `$ref` win over those that it brings."""
    if isinstance(value, list | tuple):
        return [_resolved(item, manifest, (*at, n), followed) for n, item in enumerate(value)]
    if isinstance(value, Mapping):
        own = {k: _resolved(v, manifest, (*at, k), followed) for k, v in value.items()}
        target = own.pop("$ref", {})
        return {**target, **own} if isinstance(target, Mapping) else target
    # Without a manifest, such a text is taken for a reference only where it cannot be a value.
    may_be_text = manifest is None and at[-1] != "$ref" and len(at) > 2
    if not isinstance(value, str) or not value.startswith("#/") or may_be_text:
        return value
    if value in followed:
        _refuse(at, f'"{value}" refers to itself.', "Break the circle.")
    try:
        target = reduce(_descend, value.split("/")[1:], manifest)
    except (LookupError, TypeError, ValueError):
        _refuse(at, f'"{value}" cannot be found.', "Pass the whole manifest as `manifest=`.")
    return _resolved(target, manifest, at, (*followed, value))


def _descend(holder: Any, key: str) -> Any:
    return holder[int(key) if isinstance(holder, list) else key]


def _require_mapping(definition: Any, at: SpecPath) -> None:
    if not isinstance(definition, Mapping):
        _refuse(at, "This is the wrong kind of value.", "Write a mapping of keys to values.")


def _refuse(at: SpecPath, message: str, fix: str, code: Code = Code.INVALID_VALUE) -> NoReturn:
    raise TransformationError([Diagnostic(code, at, message, fix)])
