"""Starts a `rowtailor` command on a deployed version, with its own secrets and folder."""

import os
import subprocess
import sys
from pathlib import Path

from rowtailor.console.core.admission import Admitted, admit, spec_of
from rowtailor.console.core.console import INHERITED_LIBPQ, NO_CREDENTIALS, Console
from rowtailor.console.core.history import Version
from rowtailor.disk import replace_file

_INHERITED = (
    *("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "JAVA_HOME"),
    *("ROWTAILOR_CACHE_DIR", "XDG_CACHE_HOME", "SSL_CERT_FILE"),
    *INHERITED_LIBPQ,
)


def variables_for(console: Console, admitted: Admitted) -> dict[str, str]:
    inherited = {name: console.variables[name] for name in _INHERITED if name in console.variables}
    return inherited | NO_CREDENTIALS | admitted.variables


def start_command(
    console: Console,
    version: Version,
    command: str,
    *options: str,
    log: Path,
    output: Path = Path(os.devnull),
) -> subprocess.Popen[bytes]:
    """Raises if the policy no longer allows the version. The last log is kept as `.previous`."""
    instance = version.instance
    variables = variables_for(console, admit(console, instance, spec_of(console, version)))

    folder = console.files(instance)
    folder.mkdir(parents=True, exist_ok=True)
    spec_file = folder / f".{'pipeline' if command == 'run' else command}.yaml"
    replace_file(spec_file, version.proposal.text.encode())
    if log.exists():
        log.replace(log.with_suffix(".previous"))
    # Without -P, a file that a sink wrote in this folder could be imported as a module.
    program = [sys.executable, "-P", "-m", "rowtailor.cli", command, spec_file.name]
    with log.open("wb") as stderr, output.open("wb") as stdout:
        return subprocess.Popen(
            [*program, "--state-dir", str(console.state(instance)), *options],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
