"""One console: its folder, its database and the key to its secrets."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from cryptography.fernet import Fernet, InvalidToken
from filelock import FileLock

from rowtailor.console.core.store import Store
from rowtailor.diagnostics import RowtailorError
from rowtailor.disk import replace_file
from rowtailor.events.table import TableSchema

State = Literal["starting", "running", "waiting", "stopping", "paused", "failed", "finished"]
"""A waiting pipeline has lost its source or its sink. A failed one is restarted."""

# By default libpq logs in with the host user's password file, certificate or Kerberos ticket, and
# S3's client with the host's own keys or role. These settings keep pipelines from borrowing them.
_NO_FILE = f"{os.devnull}/none"
NO_CREDENTIALS = {
    **dict.fromkeys(("PGPASSFILE", "PGSSLCERT"), _NO_FILE),
    **dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"), _NO_FILE),
    "PGGSSENCMODE": "disable",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# These hold no credentials and only make connections stricter, so pipelines inherit them.
INHERITED_LIBPQ = (
    *("PGSSLMODE", "PGSSLROOTCERT", "PGSSLCRL", "PGSSLCRLDIR", "PGSSLMINPROTOCOLVERSION"),
    *("PGCHANNELBINDING", "PGREQUIREAUTH", "PGREQUIRESSL"),
)


@dataclass(frozen=True, slots=True)
class Instance:
    """A pipeline in one environment."""

    pipeline: str
    environment: str


@dataclass(frozen=True, slots=True)
class Measurement:
    at: datetime
    events_per_s: float
    # Each is None if the source does not report it.
    lag_bytes: int | None
    lag_offsets: int | None
    lag_seconds: int | None
    retained_wal_bytes: int | None


@dataclass(frozen=True, slots=True)
class TableProgress:
    table: str
    rows: int
    estimated_rows: int | None


@dataclass(frozen=True, slots=True)
class Capture:
    """The tables that are not simply streaming."""

    snapshot: str | None = None
    """How far the snapshots under way have come in all, in words."""
    in_snapshot: list[TableProgress] = field(default_factory=list)
    to_read_again: list[str] = field(default_factory=list)
    """Their snapshots, of all rows or of some, have been asked for and have not begun."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Why each is not captured."""


@dataclass(frozen=True, slots=True)
class VerifyRun:
    process: subprocess.Popen[bytes]
    version: int
    table: str | None
    is_repair: bool
    started_at: datetime

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass(slots=True)
class Health:
    """What the supervisor knows about an instance's process."""

    state: State = "starting"
    version: int | None = None
    last_error: str | None = None
    last_error_at: datetime | None = None
    failures: int = 0
    """How many times in a row the process has exited unexpectedly."""
    violates_policy: bool = False
    """Whether the policy or the secrets have changed so that it may no longer run."""
    latest: Measurement | None = None
    source_error: str | None = None
    """Why the last poll of the source failed."""
    capture: Capture = field(default_factory=Capture)


@dataclass(frozen=True, slots=True)
class Catalog:
    tables: list[TableSchema] = field(repr=False)
    read_at_s: float


class Console:
    def __init__(self, folder: Path, database_url: str | None = None) -> None:
        self.folder = folder.resolve()
        self.variables = dict(os.environ)
        """The original environment, from which specs may read the variables in the policy."""
        _remove_host_credentials()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.folder / "setup.lock"):
                self._cipher = Fernet(self._read_key())
                self.store = Store(database_url or self._sqlite_url())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "its secret.key is damaged")
            fix = "Choose a --data-dir that this user can write to, or restore it from a backup."
            raise RowtailorError(f"Cannot use {self.folder}: {cause}.", fix) from error
        self.health: dict[Instance, Health] = {}
        self.catalogs: dict[str, Catalog] = {}
        self.verify_runs: dict[Instance, VerifyRun] = {}

    def close(self) -> None:
        for run in self.verify_runs.values():
            run.stop()
        self.store.engine.dispose()

    def home(self, instance: Instance) -> Path:
        """Holds the instance's `state`, `log` and reports, none of which a spec can reach."""
        return self.folder / "pipelines" / instance.pipeline / instance.environment

    def files(self, instance: Instance) -> Path:
        """Where the instance's relative paths start."""
        return self.home(instance) / "files"

    def state(self, instance: Instance) -> Path:
        return self.home(instance) / "state"

    def report_file(self, instance: Instance, version: int) -> Path:
        return self.home(instance) / f"report-{version}.json"

    def remove_other_reports(self, instance: Instance, version: int) -> None:
        """Events sampled under an earlier version may show a value that this one hides."""
        for file in self.home(instance).glob("report-*"):
            if file.stem != self.report_file(instance, version).stem:
                file.unlink(missing_ok=True)

    def stop_verifying(self, instance: Instance) -> None:
        if run := self.verify_runs.pop(instance, None):
            run.stop()

    def clear(self, instance: Instance) -> None:
        """Remove a deployment's state, dead letters, samples and logs. Its `files` stay."""
        self.stop_verifying(instance)
        try:
            for each in set(self.home(instance).glob("*")) - {self.files(instance)}:
                shutil.rmtree(each) if each.is_dir() else each.unlink()
        except OSError as error:
            cause = f"Cannot remove {error.filename}: {error.strerror}."
            raise RowtailorError(cause, "Remove it on the console's host.") from error
        self.health.pop(instance, None)

    def encrypt(self, text: str) -> bytes:
        return self._cipher.encrypt(text.encode())

    def decrypt(self, encrypted: bytes) -> str:
        try:
            return self._cipher.decrypt(encrypted).decode()
        except InvalidToken:
            raise RowtailorError(
                "A secret was stored with another key than the console's secret.key.",
                "Restore that file from a backup, or store the secret again.",
            ) from None

    def _read_key(self) -> bytes:
        file = self.folder / "secret.key"
        if not file.exists():
            # `replace_file` writes to this file first, so the key is never readable by others.
            file.with_name("secret.key.new").touch(mode=0o600)
            replace_file(file, Fernet.generate_key())
        return file.read_bytes()

    def _sqlite_url(self) -> str:
        file = self.folder / "console.db"
        if not file.exists():
            file.touch(mode=0o600)
        return f"sqlite:///{file}"


def _remove_host_credentials() -> None:
    for name in list(os.environ):
        if name.startswith(("PG", "AWS_")) and name not in INHERITED_LIBPQ:
            del os.environ[name]
    os.environ.update(NO_CREDENTIALS)
