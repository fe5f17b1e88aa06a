"""A folder on a disk or in S3, whose writes are durable and whose errors name their fix."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from rowtailor.connectors.lake.settings import S3
from rowtailor.diagnostics import Outage, RowtailorError, Unreachable
from rowtailor.disk import make_folder, sync_folder

_TIMEOUT_S = 30
_LOGIN_FIX = "Check the keys under `s3`, and that they may list, write and delete there."
_LASTING_ERRORS = {
    "NO_SUCH_BUCKET": "Create the bucket, or correct `path`.",
    **dict.fromkeys(("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID"), _LOGIN_FIX),
    "SIGNATURE_DOES_NOT_MATCH": _LOGIN_FIX,
    "301": "Give the bucket's `region` under `s3`.",
}


class Storage:
    """Names are relative to the folder, with `/` between their parts."""

    def __init__(self, location: Path | str, s3: S3 | None) -> None:
        self._title, self._is_local = str(location), isinstance(location, Path)
        self._root = self._title.removeprefix("s3://")
        with self._explained():
            self._fs = fs.LocalFileSystem() if self._is_local else _connect(s3 or S3())

    def check(self) -> None:
        """It changes nothing."""
        with self._explained():
            if self._is_local:
                folder = Path(self._root)
                if not next(each for each in (folder, *folder.parents) if each.exists()).is_dir():
                    raise NotADirectoryError(errno.ENOTDIR, "a part of it is a file")
            elif self._fs.get_file_info(self._root.partition("/")[0]).type == fs.FileType.NotFound:
                raise OSError("NO_SUCH_BUCKET")

    def files_in(self, folder: str) -> list[str]:
        selector = fs.FileSelector(self._to_path(folder), allow_not_found=True, recursive=True)
        with self._explained():
            found = [each.path for each in self._fs.get_file_info(selector) if each.is_file]
        return sorted(each[len(self._root) + 1 :] for each in found)

    @contextmanager
    def writing(self, name: str) -> Iterator[pa.NativeFile]:
        path = self._to_path(name)
        with self._explained():
            self._make_folder_of(path)
            with self._fs.open_output_stream(path, compression=None) as stream:
                yield stream
            if self._is_local:
                with Path(path).open("rb") as file:
                    os.fsync(file.fileno())
                sync_folder(Path(path).parent)

    def move(self, name: str, to: str) -> None:
        """A reader sees all of the file at its new name, or none of it."""
        path = self._to_path(to)
        with self._explained():
            self._make_folder_of(path)
            if self._is_local:
                self._fs.move(self._to_path(name), path)
                sync_folder(Path(path).parent)
            else:
                # An earlier attempt may have got through, with only its answer lost.
                if not self._fs.get_file_info(path).is_file:
                    self._fs.copy_file(self._to_path(name), path)
                self.delete(name)

    def delete(self, name: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._fs.delete_file(path := self._to_path(name))
            if self._is_local:  # A staged file that came back after a power cut would be repeated.
                sync_folder(Path(path).parent)

    def _make_folder_of(self, path: str) -> None:
        if self._is_local:
            make_folder(Path(path).parent)

    def _to_path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            explain = explain_disk_error if self._is_local else explain_s3_error
            raise explain(self._title, error) from error


def explain_disk_error(place: str, error: OSError) -> RowtailorError:
    message = f"Cannot write to {place}: {os.strerror(error.errno) if error.errno else error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Outage(message, "Make room on the disk.")
    return RowtailorError(message, "Choose a `path` that this user can write to.")


def explain_s3_error(place: str, error: OSError) -> RowtailorError:
    cause = re.sub(r"^.*?AWS Error ", "", str(error).partition("\n")[0]).rstrip(".")
    message = f"Cannot write to {place}: {cause}."
    for sign, fix in _LASTING_ERRORS.items():
        if re.search(rf"\b{sign}\b", cause):
            return RowtailorError(message, fix)
    kind = Unreachable if "NETWORK_CONNECTION" in cause else Outage
    return kind(message, "Check that the store is up, and `endpoint` under `s3`.")


def _connect(s3: S3) -> fs.S3FileSystem:
    keys = {"access_key": s3.access_key, "secret_key": s3.secret_key}
    return fs.S3FileSystem(
        **{name: key.reveal(("sink", "s3", name)) for name, key in keys.items() if key},
        endpoint_override=s3.endpoint,
        region=s3.region or ("us-east-1" if s3.endpoint else None),
        request_timeout=_TIMEOUT_S,
        connect_timeout=_TIMEOUT_S,
        # The run retries, and says that it does.
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )
