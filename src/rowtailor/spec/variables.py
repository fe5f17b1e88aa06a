"""`{env: NAME}` and `{file: path}` in place of a single value, with an optional `default`.

A mapping counts as one only where the model refuses it, so secrets and users' own data keep theirs.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rowtailor.diagnostics import SpecPath
from rowtailor.options import Secret

_NOT_TEXT = ("int_type", "float_type", "bool_type")


@dataclass(frozen=True, slots=True)
class Variable:
    place: Secret
    default: Any = None

    @property
    def takes_default(self) -> bool:
        env, file = self.place.env, self.place.file
        with suppress(OSError):  # Reading the file says what is wrong with it.
            return self.default is not None and not (file.exists() if file else env in os.environ)
        return False

    def read(self, path: SpecPath) -> Any:
        return self.default if self.takes_default else self.place.reveal(path)


Reader = Callable[[Variable, SpecPath], Any]


def to_variable(data: Any, folder: Path) -> Variable | None:
    if not isinstance(data, dict) or isinstance(data.get("default"), dict | list):
        return None
    match [pair for pair in data.items() if pair[0] != "default"]:
        case [("env" | "file" as kind, str(name))]:
            with suppress(ValidationError):
                place = Secret.model_validate({kind: name}, context={"folder": folder})
                return Variable(place, data.get("default"))
    return None


def with_variables_read(
    data: Any, failure: ValidationError, folder: Path, read: Reader
) -> tuple[Any, dict[SpecPath, Variable]]:
    """The data with a value for each variable that the model has refused, and those variables."""
    refused = {id(error["input"]): error["type"] for error in failure.errors()}
    unknown_defaults = {
        id(error["input"])
        for error in failure.errors()
        if (error["type"], error["loc"][-1:]) == ("extra_forbidden", ("default",))
    }
    found: dict[SpecPath, Variable] = {}

    def fill(part: Any, path: SpecPath) -> Any:
        if path and id(part) in refused and (variable := to_variable(part, folder)):
            found[path] = variable
            return _typed(read(variable, path), refused[id(part)])
        is_secret = isinstance(part, dict) and id(part.get("default", part)) in unknown_defaults
        if is_secret and (variable := to_variable(part, folder)):
            # A secret stays unread until it is needed, so only its default is settled here.
            found[path] = variable
            place = {key: each for key, each in part.items() if key != "default"}
            return variable.default if variable.takes_default else place
        if isinstance(part, dict):
            return {name: fill(each, (*path, name)) for name, each in part.items()}
        if isinstance(part, list):
            return [fill(each, (*path, index)) for index, each in enumerate(part)]
        return part

    return fill(data, ()), found


def _typed(value: Any, error_type: str) -> Any:
    if isinstance(value, str) and error_type in _NOT_TEXT:
        with suppress(ValueError):
            return json.loads(value.lower()) if re.fullmatch(r"\s*[\w.+-]+\s*", value) else value
    return value
