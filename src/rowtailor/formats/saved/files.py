"""Which files hold saved events, in what order, and what an S3 sink's names say of them."""

import logging
import re
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from itertools import groupby
from pathlib import Path

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.passed_over import PassedOver

log = logging.getLogger(__name__)

_CONFLUENT_NAME = re.compile(r"(?P<topic>[\w.-]+)\+(?P<partition>\d+)\+(?P<offset>\d+)(?=\.|$)")
# Only a topic named as Debezium names it tells this from a name with a date in it.
_AIVEN_NAME = re.compile(
    r"(?P<topic>[\w-]+(\.[\w-]+){2,}?)-(?P<partition>\d+)-(?P<offset>\d+)(?=(\.[a-z]+)*$)"
)
_SIDES = ("keys", "headers")
_UNREAD = {"keys": (".parquet",), "headers": (".avro", ".parquet")}


def open_saved(path: Path) -> BufferedIOBase:
    try:
        return path.open("rb")
    except OSError as error:
        raise RowtailorError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def list_files(paths: Iterable[Path], passed_over: PassedOver | None = None) -> list[Path]:
    """The files as given, with folders opened. A sink's files are put in offset order."""
    passed_over = PassedOver() if passed_over is None else passed_over
    found = [
        file
        for path in paths
        for file in (_open_folder(path, passed_over) if path.is_dir() else [path])
    ]
    sides = set(filter(_is_side_file, found))
    used = {
        side for file in found if sides and file not in sides for side in side_files(file).values()
    }
    unread = [file for file in sides if file not in used]
    if unread:
        passed_over["side_file"] += len(unread)
        log.warning(
            "Passing over %s: keys are read as JSON or Avro and headers as JSON, beside a file"
            " of values.",
            min(unread),
        )
    listed = (file for file in found if file not in sides)
    # A shell's glob has offset 10 before offset 2.
    runs = groupby(listed, lambda file: topic_of(file) is not None)
    return [
        file for is_sunk, run in runs for file in (sorted(run, key=_by_offset) if is_sunk else run)
    ]


def is_hidden(name: str) -> bool:
    """Whether a folder's entry is no input, as `_SUCCESS` and an editor's files are not."""
    return name.startswith((".", "_"))


def topic_of(path: Path) -> str | None:
    match = _match_name(path)
    return match["topic"] if match else None


def side_files(path: Path) -> dict[str, Path]:
    """The files in which Confluent's sink put the keys and the headers of this one's values."""
    if match := _CONFLUENT_NAME.match(path.name):
        # Each side has a format of its own, and so an ending.
        endings = (".avro", ".json", ".json.gz", path.name[match.end() :])
        beside = ((s, path.with_name(f"{match[0]}.{s}{end}")) for s in _SIDES for end in endings)
        return {s: file for s, file in beside if file.suffix not in _UNREAD[s] and file.exists()}
    return {}


def _open_folder(folder: Path, passed_over: PassedOver) -> list[Path]:
    files = sorted(_files_under(folder, [folder.resolve()], passed_over), key=_by_number)
    if not files:
        log.warning("The folder %s holds no files.", folder)
    return files


def _files_under(folder: Path, roots: list[Path], passed_over: PassedOver) -> Iterator[Path]:
    """`roots` are the folders that are being read, with those that links have led to."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise RowtailorError(
            f"Cannot read {folder}: {error.strerror}.", "Check the path."
        ) from error
    for entry in entries:
        if is_hidden(entry.name):
            passed_over["hidden_folder" if entry.is_dir() else "hidden_file"] += 1
        elif not entry.is_dir():
            yield entry
        elif entry.is_symlink() and _overlaps(entry.resolve(), roots):
            passed_over["linked_folder"] += 1
            log.warning("Passing over %s: it links to files that are read already.", entry)
        else:
            if entry.is_symlink():
                roots.append(entry.resolve())
            files = list(_files_under(entry, roots, passed_over))
            if entry.name == "tombstone" and any(map(topic_of, files)):
                # Out of order, a tombstone would remove a row that has since come back.
                passed_over["tombstone_file"] += len(files)
                log.warning("Passing over %s: nothing says where its tombstones belong.", entry)
            else:
                yield from files


def _overlaps(folder: Path, roots: list[Path]) -> bool:
    return any(folder.is_relative_to(root) or root.is_relative_to(folder) for root in roots)


def _match_name(path: Path) -> re.Match[str] | None:
    return _CONFLUENT_NAME.match(path.name) or _AIVEN_NAME.match(path.name)


def _is_side_file(path: Path) -> bool:
    match = _CONFLUENT_NAME.match(path.name)
    return match is not None and path.name[match.end() + 1 :].partition(".")[0] in _SIDES


def _by_offset(path: Path) -> tuple[str, int, int]:
    match = _match_name(path)
    assert match is not None
    return match["topic"], int(match["partition"]), int(match["offset"])


def _by_number(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
