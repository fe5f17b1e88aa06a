"""The values that the `iceberg` sink is set up with."""

from datetime import timedelta
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rowtailor.connectors.lake.settings import S3, Flush
from rowtailor.diagnostics import Code
from rowtailor.options import ConnectionName, Credential, Duration, LocalPath, OptionKind, Options
from rowtailor.options.tls import is_loopback


def _require_no_login(uri: str) -> str:
    """Errors show the address."""
    if "@" in uri:
        raise ValueError("The catalog's `uri` takes no login.", "Give `token` or `credential`.")
    return uri


class RestCatalog(Options):
    uri: Annotated[
        str, Field(pattern=r"^https?://"), AfterValidator(_require_no_login), OptionKind.URL
    ]
    warehouse: ConnectionName | None = None
    token: Credential | None = None
    """A bearer token."""
    credential: Credential | None = None
    """OAuth's `client_id:client_secret`."""

    @model_validator(mode="after")
    def _require_a_safe_login(self) -> Self:
        uri = urlsplit(self.uri)
        is_plain = uri.scheme == "http" and not is_loopback(uri.hostname or "")
        if is_plain and (self.token or self.credential):
            message = "The catalog's login would cross the network in plain text."
            raise ValueError(message, "Start `uri` with https://.", Code.INSECURE_CONNECTION)
        return self


class IcebergSettings(Options):
    path: LocalPath | None = None
    """A folder for the tables, and for their catalog in `catalog.db`."""
    catalog: RestCatalog | None = None
    """A REST catalog, in place of `path`."""
    s3: S3 | None = None
    flush: Flush = Field(default_factory=Flush)
    keep_snapshots: Duration = Field(default=timedelta(hours=1), examples=["1h"])
    """How long Iceberg's earlier snapshots, and the files that only they need, are kept."""
    adopt: bool = False
    """Take over tables that hold rows or have another owner. Their rows are replaced."""
