"""The public surface as facts, one a line, so that an addition only adds lines.

The exception is a line `X requires: a, b`. Its list may shrink, and never grow.
"""

import inspect
import re
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typer.main import get_command

from rowtailor.cli import COMMANDS, app, load_command
from rowtailor.console.web.api import PREFIX
from rowtailor.console.web.app import create_app
from rowtailor.diagnostics import Code
from rowtailor.models import DebeziumPayloadModel
from rowtailor.runtime.stream import EventBatch
from rowtailor.spec.model import Spec

RECORD = Path(__file__).with_name("surface.txt")
REQUIRES = " requires:"
_MODULES = ("rowtailor", "rowtailor.models", "rowtailor.transformations")
_OTHER_NAMES = ("rowtailor.diagnostics.EventError", "rowtailor.events.unavailable.UNAVAILABLE")
_SHARED_OPTIONS = {"Secret": "<secret>", "Tls": "<tls>"}
"""Many keys take these, so their own keys are listed once."""


def current_facts():
    spec = Spec.model_json_schema()
    command = get_command(app)
    command.commands = {name: load_command(name) for name in COMMANDS}
    facts = [
        *_python_facts(),
        *_command_facts("command rowtailor", command),
        *schema_facts("spec ", spec, spec),
        *_route_facts(create_app(console=None).openapi()),
        *(f"diagnostic {code.label}" for code in Code),
    ]
    return sorted({re.sub(r"^spec +\.?", "spec ", fact) for fact in facts})


def broken(recorded, current):
    """The recorded facts that no longer hold."""
    current = set(current)
    demands = dict(_parse_demand(fact) for fact in current if REQUIRES in fact)

    def is_relaxed(fact):
        subject, names = _parse_demand(fact)
        return subject in demands and demands[subject] <= names

    gone = (fact for fact in recorded if fact not in current)
    return [fact for fact in gone if not (REQUIRES in fact and is_relaxed(fact))]


def _parse_demand(fact):
    subject, _, names = fact.partition(REQUIRES)
    return subject, set(filter(None, names.strip().split(", ")))


def _requires(subject, names):
    return f"{subject}{REQUIRES} {', '.join(sorted(names))}".rstrip()


def _python_facts():
    names = [f"{module}.{name}" for module in _MODULES for name in import_module(module).__all__]
    for path in (*names, *_OTHER_NAMES):
        module, _, name = path.rpartition(".")
        yield from object_facts(f"python {path}", getattr(import_module(module), name))
    # A program never names these classes: `stream` gives their instances.
    yield from _member_facts("python payload", DebeziumPayloadModel)
    yield from _member_facts("python batch", EventBatch)


def object_facts(subject, target):
    if inspect.isroutine(target):
        yield from _parameter_facts(subject, target)
        return
    yield subject
    if inspect.isclass(target):
        yield from _member_facts(subject, target)
        if inspect.isfunction(target.__init__) and not issubclass(target, BaseModel):
            yield from _parameter_facts(subject, target)


def _member_facts(subject, class_):
    own = [base for base in class_.__mro__ if base.__module__.startswith("rowtailor")]
    for name in {name for base in own for name in [*vars(base), *inspect.get_annotations(base)]}:
        if not name.startswith("_"):
            member = inspect.getattr_static(class_, name, None)
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            yield from object_facts(f"{subject}.{name}", is_method and getattr(class_, name))


def _parameter_facts(subject, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = []
    for number, parameter in enumerate(parameters, 1):
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        is_keyword = parameter.kind == Parameter.KEYWORD_ONLY
        place = "a keyword" if is_keyword else f"argument {number}"
        yield f"{subject}({parameter.name}) is {place}"
        if parameter.default is Parameter.empty:
            required.append(parameter.name if is_keyword else place)
        elif isinstance(parameter.default, str | int | float):
            yield f"{subject}({parameter.name}) defaults to {parameter.default!r}"
    yield _requires(subject, required)


def _command_facts(subject, command):
    options = [each for each in command.params if each.param_type_name == "option"]
    arguments = [each for each in command.params if each not in options]
    required = [f"argument {number}" for number, each in enumerate(arguments, 1) if each.required]
    yield _requires(subject, required + [each.opts[0] for each in options if each.required])
    hints = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{subject} {flag}"
            yield from (f"{subject} {flag} = {each}" for each in _literals(hints.get(option.name)))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command_facts(f"{subject} {name}", subcommand)


def _literals(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for member in get_args(annotation) for choice in _literals(member)]


def _route_facts(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            subject = f"route {method.upper()} {path.removeprefix(PREFIX)}"
            body = operation.get("requestBody", {})
            yield _requires(subject, ["a body"] * body.get("required", False))
            for part, described in {"body": body, "answer": operation["responses"]["200"]}.items():
                schema = described.get("content", {}).get("application/json", {}).get("schema")
                facts = schema_facts(f"{subject} <{part}>", schema, document)
                # An answer may gain fields that are always there.
                yield from (fact for fact in facts if part == "body" or REQUIRES not in fact)


def schema_facts(subject, schema, document, within=()):
    """The keys and choices of a JSON Schema. `within` has the definitions being spelt out."""
    if not isinstance(schema, dict):
        return
    if (reference := schema.get("$ref")) and reference not in within:
        target = document
        for key in reference.split("/")[1:]:
            target = target.get(key, {})
        name = f"spec {_SHARED_OPTIONS[key]}" if key in _SHARED_OPTIONS else subject
        yield from schema_facts(name, target, document, (*within, reference))
    for member in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from schema_facts(subject, member, document, within)
    properties = schema.get("properties", {})
    if tags := _choices(properties.get("type", {})):
        others = schema | {"properties": {k: v for k, v in properties.items() if k != "type"}}
        for tag in tags:
            yield from schema_facts(f"{subject}({tag})", others, document, within)
        return
    if "properties" in schema:
        yield _requires(subject, schema.get("required", ()))
    yield from (f"{subject} = {choice}" for choice in _choices(schema))
    for name, part in properties.items():
        yield f"{subject}.{name}"
        yield from schema_facts(f"{subject}.{name}", part, document, within)
    for step, key in {"[]": "items", ".*": "additionalProperties"}.items():
        yield from schema_facts(subject + step, schema.get(key), document, within)


def _choices(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])
