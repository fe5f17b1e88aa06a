"""Reads and writes the Parquet files of one Iceberg table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pyiceberg.io.pyarrow import (
    MetricModeTypes,
    MetricsMode,
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
)
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyiceberg.types import DateType, TimestampType, TimestamptzType, TimeType

from rowtailor.connectors.iceberg.schemas import arrow_schema_of

OWN_PREFIX = "rowtailor-"
_FIELD_ID = b"PARQUET:field_id"
_TIME_TYPES = DateType, TimeType, TimestampType, TimestamptzType
_ROW_GROUP_BYTES = 8 << 20
"""An unchanged large value is read with the rest of its row group."""
_DELETES = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {_FIELD_ID: "2147483546"}),
        pa.field("pos", pa.int64(), False, {_FIELD_ID: "2147483545"}),
    ]
)


def write_data(table: Table, parts: Iterable[pa.Table]) -> DataFile:
    """The parts must have the table's schema."""
    path, metadata, size = _write(table, arrow_schema_of(table), parts, "")
    schema = table.schema()
    plan, ids = (
        compute_statistics_plan(schema, table.properties),
        parquet_path_to_id_mapping(schema),
    )
    try:
        statistics = data_file_statistics_from_parquet_metadata(metadata, plan, ids)
    except OverflowError:
        # pyiceberg reads bounds as Python's dates, which end at the year 9999. Bounds are optional.
        counts = MetricsMode(MetricModeTypes.COUNTS)
        times = (each for each in plan.values() if isinstance(each.iceberg_type, _TIME_TYPES))
        plan |= {each.field_id: replace(each, mode=counts) for each in times}
        statistics = data_file_statistics_from_parquet_metadata(metadata, plan, ids)
    return _to_file(table, DataFileContent.DATA, path, size, **statistics.to_serialized_dict())


def write_deletes(table: Table, positions: Iterable[tuple[str, np.ndarray]]) -> DataFile:
    """Iceberg wants them in order of path, and then of position."""
    parts = (
        pa.table([pa.repeat(path, len(rows)), pa.array(rows, pa.int64())], schema=_DELETES)
        for path, all_rows in positions
        for rows in np.array_split(all_rows, len(all_rows) // 100_000 + 1)
    )
    path, metadata, size = _write(table, _DELETES, parts, "-deletes")
    content = DataFileContent.POSITION_DELETES
    return _to_file(table, content, path, size, record_count=metadata.num_rows)


def read_deletes(table: Table, file: DataFile) -> Iterator[tuple[str, np.ndarray]]:
    with table.io.new_input(file.file_path).open() as stream:
        opened = parquet.ParquetFile(stream, read_dictionary=["file_path"])
        for batch in opened.iter_batches(columns=_DELETES.names):
            paths, positions = batch["file_path"], batch["pos"].to_numpy()
            indices = paths.indices.to_numpy()
            for index in np.unique(indices):
                yield paths.dictionary[index].as_py(), positions[indices == index]


def read_columns(
    table: Table, file: DataFile, fields: Sequence[pa.Field], rows: np.ndarray | None = None
) -> Iterator[pa.Table]:
    """The file's row groups, with today's names and types. `rows` picks some, and is sorted."""
    with table.io.new_input(file.file_path).open() as stream:
        opened, start = parquet.ParquetFile(stream), 0
        names = {(each.metadata or {}).get(_FIELD_ID): each.name for each in opened.schema_arrow}
        stored = [names.get(each.metadata[_FIELD_ID]) for each in fields]
        for number in range(opened.num_row_groups):
            size = opened.metadata.row_group(number).num_rows
            chosen = None if rows is None else rows[(rows >= start) & (rows < start + size)] - start
            start += size
            if chosen is not None and not len(chosen):
                continue
            group = opened.read_row_group(
                number, use_threads=False, columns=[*filter(None, stored)]
            )
            columns = [
                pa.nulls(size, field.type) if name is None else group[name].cast(field.type)
                for field, name in zip(fields, stored, strict=True)
            ]
            whole = pa.table(columns, schema=pa.schema(fields))
            yield whole if chosen is None else whole.take(chosen)


def _write(
    table: Table, schema: pa.Schema, parts: Iterable[pa.Table], ending: str
) -> tuple[str, parquet.FileMetaData, int]:
    path = table.location_provider().new_data_location(f"{OWN_PREFIX}{uuid4()}{ending}.parquet")
    output, collected = table.io.new_output(path), list[parquet.FileMetaData]()
    settings = {"compression": "zstd", "store_decimal_as_integer": True, "store_schema": False}
    with (
        output.create(overwrite=True) as stream,
        parquet.ParquetWriter(stream, schema, metadata_collector=collected, **settings) as writer,
    ):
        for part in _gathered(parts):
            writer.write_table(part, max(len(part) * _ROW_GROUP_BYTES // max(part.nbytes, 1), 1))
    return path, collected[0], len(output)


def _gathered(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small parts, so that no row group is tiny."""
    held, size = list[pa.Table](), 0
    for part in parts:
        held.append(part)
        if (size := size + part.nbytes) >= _ROW_GROUP_BYTES // 2:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _to_file(
    table: Table, content: DataFileContent, path: str, size: int, **statistics: Any
) -> DataFile:
    return DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        file_size_in_bytes=size,
        spec_id=table.metadata.default_spec_id,
        **statistics,
    )
