"""The filters that Airbyte adds to Jinja's."""

import hashlib
import hmac
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

from jinja2 import Undefined

from rowtailor.compiler.templates.results import to_text
from rowtailor.diagnostics import EventError

_ALGORITHMS = sorted(name for name in hashlib.algorithms_guaranteed if "shake" not in name)


def _hash(value: Any, hash_type: str = "md5", salt: str | None = None) -> str:
    if hash_type not in _ALGORITHMS:
        raise EventError("`hash` has no such algorithm.", f"Use one of {', '.join(_ALGORITHMS)}.")
    return hashlib.new(hash_type, f"{value}{salt or ''}".encode()).hexdigest()


def _hmac(value: Any, key: str, hash_type: str = "sha256") -> str:
    if hash_type != "sha256":
        raise EventError("`hmac` takes only sha256.", "Leave its second argument out.")
    if key is None or isinstance(key, Undefined):
        raise EventError("`hmac` was given no key.", "Check the key's name in `config`.")
    return hmac.digest(str(key).encode(), str(value).encode(), hash_type).hex()


def _base64encode(value: str | bytes) -> str:
    return b64encode(value if isinstance(value, bytes) else value.encode()).decode()


def _base64decode(value: str) -> str:
    return b64decode(value.encode()).decode()


def _string(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return to_text(value)


def _regex_search(value: str, regex: str) -> str | None:
    found = re.search(regex, value)
    return found[1] if found and found.re.groups else ""


def _regex_replace(value: str, regex: str, replacement: str) -> str:
    return re.sub(regex, replacement, value)


FILTERS: dict[str, Callable[..., Any]] = {
    "hash": _hash,
    "hmac": _hmac,
    "base64encode": _base64encode,
    "base64decode": _base64decode,
    # Airbyte's filter of this name encodes, despite the name.
    "base64binascii_decode": _base64encode,
    "string": _string,
    "regex_search": _regex_search,
    "regex_replace": _regex_replace,
}
