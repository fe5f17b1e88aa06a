"""Compares a table that has no key, by how often each row is on either side."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing

from rowtailor.events.batch import RecordBatch
from rowtailor.verify.digests import Digests, counted
from rowtailor.verify.pair import Pair
from rowtailor.verify.report import TableReport
from rowtailor.verify.shaping import UnknownChanges
from rowtailor.verify.source import Chunk


class _Scan:
    """One reading of both sides."""

    def __init__(
        self,
        pair: Pair,
        chunks: Iterable[Chunk],
        files: ExitStack,
        report: TableReport,
        is_second: bool,
    ):
        self.wanted, self.stored = (files.enter_context(closing(Digests())) for _ in range(2))
        report.rows = 0
        for index, chunk in enumerate(chunks):
            if index == 0:
                pair.learn_from(chunk, may_wait=is_second)
            shaped, failed = pair.shaping.shape(chunk.records)
            rows = [row for records in shaped for row in pair.mirror.as_rows(records)]
            self.wanted.add([*rows, *[None] * len(failed)])
            report.add_rows(len(rows) + len(failed))
        for page in pair.mirror.rows():
            self.stored.add(page)


def compare_keyless(pair: Pair, report: TableReport, wait: Callable[[], bool]) -> None:
    """No row can be looked up, so if any differs, both sides are read again."""
    with ExitStack() as files:
        first = _Scan(pair, pair.source.chunks(), files, report, is_second=False)
        if first.wanted.total == first.stored.total:
            return
        wait()
        changed = files.enter_context(closing(Digests()))

        def on_changes(changes: RecordBatch) -> None:
            for records in pair.shaping.images_of(changes):
                if None in (rows := pair.mirror.as_rows(records)):
                    raise UnknownChanges
                changed.add(rows)

        layout = pair.mirror.layout
        with pair.watching(on_changes) as watch:
            second = _Scan(
                pair, watch.alongside(pair.source.chunks()), files, report, is_second=True
            )
        is_comparable = pair.mirror.layout == layout
        multisets = second.wanted, second.stored, changed, first.wanted, first.stored
        for _, (wanted, stored, changes, *at_first) in counted(*multisets):
            if wanted == stored or (is_comparable and at_first[0] == at_first[1]):
                continue
            if watch.is_blind or changes:
                report.pending += abs(wanted - stored)
            elif stored > wanted and not pair.may_keep_rows:
                report.extra += stored - wanted
            elif stored < wanted and not pair.shaping.has_varying_filter:
                report.missing += wanted - stored
