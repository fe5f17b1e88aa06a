"""Loads a Spec from a file, text or dict, and reports all of its errors at once."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rowtailor.compiler.step import Stage
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath, closest
from rowtailor.spec.document import MAX_SPEC_BYTES, TOO_MANY_BYTES, Document, SourceMap
from rowtailor.spec.environments import choose_environment, in_environment, overlays_of
from rowtailor.spec.model import Spec
from rowtailor.spec.registry import TRANSFORMS
from rowtailor.spec.sink_checks import check_sinks
from rowtailor.spec.validation_errors import explain
from rowtailor.spec.variables import Reader, Variable, with_variables_read

SpecLike = str | PathLike[str] | Mapping[str, Any]
"""A path, or the spec itself."""

_SECTIONS = (
    "columns",
    "values",
    "keys",
    "config",
    "transforms",
    "sink",
    "sinks",
    "tests",
    "environments",
)


def to_spec(spec: SpecLike, env: str | None = None) -> Spec:
    if isinstance(spec, Mapping):
        return validate_spec(dict(spec), read=Variable.read, env=env)
    return load_spec(Path(spec), env=env)


def load_spec(path: Path | str, read: Reader = Variable.read, env: str | None = None) -> Spec:
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SPEC_BYTES + 1)
        if len(content) > MAX_SPEC_BYTES:
            raise SpecError([replace(TOO_MANY_BYTES, file=str(path))])
        text = content.decode("utf-8-sig")
        return parse_spec(text, str(path), path.absolute().parent, read, env)
    except OSError as error:
        cause, fix = f"Cannot read the spec: {error.strerror}.", "Check the path."
    except UnicodeError:
        cause, fix = "The file is not UTF-8 text.", "Save it as UTF-8."
    raise SpecError([Diagnostic(Code.SYNTAX, (), cause, fix, str(path))])


def parse_spec(
    text: str,
    file: str | None = None,
    folder: Path | None = None,
    read: Reader | None = None,
    env: str | None = None,
) -> Spec:
    source_map = SourceMap(file, folder or Path.cwd())
    document = Document(text, source_map)
    return validate_spec(document.data, source_map, document.diagnostics, read, env)


def validate_spec(
    data: Any,
    source_map: SourceMap | None = None,
    found: Iterable[Diagnostic] = (),
    read: Reader | None = None,
    env: str | None = None,
) -> Spec:
    """Without `read`, variables are refused: a console's user may not read the server's."""
    source_map = source_map or SourceMap()
    try:
        if isinstance(data, dict):
            written, asked = data.get("environment"), env
            env = choose_environment(data, asked, source_map, read)
            written = env if asked is None else written if isinstance(written, str) else None
            source_map = replace(source_map, written_environment=written)
            found = [*found, *_check_other_environments(data, env, source_map)]
            data = _tidied(in_environment(data, env, source_map) if env else data, source_map)
        if read:
            data = _with_variables(data, source_map, read)
    except SpecError as error:
        raise SpecError([*map(source_map.locate, error.diagnostics)]) from None
    diagnostics = [*found, *_find_variables(data, ()), *_check_row_shape(data, ())]
    sinks = data.get("sinks") if isinstance(data, dict) else None
    for name, sink in sinks.items() if isinstance(sinks, dict) else ():
        diagnostics += _check_row_shape(sink, ("sinks", name))
    try:
        spec = Spec.model_validate(data, context={"folder": source_map.folder})
        spec._source_map = source_map
        diagnostics += check_sinks(spec)
    except ValidationError as failure:
        reported = {diagnostic.path for diagnostic in diagnostics}
        diagnostics += [each for each in explain(failure, Spec, data) if each.path not in reported]
    if diagnostics:
        raise SpecError(
            sorted(map(source_map.locate, diagnostics), key=lambda each: each.line or 0)
        )
    return spec


def _check_other_environments(
    data: dict[str, Any], env: str | None, source_map: SourceMap
) -> Iterator[Diagnostic]:
    """Finds their unknown keys. Their values may need variables that are not set here."""
    for name in overlays_of(data).keys() - {env}:
        own_map = replace(source_map, lines=dict(source_map.lines))
        merged = _tidied(in_environment(data, name, own_map), own_map)
        try:
            Spec.model_validate(merged, context={"folder": source_map.folder})
        except ValidationError as failure:
            for each in explain(failure, Spec, merged):
                path = ("environments", name, *each.path)
                if each.code is Code.UNKNOWN_KEY and path in source_map.lines:
                    yield replace(each, path=path)


def _tidied(data: dict[str, Any], source_map: SourceMap) -> dict[str, Any]:
    # Ignore an empty section, which is what remains when its lines are commented out.
    data = {key: part for key, part in data.items() if part is not None or key not in _SECTIONS}
    for key in ("transforms", "tests"):
        _list_a_single_entry(data, key, source_map)
    return data


def _with_variables(data: Any, source_map: SourceMap, read: Reader) -> Any:
    # Some of a model's checks run only once the others pass.
    while True:
        try:
            Spec.model_validate(data, context={"folder": source_map.folder})
            return data
        except ValidationError as failure:
            data, found = with_variables_read(data, failure, source_map.folder, read)
        if not found:
            return data
        source_map.variables.update(found)


def _list_a_single_entry(data: dict[str, Any], key: str, source_map: SourceMap) -> None:
    if isinstance(data.get(key), dict) and data[key]:
        data[key] = [data[key]]
        inside = [(path[1:], line) for path, line in source_map.lines.items() if path[:1] == (key,)]
        source_map.lines.update({(key, 0, *rest): line for rest, line in inside})


def _find_variables(data: Any, path: SpecPath) -> Iterator[Diagnostic]:
    if any(isinstance(text, str) and "${" in text for text in (data, *path[-1:])):
        yield Diagnostic(
            Code.VARIABLE,
            path,
            "`${` is refused: Rowtailor does not expand it, and Kafka Connect would.",
            "Write {env: NAME} in place of the whole value, or write the value out.",
        )
    elif isinstance(data, dict | list):
        for name, part in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _find_variables(part, (*path, name))


def _check_row_shape(data: Any, path: SpecPath) -> Iterator[Diagnostic]:
    """Works on the raw data, so that this error is reported even if validation fails."""
    listed = data.get("transforms") if isinstance(data, dict) else None
    if not isinstance(listed, list):
        return
    steps = [step if isinstance(step, dict) else {} for step in listed]
    stages = {step.type_name(): step.stage for step in TRANSFORMS}
    meant = [stages.get(closest(str(step.get("type")), stages) or "") for step in steps]
    if not any(
        stage is Stage.SHAPE and step.get("as") != "envelope"
        for step, stage in zip(steps, meant, strict=True)
    ):
        for index, step in enumerate(steps):
            if stages.get(str(step.get("type"))) is Stage.FIELDS:
                yield needs_row_shape((*path, "transforms", index), step["type"], "these events")


def needs_row_shape(path: SpecPath, step: str, events: str) -> Diagnostic:
    return Diagnostic(
        Code.NEEDS_ROW_SHAPE,
        path,
        f"{step} changes the fields of a row, and {events} keep their envelope.",
        "Add the step {type: Shape, as: row}.",
    )
