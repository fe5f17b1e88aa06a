"""The workload into Parquet and Iceberg, and the checks of what they hold."""

import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from uuid import uuid4

from pyarrow import compute, parquet
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks.application.workload import Workload
from benchmarks.harness import Usage
from benchmarks.orders import TRANSFORMS

# The sinks add the operation themselves, and a table's name is that of its folder.
_STEPS = [{"type": "Shape", "as": "row"}, *TRANSFORMS[1:]]


def run_parquet(workload: Workload) -> Usage:
    folder, usage = _run(workload, "parquet")
    for table, expected in workload.changes_by_table.items():
        ops = parquet.read_table(folder / f"public.{table}", columns=["_op"])[0]
        if (found := Counter(ops.to_pylist())) != expected:
            sys.exit(f"The log of {table} has {found}, and should have {expected}.")
    return usage


def run_iceberg(workload: Workload) -> Usage:
    folder, usage = _run(workload, "iceberg")
    with (
        closing(SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db")) as catalog,
        workload.shop.server.connect() as connection,
    ):
        for table in workload.changes_by_table:
            rows = catalog.load_table(f"public.{table}").scan().to_arrow()
            found = len(rows), compute.sum(rows["quantity"]).as_py()
            expected = connection.execute(f"SELECT count(*), sum(quantity) FROM {table}").fetchone()
            if found != expected:
                sys.exit(f"The rows and quantities of {table} are {found}, and not {expected}.")
    return usage


def _run(workload: Workload, type_: str) -> tuple[Path, Usage]:
    folder = workload.shop.directory / uuid4().hex
    sink = {"type": type_, "path": str(folder)}
    return folder, workload.run_rowtailor(transforms=_STEPS, sink=sink)
