"""Debezium appends its schema history to a local file, which is copied into the state."""

from pathlib import Path
from tempfile import TemporaryDirectory

from rowtailor.capture.state import PipelineState

_FILE = "history.jsonl"


class HistoryCopy:
    def __init__(self, state: PipelineState, *, is_new: bool) -> None:
        self._store = state.store
        if is_new:
            self._store.remove([_FILE])
        content = self._store.read(_FILE) or b""
        self._folder = TemporaryDirectory(prefix="rowtailor-")
        self.path, self._saved_size = Path(self._folder.name) / _FILE, len(content)
        if content:
            self.path.write_bytes(content)

    def save(self) -> None:
        """Call it before a position is stored, since the position needs the history up to it."""
        if self.path.exists() and self.path.stat().st_size != self._saved_size:
            content = self.path.read_bytes()
            content = content[: content.rfind(b"\n") + 1]  # The engine may be writing a line.
            self._store.write(_FILE, content)
            self._saved_size = len(content)

    def close(self) -> None:
        self._folder.cleanup()
