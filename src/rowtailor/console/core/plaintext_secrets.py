"""Finds plaintext secrets in a draft. It goes by key names, since the draft may be invalid."""

import re
from collections.abc import Iterator
from typing import Any

from rowtailor.console.core.sink_paths import as_if_one_sink
from rowtailor.console.core.spec_text import read_document
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.spec.document import SourceMap

_WORDS = (
    r"pas+w(or)?d|passphrase|pwd|secret|token|credentials?|jaas\.config|salt"
    r"|(api|access|secret).?key"
)
_SECRET_KEY = re.compile(f"({_WORDS})$", flags=re.IGNORECASE)
_IN_COMMENT = re.compile(rf"(^|\s)#.*({_WORDS}): *[^\s{{]", flags=re.IGNORECASE)
_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s@]+@|[?&;]password=[^&\s]", flags=re.IGNORECASE)
# A draft is saved at each keystroke, and so before the @ that follows a password is typed.
_IN_UNFINISHED_URL = re.compile(r"://[^/\s:@\[]*:\d*[^\d/\s?#,]")


def refuse_plaintext_secrets(text: str) -> None:
    source_map = SourceMap()
    found = [
        source_map.locate(plaintext_secret_at(path))
        for path in _find(read_document(text, source_map), ())
    ]
    for number, line in enumerate(text.split("\n"), start=1):
        if "#" in line and _IN_COMMENT.search(line[:1000]):
            message = "This comment seems to hold a secret."
            found.append(Diagnostic(Code.LITERAL_SECRET, (), message, "Take it out.", line=number))
    if found:
        raise SpecError(found)


def plaintext_secret_at(path: SpecPath) -> Diagnostic:
    message = "A secret is written out here, where everyone who can see the spec would see it."
    fix = "Store it as a secret, and write {env: SECRET_ITS_NAME}."
    return Diagnostic(Code.LITERAL_SECRET, path, message, fix)


def _find(data: Any, path: SpecPath) -> Iterator[SpecPath]:
    if _is_for_a_secret(path):
        is_reference = isinstance(data, dict) and data.keys() <= {"env", "file"}
        if data and not is_reference:
            yield path
    elif isinstance(data, dict | list):
        for key, part in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _find(part, (*path, key))
    elif isinstance(data, str):
        is_url = path[-1] in ("url", "uri", "endpoint")
        if _IN_URL.search(data) or (is_url and _IN_UNFINISHED_URL.search(data)):
            yield path


def _is_for_a_secret(path: SpecPath) -> bool:
    """A column may well be called `password`, so keys that name columns do not count."""
    path = as_if_one_sink(path[2:] if path[:1] == ("environments",) else path)
    match path:
        case ("keys" | "tests", *_) | ("columns", "mask", *_) | ("sink", "names", *_) | ():
            return False
        case ("sink", "secret_headers" | "secrets", _):
            return True
        case ("sink", "headers", name) if re.search("authorization|cookie", str(name).lower()):
            return True
        case ("transforms", *rest) if "options" not in rest:
            return False
        case ("transforms", *_, "text"):
            return path[-3] == "options"
    return bool(_SECRET_KEY.search(str(path[-1])))
