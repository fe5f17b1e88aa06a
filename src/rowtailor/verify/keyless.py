"""Compares a table that has no key, by how often each row is on either side."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing

from rowtailor.events.batch import RecordBatch
from rowtailor.verify.digests import Digests, to_digests
from rowtailor.verify.pair import Pair
from rowtailor.verify.report import TableReport
from rowtailor.verify.shaping import UnknownChanges
from rowtailor.verify.source import Chunk


class _Scan:
    """One reading of both sides."""

    def __init__(self, pair: Pair, chunks: Iterable[Chunk], files: ExitStack, is_second: bool):
        self._wanted, self._stored = (files.enter_context(closing(Digests())) for _ in range(2))
        self.rows = 0
        for index, chunk in enumerate(chunks):
            if index == 0:
                pair.learn_from(chunk, may_wait=is_second)
            shaped, failed = pair.shaping.shape(chunk.records)
            rows = [row for records in shaped for row in pair.mirror.as_rows(records)]
            self._wanted.add(to_digests([*rows, *[None] * len(failed)]))
            self.rows += len(rows) + len(failed)
        for page in pair.mirror.rows():
            self._stored.add(to_digests(page))
        self.partitions = self._wanted.partitions() | self._stored.partitions()

    def surplus(self, partition: int) -> Counter[int]:
        """How many more of each row the mirror has than it should. It may be negative."""
        counts = self._stored.partition(partition)
        counts.subtract(self._wanted.partition(partition))
        return Counter({digest: count for digest, count in counts.items() if count})


def compare_keyless(pair: Pair, report: TableReport, wait: Callable[[], bool]) -> None:
    """No row can be looked up, so if any differs, both sides are read again."""
    with ExitStack() as files:
        first = _Scan(pair, pair.source.chunks(), files, is_second=False)
        report.rows = first.rows
        if not any(map(first.surplus, first.partitions)):
            return
        wait()
        changed = files.enter_context(closing(Digests()))

        def on_changes(changes: RecordBatch) -> None:
            for records in pair.shaping.images_of(changes):
                if None in (rows := pair.mirror.as_rows(records)):
                    raise UnknownChanges
                changed.add(to_digests(rows))

        layout = pair.mirror.layout
        with pair.watching(on_changes) as watch:
            second = _Scan(pair, watch.alongside(pair.source.chunks()), files, is_second=True)
        report.rows, is_comparable = second.rows, pair.mirror.layout == layout
        for partition in second.partitions:
            before, on_their_way = first.surplus(partition), changed.partition(partition)
            for digest, count in second.surplus(partition).items():
                if is_comparable and digest not in before:
                    continue
                if watch.is_blind or digest in on_their_way:
                    report.pending += abs(count)
                elif count > 0 and not pair.may_keep_rows:
                    report.extra += count
                elif count < 0 and not pair.shaping.has_varying_filter:
                    report.missing -= count
