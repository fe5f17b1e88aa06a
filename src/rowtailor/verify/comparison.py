"""Compares one table that has a key.

A first pass finds suspects. Each is read again while the source's log is watched, and counts only
if no change to it was on its way.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from threading import Lock
from typing import TypeVar

from rowtailor.connectors.mirror.reader import Match
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.batch import RecordBatch
from rowtailor.verify.digests import Digests, counted, to_digests
from rowtailor.verify.extras import confirm_extras, to_end
from rowtailor.verify.hashes import Hashes
from rowtailor.verify.pair import Pair
from rowtailor.verify.repair import Repairs
from rowtailor.verify.report import Kind, TableReport
from rowtailor.verify.source import Chunk, Key, KeyRange

T = TypeVar("T")

MOST_SUSPECTS = 100_000
"""How many are held in memory, and judged together."""
_ROUNDS = 3


class Comparison:
    def __init__(
        self, pair: Pair, report: TableReport, wait: Callable[[], bool], repairs: Repairs | None
    ) -> None:
        """`wait` lets the pipeline catch up, and gives whether it has."""
        self._pair, self._report, self._wait, self._repairs = pair, report, wait, repairs

    def run(self) -> None:
        pair, hashes = self._pair, Hashes(self._pair)
        ranges = hashes.unequal_ranges(self._report.add_rows)
        if not ranges:
            return
        with closing(Digests()) as stored, closing(Digests()) as matched:
            # The mirror is listed first, so that rows which are inserted meanwhile are no suspects.
            for page in () if pair.may_keep_rows else self._stored_keys(ranges):
                stored.add(page)
            self._compare_rows(list(ranges), hashes, matched)
            for digests in _unmatched(stored, matched):
                pages = self._stored_keys(ranges)
                keys = {
                    k for p in pages for k, d in zip(p, to_digests(p), strict=True) if d in digests
                }
                self._settle(sorted(keys, key=repr), pair.mirror.existing, self._judge_extras)

    def _stored_keys(self, ranges: dict[KeyRange, str]) -> Iterator[list[SqlRow]]:
        for condition in ranges.values():
            yield from self._pair.mirror.keys(condition)

    def _compare_rows(self, ranges: Sequence[KeyRange], hashes: Hashes, matched: Digests) -> None:
        pair, (read, row_hash) = self._pair, hashes.row_reader()
        chunks = chain.from_iterable(map(read, ranges))
        shaped_chunks = ((chunk, *pair.shaping.shape(chunk.records)) for chunk in chunks)
        source_in_use = Lock()
        if not pair.shaping.plan.custom_steps:  # The user's code may be tied to its thread.
            shaped_chunks = _one_ahead(shaped_chunks, source_in_use)
        suspects: list[Key] = []
        with closing(shaped_chunks):
            for index, (chunk, shaped, failed) in enumerate(shaped_chunks):
                if index == 0:
                    pair.learn_from(chunk, may_wait=False)
                self._report.add_rows(sum(map(len, shaped)) + len(failed))
                suspects += map(chunk.key_at, failed.numbers)
                for records in shaped:
                    keys, unequal = pair.mirror.find(records, row_hash, chunk.hashes)
                    matched.add(keys)
                    suspects += map(chunk.key_at, unequal)
                if len(suspects) >= MOST_SUSPECTS:
                    with source_in_use:
                        self._settle_rows(suspects)
                    suspects = []
        self._settle_rows(suspects)

    def _settle_rows(self, suspects: list[Key]) -> None:
        # Such a row cannot be looked up again, and no mirror can hold it.
        without_key = sum(None in key for key in suspects)
        self._report.missing += without_key
        suspects = list(dict.fromkeys(key for key in suspects if None not in key))
        self._settle(suspects, self._still_unequal, self._judge_rows)

    def _settle(
        self,
        suspects: list[T],
        recheck: Callable[[list[T]], list[T]],
        judge: Callable[[list[T]], list[T]],
    ) -> None:
        """`recheck` is cheap and only clears suspects. `judge` gives back the undecided ones."""
        for _ in range(_ROUNDS):
            if not suspects:
                return
            is_caught_up = self._wait()
            self._pair.mirror.reload()
            if suspects := recheck(suspects):
                suspects = judge(suspects)
            if not is_caught_up:
                break
        self._report.pending += len(suspects)

    def _still_unequal(self, keys: list[Key]) -> list[Key]:
        found: list[Key] = []
        for chunk in self._pair.source.look_up(keys):
            self._pair.learn_from(chunk, may_wait=True)
            found += (key for key, _ in self._differences(chunk))
        return list(dict.fromkeys(found))

    def _differences(self, chunk: Chunk) -> Iterator[tuple[Key, Match]]:
        pair = self._pair
        shaped, failed = pair.shaping.shape(chunk.records)
        if failed:
            self._report.missing += len(failed)
            self._report.note("A step fails on some rows. They count as missing.")
        for records in shaped:
            for match in pair.mirror.differences(records):
                if match.is_found or not pair.shaping.has_varying_filter:
                    yield chunk.key_at(match.number), match

    def _judge_rows(self, keys: list[Key]) -> list[Key]:
        pair, changed = self._pair, set[SqlRow | None]()

        def on_changes(changes: RecordBatch) -> None:
            for records in pair.shaping.keys_of(changes):
                changed.update(pair.mirror.keys_of(records) & suspects)

        with pair.watching(on_changes) as watch:
            found = [each for c in pair.source.look_up(keys) for each in self._differences(c)]
            suspects = {match.key for _, match in found}
        if watch.is_blind:
            return [key for key, _ in found]
        confirmed = [(key, match) for key, match in found if match.key not in changed]
        for _, match in confirmed:
            kind: Kind = "different" if match.is_found else "missing"
            self._report.count(kind, self._shown(match.key, is_stored=False), match.columns)
        if self._repairs and confirmed:
            self._repairs.send(
                missing=[key for key, match in confirmed if not match.is_found],
                different=[key for key, match in confirmed if match.is_found],
            )
        return [key for key, match in found if match.key in changed]

    def _judge_extras(self, keys: list[SqlRow]) -> list[SqlRow]:
        extra, undecided = to_end(confirm_extras(self._pair, keys))
        for key in extra:
            self._report.count("extra", self._shown(key, is_stored=True))
        if self._repairs and extra:
            self._repairs.remove(extra)
        return undecided

    def _shown(self, key: SqlRow | None, *, is_stored: bool) -> dict[str, str] | None:
        if key is None or (is_stored and self._pair.has_unmasked_keys):
            return None
        texts = (value.hex() if isinstance(value, bytes) else str(value) for value in key)
        return dict(zip(self._pair.mirror.wanted.key, texts, strict=True))


def _one_ahead(items: Iterator[T], lock: Lock) -> Generator[T, None, None]:
    """Make the next item in a thread, under the lock, while the caller works on this one."""

    def take() -> T | None:
        with lock:
            return next(items, None)

    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(take)
        while (item := following.result()) is not None:
            following = thread.submit(take)
            yield item


def _unmatched(stored: Digests, matched: Digests) -> Iterator[set[int]]:
    if stored.total not in (0, matched.total):
        pairs = counted(stored, matched)
        unmatched = (digest for digest, (_, matches) in pairs if not matches)
        while digests := set(islice(unmatched, MOST_SUSPECTS)):
            yield digests
