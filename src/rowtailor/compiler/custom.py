"""The contract of a user's own step, and how one is found and called."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from sysconfig import get_path
from traceback import extract_tb
from typing import Any

from rowtailor.diagnostics import EventError, RowtailorError

Record = dict[str, Any]
Values = Mapping[str, Any] | None


class RecordTransformation(ABC):
    """A step that works on one record at a time."""

    @abstractmethod
    def transform(
        self,
        record: Record,
        config: Values = None,
        stream_state: Values = None,
        stream_slice: Values = None,
    ) -> Record | None:
        """Change the record in place, or return the one that takes its place."""


class CustomCode:
    """A class with a `transform` method, or a function that takes a record."""

    def __init__(
        self, name: str, target: Any, options: Mapping[str, Any], offers: Mapping[str, Any]
    ) -> None:
        """The user's code gets all `options`, and those `offers` that it has a parameter for."""
        self._name = name
        try:
            parameters = inspect.signature(target).parameters
            arguments = {key: offers[key] for key in offers if key in parameters} | dict(options)
            if isinstance(target, type):
                self._call: Callable[..., Any] = target(**arguments).transform
            else:
                self._call = partial(target, **arguments)
            self._wanted = _keywords_of(self._call)
        except Exception as error:
            raise RowtailorError(
                f'"{name}" cannot be set up: {describe_exception(error)}',
                "Name a function, or a class with a `transform` method, and check its options.",
            ) from error

    def run(self, record: Record, **context: Values) -> None:
        """Change the record in place."""
        try:
            result = self._call(record, **{key: context[key] for key in self._wanted})
        except Exception as error:
            fix = "Mend the step. --debug shows its traceback."
            raise EventError(f'"{self._name}" raised {describe_exception(error)}', fix) from error
        if result is None or result is record:
            return
        if not isinstance(result, Mapping):
            raise EventError(
                f'"{self._name}" returned a {type(result).__name__}.',
                "Return the record, or change it in place and return nothing.",
            )
        fields = dict(result)
        record.clear()
        record.update(fields)


def _keywords_of(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {
        name
        for name in ("config", "stream_state", "stream_slice")
        if takes_any or name in parameters
    }


def import_custom(name: str, folder: Path | None) -> Any:
    if folder and str(folder) not in sys.path:
        # The folder goes last, so that a file beside the spec cannot shadow an installed module.
        sys.path.append(str(folder))
    try:
        return resolve_name(name)
    except Exception as error:
        raise RowtailorError(
            f'"{name}" cannot be imported: {describe_exception(error)}',
            "Write module:name, for a module that is installed or lies beside the spec.",
        ) from error


def problem_with_import(name: str, folder: Path, method: str) -> tuple[str, str] | None:
    """The cause and the fix, unless it names a function or a class with this method."""
    try:
        target = import_custom(name, folder)
    except RowtailorError as error:
        return error.message, error.fix
    if not callable(getattr(target, method, None) if isinstance(target, type) else target):
        return (
            f'"{name}" cannot be called.',
            f"Name a function, or a class with a `{method}` method.",
        )
    return None


def describe_exception(error: BaseException) -> str:
    """Describe an exception by type and place. Most texts are left out, as they may quote a row."""
    frames = extract_tb(error.__traceback__)
    is_about_names = isinstance(error, ImportError | SyntaxError | AttributeError | NameError)
    if is_about_names or (isinstance(error, TypeError) and "argument" in str(error)):
        return f"{type(error).__name__}: {error}."
    frame = next((each for each in reversed(frames) if not _is_standard(each.filename)), frames[-1])
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}."


def _is_standard(file: str) -> bool:
    """A line of Python's own library would not tell users which of their calls has failed."""
    return file.startswith((get_path("stdlib"), "<frozen ")) and "-packages" not in file
