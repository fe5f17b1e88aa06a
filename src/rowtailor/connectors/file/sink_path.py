"""What the `file` sink may write to: a local file of JSON lines that is new or its own."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from rowtailor.options import LocalPath

_URL = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{[^/]*\}|\$\w+|%[YymdHMS](?![a-z])|%\w+%|[*?]")
_COMPRESSIONS = frozenset(
    {".gz", ".gzip", ".tgz", ".zst", ".zstd", ".bz2", ".xz", ".zip", ".lz4", ".snappy", ".br"}
)
_DATABASES = frozenset({".db", ".sqlite", ".sqlite3", ".duckdb", ".ddb"})
_OTHER_FORMATS = frozenset(
    {".parquet", ".pq", ".avro", ".orc", ".arrow", ".feather", ".csv", ".tsv", ".xls", ".xlsx"}
    | {".xml", ".yaml", ".yml", ".sql", ".tar", ".bson", ".msgpack", ".pb", ".delta", ".iceberg"}
)
_LINE_START = re.compile(rb'\{"destination": ?"')
_LINE_START_BYTES = len(b'{"destination": "')
_BLOCK_BYTES = 2**16


def _require_a_plain_file(given: Any) -> Any:
    """It sees the text as it was written, since a `Path` drops a URL's second slash."""
    if not isinstance(given, str):
        return given
    ending = Path(given).suffix.lower()
    if _URL.match(given):
        raise ValueError(
            "This is a URL, and the file sink writes only to a local disk.",
            "Give a local path. To upload the events, set `rotate` and copy the finished files.",
        )
    if given in ("-", "/dev/stdout"):
        raise ValueError("This is standard output.", "Write `type: stdout`, with no `path`.")
    if found := _PLACEHOLDER.search(given):
        raise ValueError(
            f'Nothing is filled in for "{found[0]}": every event goes to one file.',
            "Give a plain name. Each line names its table's destination, and `rotate` puts the"
            " time in the names of finished files.",
        )
    if given.rpartition("/")[2] in ("", ".", "..", "~"):
        raise ValueError("This is a folder.", "Add a file's name, such as events.jsonl.")
    try:
        Path(given).expanduser()
    except RuntimeError:
        raise ValueError("No such user has a home folder here.", "Write the whole path.") from None
    if ending in _DATABASES:
        fix = "For a database, write `type: table` with a `url`. Or end the name in .jsonl."
        raise ValueError(f"The file sink writes JSON lines, which a {ending} file is not.", fix)
    if ending in _COMPRESSIONS | _OTHER_FORMATS:
        raise ValueError(
            f"The file sink writes plain JSON lines, which a {ending} file is not.",
            "End the name in .jsonl. With `rotate`, finished files can be packed or converted.",
        )
    return given


OutputPath = Annotated[LocalPath, BeforeValidator(_require_a_plain_file)]


def problem_with_path(path: Path) -> tuple[str, str] | None:
    """Why what is at this path must be left alone, and the fix. Raises OSError."""
    # A character device holds nothing to harm, and reports its own errors on a write.
    if not path.exists() or path.is_char_device():
        return None
    if not path.is_file():
        what = "a folder" if path.is_dir() else "a disk, a socket or a pipe"
        return f"{path} is {what}.", "Give `sink.path` the name of a regular file."
    if _holds_events(path):
        return None
    return (
        f"{path} holds something other than the events that a file sink writes.",
        "Choose another `sink.path`, or move that file away.",
    )


def _holds_events(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_LINE_START_BYTES)
        # A crash in the first write may leave a part of a line's start, or only zeros.
        if _LINE_START.match(start) or b'{"destination":"'.startswith(start):
            return True
        file.seek(0)
        return not any(block.strip(b"\0") for block in iter(lambda: file.read(_BLOCK_BYTES), b""))
