"""What a spec may say on the command line, and not in the console."""

from collections.abc import Iterable
from typing import Any, NoReturn

from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.spec.document import SourceMap
from rowtailor.spec.load import validate_spec
from rowtailor.spec.model import Spec
from rowtailor.spec.variables import Variable

# The policy sees neither what an overlay would change, nor who else uses a state's database.
_REFUSED_KEYS = {
    "environments": (
        "The console has environments of its own, and lays none of these over the spec.",
        "Take `environments` out. Promote a version to give it another environment's connection.",
    ),
    "state": ("The console keeps each deployment's state in its own folder.", "Take `state` out."),
}


def validate_for_console(
    data: dict[str, Any], source_map: SourceMap, found: Iterable[Diagnostic] = ()
) -> Spec:
    """Validate a spec without reading any of the server's variables or files."""
    refused = [
        Diagnostic(Code.NOT_ALLOWED, (key,), *words)
        for key, words in _REFUSED_KEYS.items()
        if key in data
    ]
    allowed = {key: part for key, part in data.items() if key not in _REFUSED_KEYS}
    return validate_spec(allowed, source_map, [*found, *refused], _refuse_variable)


def _refuse_variable(_: Variable, path: SpecPath) -> NoReturn:
    message = "In the console, only a secret may come from a variable or a file."
    raise SpecError([Diagnostic(Code.NOT_ALLOWED, path, message, "Write the value out.")])
