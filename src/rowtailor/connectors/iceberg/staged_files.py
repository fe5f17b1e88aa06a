"""Staged files as a part of the pipeline's state, so that they last wherever the position does."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from rowtailor.capture.state import PipelineState


class StateStorage:
    def __init__(self, state: PipelineState) -> None:
        self._store, self._folder = state.store, state.sink_file("iceberg/")

    def files_in(self, folder: str) -> list[str]:
        names = self._store.names(f"{self._folder}{folder}/", ".staged")
        return [each.removeprefix(self._folder) for each in names]

    @contextmanager
    def writing(self, name: str) -> Iterator[pa.NativeFile]:
        yield (stream := pa.BufferOutputStream())
        self._store.write(self._folder + name, stream.getvalue().to_pybytes())

    def read(self, name: str) -> bytes | None:
        return self._store.read(self._folder + name)

    def delete(self, name: str) -> None:
        self._store.remove([self._folder + name])
