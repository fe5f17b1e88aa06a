"""Opens the catalog, and says what its errors mean."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import requests
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.table import Table
from sqlalchemy import URL
from sqlalchemy.exc import DatabaseError

from rowtailor.connectors.iceberg.settings import IcebergSettings
from rowtailor.connectors.lake.settings import S3
from rowtailor.connectors.lake.storage import explain_disk_error, explain_s3_error
from rowtailor.diagnostics import Outage, RowtailorError, Unreachable
from rowtailor.disk import sync_folder

TIMEOUT_S = 40
_AWAY = (
    requests.ConnectionError,
    requests.Timeout,
    exceptions.ServerError,
    exceptions.ServiceUnavailableError,
    exceptions.CommitStateUnknownException,
)
_REFUSED = (exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError)


def open_catalog(options: IcebergSettings) -> Catalog:
    if options.path is not None:
        if special := re.search("[#?]", str(options.path)):
            message = f'{options.path} has a "{special[0]}", and Iceberg names its files by URL.'
            raise RowtailorError(message, "Choose a `path` without it.")
        options.path.mkdir(parents=True, exist_ok=True)
        uri = URL.create("sqlite", database=str(options.path / "catalog.db")).render_as_string()
        settings = {"warehouse": f"file://{options.path}", "py-io-impl": f"{__name__}.SyncingIO"}
        return _LocalCatalog("default", uri=uri, **settings)
    assert options.catalog is not None
    rest, s3 = options.catalog, options.s3 or S3()
    secrets = {
        "token": (rest.token, "catalog", "token"),
        "credential": (rest.credential, "catalog", "credential"),
        "s3.access-key-id": (s3.access_key, "s3", "access_key"),
        "s3.secret-access-key": (s3.secret_key, "s3", "secret_key"),
    }
    given = {
        "warehouse": rest.warehouse,
        "s3.endpoint": s3.endpoint,
        "s3.region": s3.region or ("us-east-1" if s3.endpoint else None),
        **{name: key and key.reveal(("sink", *path)) for name, (key, *path) in secrets.items()},
    }
    return _RestCatalog("default", uri=rest.uri, **{n: each for n, each in given.items() if each})


class _LocalCatalog(SqlCatalog):
    def _convert_orm_to_iceberg(self, orm_table: IcebergTables) -> Table:
        """A table names its files in full, so a copy of the folder would write to the original."""
        folder = Path(self.properties["warehouse"].removeprefix("file://"))
        place = Path(str(orm_table.metadata_location).removeprefix("file://")).parent.parent
        if not place.resolve().is_relative_to(folder.resolve()):
            raise RowtailorError(
                f"{folder} was copied or moved: its catalog has a table in {place}.",
                "Iceberg's tables cannot move. Use the folder in its first place, or choose an"
                " empty one for `path`, and it is filled again.",
            )
        return super()._convert_orm_to_iceberg(orm_table)


class _RestCatalog(RestCatalog):
    def _config_headers(self, session: requests.Session) -> None:
        """pyiceberg sets no timeout. This is its only step before a session's first request."""
        super()._config_headers(session)
        session.request = partial(session.request, timeout=TIMEOUT_S)  # type: ignore[method-assign]
        # A login over plain HTTP is meant for this network, so it must not go through a proxy.
        session.trust_env = self.uri.startswith("https")


@contextmanager
def explained(options: IcebergSettings) -> Iterator[None]:
    title = options.catalog.uri if options.catalog else str(options.path)
    try:
        yield
    except requests.exceptions.SSLError as error:
        fix = "Point REQUESTS_CA_BUNDLE at the certificate of its authority."
        raise RowtailorError(f"The certificate of {title} cannot be trusted.", fix) from error
    except _AWAY as error:
        message = f"The catalog at {title} is away ({type(error).__name__})."
        raise Unreachable(message, "Check that it is up, and `catalog.uri`.") from error
    except _REFUSED as error:
        fix = "Check `catalog.token` or `catalog.credential`, and that it may write tables."
        raise RowtailorError(f"The catalog at {title} refuses the login.", fix) from error
    except exceptions.RESTError as error:
        fix = "Check `catalog.uri` and `catalog.warehouse`."
        raise RowtailorError(f"The catalog at {title} refuses: {error}.", fix) from error
    except DatabaseError as error:
        kind = Outage if "locked" in str(error.orig) else RowtailorError
        fix = "Close it in other programs, or choose another `path`."
        raise kind(f"Cannot use {title}/catalog.db: {error.orig}.", fix) from error
    except OSError as error:
        raise (explain_s3_error if options.catalog else explain_disk_error)(title, error) from error


class SyncingIO(PyArrowFileIO):
    """pyiceberg syncs no file, so after a power cut its catalog could name one that is torn."""

    def new_output(self, location: str) -> PyArrowFile:
        scheme, host, path = self.parse_location(location, self.properties)
        return _SyncedFile(location, path, self.fs_by_scheme(scheme, host))


class _SyncedFile(PyArrowFile):
    def create(self, overwrite: bool = False) -> Any:
        Path(self._path).parent.mkdir(parents=True, exist_ok=True)
        return _SyncedStream(io.FileIO(self._path, "w" if overwrite else "x"))


class _SyncedStream(io.BufferedWriter):
    def close(self) -> None:
        if not self.closed:
            self.flush()
            os.fsync(self.fileno())
            sync_folder(Path(self.name).parent)
        super().close()
