"""python -m tools.step_reference: write docs/steps.md from the steps' own options and examples."""

import inspect
import json
import re
from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML

from rowtailor.compiler.step import Example, Transform
from rowtailor.steps import BUILT_IN_TRANSFORMS

PAGE = Path(__file__).parents[1] / "docs" / "steps.md"

_INTRODUCTION = """\
# Steps

<!-- Generated from the modules of the steps, by: python -m tools.step_reference -->

These stand under a spec's `transforms`. `Keep` runs first, then `Merge`, `Route` and `Shape`, then
the field changes in the order listed, and last `Outbox`. Field changes need `Shape` with `as: row`,
which the examples leave out. Every step also takes `tables`: the names or globs of the tables that
it applies to, all by default.

See also [templates](templates.md) and [custom steps](custom-steps.md).
"""
_WORDS = {str: "text", bool: "true or false", int: "number", Path: "path", Any: "any value"}


def render() -> str:
    contents = "\n".join(
        f"| [{step.type_name()}](#{step.type_name().lower()}) | {_summary(step)} |"
        for step in BUILT_IN_TRANSFORMS
    )
    parts = [_INTRODUCTION.rstrip(), f"| Step | Does |\n|---|---|\n{contents}"]
    for step in BUILT_IN_TRANSFORMS:
        parts += [f"## {step.type_name()}", inspect.getdoc(step) or "", *_option_tables(step)]
        parts += [_example(step, example) for example in step.examples]
    return "\n\n".join(parts) + "\n"


def _summary(model: type[BaseModel]) -> str:
    return _one_line((inspect.getdoc(model) or "").partition("\n\n")[0])


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _option_tables(model: type[BaseModel]) -> Iterator[str]:
    fields = {
        field.alias or name: field
        for name, field in model.model_fields.items()
        if name not in ("type", *Transform.model_fields)
    }
    if fields:
        rows = (
            f"| `{name}` | {_kind(field.annotation)} | {_default(field)} |"
            f" {_one_line(field.description or '')} |"
            for name, field in fields.items()
        )
        yield "\n".join(["| Option | Takes | Default | Meaning |", "|---|---|---|---|", *rows])
    for field in fields.values():
        for inner in _models_in(field.annotation):
            yield f"**{_title(inner).capitalize()}.** {_summary(inner)}"
            yield from _option_tables(inner)


def _title(model: type[BaseModel]) -> str:
    return re.sub(r"(?<=.)([A-Z])", r" \1", model.__name__).lower()


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _kind(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_kind(each) for each in arguments if each is not NoneType)
    if origin is list:
        return f"list of {_kind(arguments[0])}"
    if origin is dict:
        return f"names, each with {_kind(arguments[1])}"
    return _WORDS.get(annotation) or f"*{_title(annotation)}*"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return (
        f"`{json.dumps(field.default).strip(chr(34))}`"
        if isinstance(field.default, str | int)
        else ""
    )


def _example(step: type[Transform], example: Example) -> str:
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.width, yaml.sort_base_mapping_type_on_output = 100, False
    yaml.dump([{"type": step.type_name(), **example.options}], text)
    notes = {"config": example.config} if example.config else {}
    notes |= {"in": example.row, "out": example.result}
    notes |= {"to": example.destination} if example.destination else {}
    lines = (
        f"# {label + ':':<4} {'nothing' if row is None else json.dumps(row, ensure_ascii=False)}"
        for label, row in notes.items()
    )
    return "\n".join(["```yaml", text.getvalue().rstrip(), *lines, "```"])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
