"""What goes to standard error: logs and failures."""

import json
import logging
import sys
from datetime import UTC, datetime

from rowtailor.diagnostics import RowtailorError, SpecError

log = logging.getLogger("rowtailor")


class _CurrentStderr(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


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
    print(heading + to_failure_text(error), file=sys.stderr)


def to_failure_text(error: Exception) -> str:
    if isinstance(error, RowtailorError):
        return str(error)
    # Another library's error text may hold row values, so only the type is shown.
    return f"Unexpected {type(error).__name__}.\n  fix: Run again with --debug."
