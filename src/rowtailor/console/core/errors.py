"""Why an action failed, and a spec's problems in the form that the console stores and sends."""

from collections.abc import Iterable
from dataclasses import dataclass

from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, Severity, SpecError, SpecPath


class NotLoggedIn(RowtailorError):
    """The request has no valid session or token."""


class Denied(RowtailorError):
    """This user may not do this."""


class NotFound(RowtailorError):
    """Nothing has this name."""


class Conflict(RowtailorError):
    """The request does not fit the current state, as when someone else changed it first."""


class RateLimited(RowtailorError):
    """There were too many attempts."""


@dataclass(frozen=True, slots=True)
class Problem:
    code: str
    severity: Severity
    path: SpecPath
    """Its place in the spec, such as `("transforms", 2, "fields")`."""
    message: str
    fix: str
    line: int | None = None


def to_problems(diagnostics: Iterable[Diagnostic]) -> list[Problem]:
    return list(dict.fromkeys(map(_to_problem, diagnostics)))


def _to_problem(found: Diagnostic) -> Problem:
    sink = f"For the sink {found.sink}: " if found.sink and found.path_in_sink is None else ""
    code, path = found.code, found.written_path
    return Problem(code.label, code.severity, path, sink + found.message, found.fix, found.line)


def to_error(problems: Iterable[Problem]) -> SpecError:
    codes = {code.label: code for code in Code}
    return SpecError(
        [Diagnostic(codes[p.code], p.path, p.message, p.fix, line=p.line) for p in problems]
    )
