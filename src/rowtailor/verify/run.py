"""Verifies a pipeline's tables, one after another."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from rowtailor.capture.chunks import TableChanged
from rowtailor.connectors.iceberg.options import IcebergSinkOptions
from rowtailor.connectors.lake.options import ParquetSinkOptions
from rowtailor.diagnostics import RowtailorError, did_you_mean
from rowtailor.events.table import TableSchema, is_table_match
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.verify.comparison import Comparison
from rowtailor.verify.copies import CopyReader, ReadableSink
from rowtailor.verify.keyless import compare_keyless
from rowtailor.verify.pair import Pair, open_both
from rowtailor.verify.repair import Repairs
from rowtailor.verify.report import TableReport
from rowtailor.verify.source import NotComparable, Source

log = logging.getLogger(__name__)

WAIT_S = 30
_MOST_TRIES = 3
GathersChanges = IcebergSinkOptions | ParquetSinkOptions


def verify_tables(
    spec: Spec,
    state_dir: Path | None = None,
    tables: Sequence[str] = (),
    *,
    repairs: bool = False,
    wait_s: float | None = None,
) -> Iterator[TableReport]:
    """`tables` are names or globs. The default is all that the spec captures."""
    if repairs and getattr(spec.source, "snapshot", None) == "only":
        raise RowtailorError(
            "With `snapshot: only` there is no stream, so single rows cannot be repaired.",
            "Run `rowtailor reset`, and then the pipeline again.",
        )
    specs = spec.for_each_sink()
    if wait_s is None:
        # A sink that gathers changes holds the position back until it writes them.
        flushes = (each.sink.flush for each in specs if isinstance(each.sink, GathersChanges))
        wait_s = WAIT_S + max((each.every.total_seconds() for each in flushes), default=0)
    mirrors = [each for each in specs if isinstance(each.sink, ReadableSink)] or specs[:1]
    for each in specs if spec.sinks else ():
        if not isinstance(each.sink, ReadableSink):
            log.info("The sink %s cannot be read back, so it is left out.", each.sink_name)
    compared: list[str] = []
    for each in mirrors:
        for report in _verify_mirror(each, state_dir, tables, repairs=repairs, wait_s=wait_s):
            compared.append(report.table)
            yield report
    for name in tables if spec.sinks or spec.sink_name else ():
        if not any(each == name or is_table_match(each, name) for each in compared):
            fix = "Name another table, or add it to a mirror's `tables`."
            raise RowtailorError(f'"{name}" goes to no mirror, so it was not compared.', fix)


def _verify_mirror(
    spec: Spec, state_dir: Path | None, tables: Sequence[str], *, repairs: bool, wait_s: float
) -> Iterator[TableReport]:
    done: set[str] = set()
    tries = 0
    while True:
        try:
            for report in _verify(spec, state_dir, tables, done, repairs=repairs, wait_s=wait_s):
                done.add(report.table)
                tries = 0
                yield report
            return
        except TableChanged:  # It was altered before its turn, so the catalog is read again.
            if (tries := tries + 1) == _MOST_TRIES:
                raise


def _verify(
    spec: Spec,
    state_dir: Path | None,
    tables: Sequence[str],
    done: Collection[str],
    *,
    repairs: bool,
    wait_s: float,
) -> Iterator[TableReport]:
    state = pipeline_of(spec, state_dir)[1].state
    with open_both(spec, state_dir) as (source, reader):
        waiting = _Waiting(source, reader, wait_s)
        left_out: list[NotComparable] = []
        for schema in (s for s in _chosen(spec, source.schemas, tables) if s.name not in done):
            try:
                pair = Pair.of(spec, source, reader, schema)
            except NotComparable as error:
                if tables:
                    raise
                left_out.append(error)
                continue
            report = TableReport(schema.name, sink=spec.sink_name)
            _compare(pair, report, waiting.wait, Repairs(pair, report, state) if repairs else None)
            if report.pending:
                report.in_snapshot = pair.is_in_snapshot()
                report.note(waiting.cause_of_pending(report))
            yield report
        if left_out and not done:
            raise left_out[0]
        for each in left_out:
            log.warning("%s It is left out.", each.message)


def _compare(
    pair: Pair, report: TableReport, wait: Callable[[], bool], repairs: Repairs | None
) -> None:
    if pair.mirror.wanted.key:
        Comparison(pair, report, wait, repairs).run()
    else:
        compare_keyless(pair, report, wait)
        if report.differences:
            report.note("It has no key, so a row that differs counts as one missing and one extra.")
        if report.differences and repairs:
            repairs.send_all(report.differences)
    if repairs:
        repairs.finish()
    report.left_out = pair.shaping.left_out
    for operation in ("insert", "update") if report.differences else ():
        if pair.drops(operation):
            report.note(
                f"The spec or the publication drops {operation}s. Differences that this can explain"
                " are not repaired."
            )
    if pair.shaping.has_varying_filter:
        report.note(
            "A filter depends on the time or on the event, so missing and extra rows are not"
            " looked for."
        )
    elif pair.may_keep_rows:
        report.note("The spec keeps rows that have left, so extra rows are not looked for.")


class _Waiting:
    """Waits for the pipeline, until it has once been too slow."""

    def __init__(self, source: Source, reader: CopyReader, timeout_s: float) -> None:
        self._source, self._reader, self._timeout_s = source, reader, timeout_s
        self._is_behind = False

    def wait(self) -> bool:
        if self._is_behind or not self._source.is_pipeline_running():
            return False
        self._reader.end_turn()
        self._is_behind = not self._source.wait_for_pipeline(self._timeout_s)
        return not self._is_behind

    def cause_of_pending(self, report: TableReport) -> str:
        if report.in_snapshot:
            return "Its snapshot has not finished. Verify it again afterwards."
        if not self._source.is_pipeline_running():
            return (
                "The pipeline is not running, and has yet to deliver changes to the pending rows."
            )
        if self._is_behind:
            return f"The pipeline did not catch up within {self._timeout_s:g} s."
        return "The pending rows were in the middle of a change each time that they were read."


def _chosen(spec: Spec, schemas: Sequence[TableSchema], names: Sequence[str]) -> list[TableSchema]:
    captured, chosen = [schema.name for schema in schemas], set[str]()
    for name in names:
        found = [name] if name in captured else [n for n in captured if is_table_match(n, name)]
        if not found:
            fix = did_you_mean(name, captured, "Name one that `rowtailor discover` lists.")
            raise RowtailorError(f'"{name}" is none of the tables that {spec.name} captures.', fix)
        chosen.update(found)
    return [
        schema
        for schema in schemas
        if spec.delivers(schema) and (schema.name in chosen or not names)
    ]
