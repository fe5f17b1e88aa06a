"""The spec's `state`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from rowtailor.capture.state_store import StateStore
from rowtailor.connectors.mirror.session import Login
from rowtailor.options import IS_HOST_NAME, ConnectionName, Credential, Name, OptionKind, Port
from rowtailor.options.tls import Tls
from rowtailor.options.urls import UrlOptions


class StateOptions(UrlOptions):
    """A PostgreSQL database that keeps the pipeline's state, in place of the state directory."""

    url_schemes: ClassVar[tuple[str, ...]] = ("postgresql",)

    host: Annotated[Name, IS_HOST_NAME, OptionKind.HOST] = "localhost"
    port: Port = 5432
    database: ConnectionName
    user: ConnectionName | None = None
    password: Credential | None = None
    tls: Tls | None = None
    """The default is to encrypt where the server can, unless PGSSLMODE asks for more."""

    @classmethod
    def _parse_url(cls, text: str, type_: str) -> dict[str, Any]:
        return super()._parse_url(text, "postgres")

    def open(self, pipeline: str, folder: Path, directory: Path) -> StateStore:
        """It connects on first use. `folder` is the spec's, and `directory` the one it replaces."""
        from rowtailor.connectors.state.store import open_store

        options = self.with_url_read(("state",))
        password = options.password.reveal(("state", "password")) if options.password else None
        place = options.host, options.port, options.database
        login = Login(*place, options.user, password, options.tls)
        return open_store(login, pipeline, folder, directory)
