"""The `parquet` sink. A staged file is published by moving it into its table's folder."""

import re

from rowtailor.connectors.lake.settings import ParquetSettings
from rowtailor.connectors.lake.staging import StagedFile, StagingSink
from rowtailor.connectors.lake.storage import Storage
from rowtailor.connectors.sink import SinkContext
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import to_destination


class ParquetSink(StagingSink):
    def __init__(self, options: ParquetSettings, context: SinkContext) -> None:
        self._files = storage = Storage(options.path, options.s3)
        storage.check()
        super().__init__(storage, context, options.flush, options.compression, options.flush.size)

    def name_of(self, records: RecordBatch) -> str:
        name = records.table.name
        is_routed = not (name and records.destination.endswith(to_destination("", name)))
        is_routed |= records.table.routing is not None
        unsafe = r"^[._]|[%/\\:*?\x00-\x1f]"
        folder = records.destination if is_routed else name
        return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", folder)

    def publish_file(self, file: StagedFile) -> None:
        self._files.move(file.path, f"{file.table}/{file.name}.parquet")
