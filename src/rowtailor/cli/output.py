"""What goes to standard error: logs and failures."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

from rowtailor.diagnostics import RowtailorError, SpecError

log = logging.getLogger("rowtailor")

_ADVICE = re.compile(
    r"`(rowtailor (?:run|reset|resnapshot|status|verify|move-state|dead-letters)\b[^`]*)`"
)
_environment: str | None = None


def advise_for(environment: str | None) -> str | None:
    """The callback of --env."""
    global _environment
    _environment = environment
    return environment


def with_env_flag(text: str) -> str:
    """Without --env, a command that a message advises would act on another deployment."""
    if _environment is None:
        return text
    return _ADVICE.sub(lambda found: f"`{found[1]} --env {_environment}`", text)


class _CurrentStderr(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(with_env_flag(self.format(record)), file=sys.stderr, flush=True)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry)


_HANDLER = _CurrentStderr()


def start_logging(is_debug: bool) -> None:
    if not sys.stderr.isatty():
        layout = "%(asctime)s %(levelname)s %(message)s"
        _HANDLER.setFormatter(logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(_HANDLER)
    log.setLevel(logging.DEBUG if is_debug else logging.INFO)


def log_as_json() -> None:
    _HANDLER.setFormatter(_JsonFormatter())


def show_failure(error: Exception) -> None:
    if isinstance(_HANDLER.formatter, _JsonFormatter):
        log.error("%s", to_failure_text(error))
        return
    heading = "" if isinstance(error, SpecError) else "error: "
    print(heading + with_env_flag(to_failure_text(error)), file=sys.stderr)


def to_failure_text(error: Exception) -> str:
    if isinstance(error, RowtailorError):
        return str(error)
    # Another library's error text may hold row values, so only the type is shown.
    return f"Unexpected {type(error).__name__}.\n  fix: Run again with --debug."
