"""Names that Avro allows: letters, digits and underscores, and no digit first."""

import re
from typing import Literal
from urllib.parse import quote_plus

Adjustment = Literal["avro", "avro_unicode", "scrub"]
"""Debezium's two modes, and the converter's `scrub.invalid.names`."""


def adjust_name(name: str, mode: Adjustment) -> str:
    if mode == "scrub":
        # Java's URLEncoder keeps "*" and escapes "~", and Python does the reverse.
        quoted = quote_plus(name, safe="*").replace("~", "%7E")
        return "x" * quoted[:1].isdigit() + re.sub(r"\W", "_", quoted)
    # Java replaces each half of a surrogate pair.
    halves = name.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    name = "".join(chr(int(half, 16)) for half in halves)
    if mode == "avro_unicode":
        return re.sub(r"^[0-9]|[^A-Za-z0-9]", _to_escape, name)
    return re.sub(r"^(?=[0-9])|[^A-Za-z0-9_]", "_", name)


def adjust_full_name(name: str, mode: Adjustment) -> str:
    return ".".join(adjust_name(part, mode) or "_" for part in name.split("."))


def _to_escape(found: re.Match[str]) -> str:
    digits = f"{ord(found[0]):x}"
    return f"_u00{digits}" if len(digits) <= 2 else f"_u{digits}"
