"""Moving a state directory into the spec's PostgreSQL database."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.capture.state_store import MOVED_FILE, POSITION_FILE
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.state.store import PostgresStore
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.dead_letters.file_store import FileStore
from rowtailor.runtime.dead_letters.postgres_store import PostgresLetters
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

_MARK = b'{"version": 1}\n'
_LETTERS_AT_ONCE = 200


def move_state(spec: Spec, state_dir: Path | None) -> tuple[Path, str]:
    """Gives the old place and the new one. After a failure it can be done again."""
    new = pipeline_of(spec, state_dir)[1].state
    old, store = PipelineState(new.path), new.store
    if not isinstance(store, PostgresStore):
        fix = "Add `state: {url: {env: STATE_URL}}` to it."
        raise RowtailorError("The spec names no database for the state.", fix)
    if old.load(msgspec.Struct) is None:
        fix = "Give the --state-dir that `rowtailor run` had."
        raise RowtailorError(f"{old.path} has no position, so there is nothing to move.", fix)
    with old.store.locked(), store.locked():
        position = _position_of(spec, old, store.base)
        if store.read_unchecked(POSITION_FILE) not in (None, position):
            raise RowtailorError(
                f"{store.place} has another position of {spec.name} already.",
                "If that is the right one, delete the directory. If not, name another database.",
            )
        if store.read(MOVED_FILE) is None or store.read_unchecked(POSITION_FILE) is None:
            store.remove_all()
            for sink in (None, *old.store.sinks()):
                _copy_letters(old.of_sink(sink), new.of_sink(sink))
            for name in _files_of(old):
                store.write(name, old.store.read(name) or b"")
            # The position comes last, since no run starts without it.
            store.write(POSITION_FILE, position)
            store.write(MOVED_FILE, _MARK)
        old.store.write(MOVED_FILE, _MARK)
    return old.path, store.place


def _position_of(spec: Spec, old: PipelineState, base: Path) -> bytes:
    content = old.store.read(POSITION_FILE) or b""
    if not isinstance(spec.source, FileSourceOptions):
        return content
    stored = msgspec.json.decode(content)
    files = stored["source"].get("files", {}).items()
    stored["source"]["files"] = {os.path.relpath(old.path / name, base): at for name, at in files}
    return msgspec.json.encode(stored)


def _files_of(old: PipelineState) -> Iterator[str]:
    """Iceberg's indexes are left, since they are made again from the tables."""
    for folder in ("", "resnapshot/", *(old.of_sink(n).sink_file("") for n in old.store.sinks())):
        yield from (name for name in old.store.names(folder) if name != POSITION_FILE)
    for pattern in ("history.jsonl", "**/*.staged"):
        yield from (each.relative_to(old.path).as_posix() for each in old.path.glob(pattern))


def _copy_letters(old: PipelineState, new: PipelineState) -> None:
    with closing(FileStore(old)) as source:
        letters = source.letters()
        while some := list(islice(letters, _LETTERS_AT_ONCE)):
            PostgresLetters(new).add(some)
