"""The outside programs that Rowtailor needs: found on this machine, or fetched from conda-forge."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from rowtailor.diagnostics import RowtailorError, missing_extra

OLDEST_JDK = 17
OLDEST_POSTGRES = 14
_CHANNEL = "conda-forge"


def cache_dir() -> Path:
    """Where Rowtailor keeps what it can fetch or build again."""
    if chosen := os.environ.get("ROWTAILOR_CACHE_DIR"):
        return Path(chosen).absolute()
    # Root's PostgreSQL runs as another user, who may not enter root's home.
    if os.geteuid() == 0:
        return platformdirs.site_cache_path("rowtailor")
    return platformdirs.user_cache_path("rowtailor")


def find_jdk() -> Path:
    """The home of a JDK that can run Debezium. Installs nothing and starts nothing."""
    for home in _jdk_candidates():
        if _jdk_version(home) >= OLDEST_JDK:
            return home
    raise RowtailorError(
        f"Debezium needs a JDK, version {OLDEST_JDK} or newer and with javac. "
        "There is none in JAVA_HOME or on PATH.",
        "Install one (on Debian or Ubuntu: apt install default-jdk-headless), "
        "or point JAVA_HOME at one.",
    )


def ensure_postgres() -> Path:
    """The bin directory of a PostgreSQL server, which is installed where PATH has none."""
    for directory in _directories_on_path("postgres"):
        if (directory / "initdb").exists() and _postgres_version(directory) >= OLDEST_POSTGRES:
            return directory
    return install("postgres", ["postgresql 18.*"]) / "bin"


def server_identity() -> dict[str, Any]:
    """The `subprocess` arguments for running PostgreSQL, which refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def install(name: str, specs: Sequence[str]) -> Path:
    """Install conda-forge's packages in the cache, unless they are there, and return the prefix."""
    prefix = cache_dir() / "programs" / name
    receipt, wanted = prefix / ".installed", "\n".join(specs)
    umask = os.umask(0o022)  # The user who runs the programs may be another: see `server_identity`.
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.parent / f"{name}.lock"):
            if not receipt.exists() or receipt.read_text() != wanted:
                # Programs have their prefix built in, so they cannot be installed elsewhere and
                # moved. The receipt is written last, and marks the install as complete.
                receipt.unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                _download(specs, prefix)
                receipt.write_text(wanted)
    except OSError as error:
        raise RowtailorError(
            f"Cannot install {name} in {prefix}: {error.strerror}.",
            "Set ROWTAILOR_CACHE_DIR to a directory that you can write to and that has room.",
        ) from error
    finally:
        os.umask(umask)
    return prefix


def _download(specs: Sequence[str], prefix: Path) -> None:
    import asyncio

    names = ", ".join(specs)
    try:
        import rattler
    except ImportError as error:
        raise missing_extra("demo", f"Installing {names}") from error

    async def solve_and_link() -> None:
        downloads = cache_dir() / "downloads"
        records = await rattler.solve(
            [_CHANNEL],
            specs,
            gateway=rattler.Gateway(downloads / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, downloads / "packages", show_progress=True)

    print(f"Installing {names} from {_CHANNEL} in {prefix} (only this once)", file=sys.stderr)
    try:
        asyncio.run(solve_and_link())
    except Exception as error:  # rattler's exceptions share no narrower base.
        raise RowtailorError(
            f"Cannot install {names} from {_CHANNEL}: {str(error).strip()}",
            "Check the network and the free disk space, then try again. "
            "Or install the program yourself and put it on PATH.",
        ) from error
    finally:
        # The thread that brought rattler's answer cannot be joined, and crashes a Python that
        # exits before it has finished (PyO3/pyo3-async-runtimes#40).
        time.sleep(0.25)


def _directories_on_path(program: str) -> Iterator[Path]:
    """The folder of each `program` on PATH. Links are followed, to find the tools beside it."""
    for directory in os.get_exec_path():
        if found := shutil.which(program, path=directory):
            yield Path(found).resolve().parent


def _jdk_candidates() -> Iterator[Path]:
    if java_home := os.environ.get("JAVA_HOME"):
        yield Path(java_home)
    yield from (directory.parent for directory in _directories_on_path("javac"))


def _jdk_version(home: Path) -> int:
    """The major version, or 0 if `home` holds no JDK."""
    if not shutil.which(home / "bin" / "javac") or not os.access(home / "release", os.R_OK):
        return 0
    return _number_after('JAVA_VERSION="', (home / "release").read_text())


def _postgres_version(directory: Path) -> int:
    """The major version, or 0 if the server's user cannot run it."""
    command = [str(directory / "postgres"), "--version"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, **server_identity())
    except OSError:
        return 0
    return _number_after("(PostgreSQL) ", answer.stdout)


def _number_after(label: str, text: str) -> int:
    match = re.search(re.escape(label) + r"(\d+)", text)
    return int(match[1]) if match else 0
