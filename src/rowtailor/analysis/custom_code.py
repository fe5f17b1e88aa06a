"""Checks that each `call` of a spec can be imported."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping

from rowtailor.connectors.python import PythonSinkOptions
from rowtailor.diagnostics import Code, Diagnostic, SpecPath
from rowtailor.spec.model import Spec
from rowtailor.steps.python import Python

_TIMEOUT_S = 60
# What the module prints must not mix with the answer.
_IMPORT = """
import json, os, sys
from pathlib import Path
from rowtailor.compiler.custom import problem_with_import
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
print(json.dumps(problem_with_import(sys.argv[1], Path(sys.argv[2]), sys.argv[3])), file=answer)
answer.flush()
os._exit(0)
"""


def check_calls(spec: Spec, variables: Mapping[str, str] | None = None) -> list[Diagnostic]:
    """It runs the modules' top level, in a process that has these environment variables."""
    problems: dict[tuple[str, ...], list[str] | None] = {}
    found = []
    for each in spec.for_each_sink():
        for path, call in _calls_of(each):
            if call not in problems:
                problems[call] = _import(call, variables)
            if problem := problems[call]:
                cause, fix = problem
                found.append(each.locate(Diagnostic(Code.BAD_CALL, (*path, "call"), cause, fix)))
    return found


def _calls_of(spec: Spec) -> Iterator[tuple[SpecPath, tuple[str, str, str]]]:
    """Each has its name, its folder, and the method that a class needs."""
    for path, step in spec.steps():
        if isinstance(step, Python):
            yield path, (step.call, str(step.folder), "transform")
    if isinstance(spec.sink, PythonSinkOptions):
        yield ("sink",), (spec.sink.call, str(spec.source_map.folder), "write")


def _import(call: tuple[str, ...], variables: Mapping[str, str] | None) -> list[str] | None:
    # -P leaves the working directory off the path, as it is in a run.
    command, fix = [sys.executable, "-P", "-c", _IMPORT, *call], "Move that work into a function."
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=variables,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return [f'Importing "{call[0]}" takes more than {_TIMEOUT_S} s.', fix]
    if not done.stdout:
        return [f'Importing "{call[0]}" ends the process.', fix]
    problem: list[str] | None = json.loads(done.stdout)
    return problem
