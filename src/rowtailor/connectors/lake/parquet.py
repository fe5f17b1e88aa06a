"""The `parquet` sink. A staged file is published by moving it into its table's folder."""

import re
from collections.abc import Collection, Iterable

from rowtailor.connectors.lake.settings import ParquetSettings
from rowtailor.connectors.lake.staging import OWN_FOLDER, StagedFile, StagingSink
from rowtailor.connectors.lake.storage import Storage
from rowtailor.connectors.sink import SinkContext
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema, to_destination

_OWNERS = f"{OWN_FOLDER}/owners"
"""It has an empty file `FOLDER/pipeline@environment` for each table's folder."""


class ParquetSink(StagingSink):
    def __init__(self, options: ParquetSettings, context: SinkContext) -> None:
        self._files = storage = Storage(options.path, options.s3)
        self._path, self._claimed = options.path, set[str]()
        storage.check()
        super().__init__(storage, context, options.flush, options.compression, options.flush.size)

    def name_of(self, records: RecordBatch) -> str:
        return _folder_of(records.table, records.destination)

    def stage(self) -> None:
        if new := {run[0].table for run in self.buffer.marked()} - self._claimed:
            for folder in new - self._require_own(new):
                with self._files.writing(f"{_OWNERS}/{folder}/{self.deployment}"):
                    pass
            self._claimed |= new
        super().stage()

    def check_tables(self, tables: Iterable[TableSchema]) -> None:
        self._require_own({_folder_of(each, each.destination) for each in tables})

    def _require_own(self, folders: Collection[str]) -> set[str]:
        """No column tells two pipelines' rows apart. Gives the folders that are claimed already."""
        claims = {path: path.split("/")[-2:] for path in self._files.files_in(_OWNERS)}
        for path, (folder, owner) in claims.items():
            if folder in folders and owner != self.deployment:
                whose = owner.removesuffix("@").replace("@", " in ")
                raise RowtailorError(
                    f"{self._path}/{folder} belongs to the pipeline {whose}.",
                    f"Choose another `path`. To take the folder over, delete {self._path}/{path}.",
                )
        return {folder for folder, owner in claims.values() if owner == self.deployment}

    def publish_file(self, file: StagedFile) -> None:
        self._files.move(file.path, f"{file.table}/{file.name}.parquet")


def _folder_of(table: TableSchema, destination: str) -> str:
    is_routed = not (table.name and destination.endswith(to_destination("", table.name)))
    is_routed |= table.routing is not None
    unsafe = r"^[._]|[%/\\:*?\x00-\x1f]"
    folder = destination if is_routed else table.name
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", folder)
