"""The values that the `opensearch` sink is set up with."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from rowtailor.events.table import TableSchema
from rowtailor.options import ConnectionName, Credential, Duration, OptionKind, Options
from rowtailor.options.tls import Tls, check_without_libpq

_ADDRESS = r"https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?(?:/[^\s?#]*)?"
_ILLEGAL = r'^[-_+.]|[\\/*?"<>|,#:%\s]'
_PLACEHOLDER = re.compile(r"\{(destination|table)\}")


def _require_pattern(pattern: str) -> str:
    name = _PLACEHOLDER.sub("x", pattern)
    if re.search(f"^$|[{{}}]|{_ILLEGAL}", name) or name != name.lower():
        fix = "Use lower-case letters, digits, dots and dashes, and {destination} or {table}."
        raise ValueError("This is no name for an index.", fix)
    return pattern


def _require_address(url: str) -> str:
    if not (found := re.fullmatch(_ADDRESS, url)) or not 0 < int(found["port"] or 80) < 1 << 16:
        fix = "Write https://host:9200, and give a login as `user` and `password`."
        raise ValueError("This is not a server's address.", fix)
    return url.rstrip("/")


class OpenSearchSettings(Options):
    url: Annotated[str, AfterValidator(_require_address), Field(repr=False), OptionKind.URL]
    user: ConnectionName | None = None
    password: Credential | None = None
    tls: Annotated[Tls | None, AfterValidator(check_without_libpq)] = None
    index: Annotated[str, AfterValidator(_require_pattern), OptionKind.DATA] = "{destination}"
    """Each table's index. `{destination}` and `{table}` are filled in, in lower case."""
    timeout: Duration = timedelta(seconds=45)
    """How long to wait for an answer."""
    adopt: bool = False
    """Take over indexes that hold documents or have another owner. Their documents are replaced."""

    def index_of(self, table: TableSchema) -> str:
        parts = {"destination": table.destination, "table": table.name or table.destination}
        return re.sub(_ILLEGAL, "x", _PLACEHOLDER.sub(lambda m: parts[m[1]], self.index).lower())
