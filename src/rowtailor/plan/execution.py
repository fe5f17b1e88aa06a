"""Runs the plans of one batch, and singles out the records that fail."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from rowtailor.events.arrays import copy_values
from rowtailor.events.batch import Batch, RecordBatch, to_records
from rowtailor.events.event import Event
from rowtailor.plan.plan import Plan, StepFailure, Tap

Admit = Callable[[RecordBatch], tuple[Plan | None, RecordBatch | None, StepFailure | None]]
"""Gives a record batch's plan, the records that may be shaped, and the failure after them."""

_PIECES = 16


class _Part(NamedTuple):
    plan: Plan
    source: RecordBatch
    """The records as the source gave them."""
    stage: int
    """The stage of the plan that comes next."""
    records: RecordBatch


class Execution:
    """The outcome is the same as if each record had been shaped alone, in commit order."""

    def __init__(self, admit: Admit, *, may_skip: bool = False, tap: Tap | None = None) -> None:
        """With `may_skip`, the run goes on past a record whose failure is skippable."""
        self._admit, self._may_skip, self._tap = admit, may_skip, tap
        self.skipped = 0
        """How many superseded updates a filter has left out."""
        self._paused: list[_Part] = []
        self._shaped: list[RecordBatch] = []
        self._failures: dict[int, StepFailure] = {}
        self._limit = math.inf
        """The number of the first record that stops the run."""

    def run(self, batches: Sequence[RecordBatch]) -> tuple[list[RecordBatch], list[StepFailure]]:
        """Gives what is to be delivered, and the failures in order. Only the last can be fatal."""
        # The earliest table goes first, so no later one is admitted once the run must stop.
        for records in sorted(batches, key=lambda each: each.numbers[0]):
            if records.numbers[0] < self._limit:
                self._start(records)
        while self._paused:
            paused, self._paused = self._paused, []
            self._resume(paused)
        failures = [each for n, each in sorted(self._failures.items()) if n <= self._limit]
        return [self._without_failed(self._before_limit(each)) for each in self._shaped], failures

    def _without_failed(self, records: RecordBatch) -> RecordBatch:
        """Without a key, both parts of an update wait for its replay, which would repeat one."""
        if records.table.key is not None or not self._failures:
            return records
        return records.without({n for n, at in enumerate(records.numbers) if at in self._failures})

    def _start(self, source: RecordBatch) -> None:
        plan, records, failure = self._admit(source)
        if failure:
            self._fail(failure)
        if records and plan:
            self._run(_Part(plan, source, 0, records))
        elif records:
            self._shaped.append(records)

    def _run(self, part: _Part) -> None:
        """If a stage fails, try it again on smaller pieces, down to single records.

        Each piece is finished before the next begins. The records of a key change share a number,
        so nothing could put them back in order later.
        """
        records = part.records
        if records.numbers[0] >= self._limit or self._try_stage(part):
            return
        size = math.ceil(len(records) / _PIECES)
        for start in range(0, len(records), size):
            piece = records.take(range(start, min(start + size, len(records))))
            self._run(part._replace(records=piece))

    def _try_stage(self, part: _Part) -> bool:
        """Gives False if the stage failed, and it is not yet known for which record."""
        plan, _, stage, records = part
        try:
            results = plan.run_stage(stage, records, self._tap)
        except StepFailure as failure:
            if len(records) == 1:
                self._fail_at(part, 0, failure)
            return len(records) == 1
        self.skipped += results[0].skipped
        for each in results:
            each.skipped = 0
        if stage == len(plan.stages) - 1:
            self._shaped += results
        else:
            self._paused += (part._replace(stage=stage + 1, records=each) for each in results)
        return True

    def _resume(self, parts: Sequence[_Part]) -> None:
        """Run each part's custom step and next stage.

        The user's code may keep state, so it sees each row once, and all tables in commit order.
        """
        calls = [_Calls(part) for part in parts]
        turns = [(n, each, index) for each in calls for index, n in each.turns()]
        for number, each, index in sorted(turns, key=itemgetter(0)):
            if number < self._limit and (failure := each.call(index)):
                self._fail_at(each.part, index, failure)
        for each in calls:
            if records := self._before_limit(each.result()):
                self._run(each.part._replace(records=records))

    def _fail_at(self, part: _Part, index: int, failure: StepFailure) -> None:
        in_source = bisect_left(part.source.numbers, part.records.numbers[index])
        failure.record = part.source.take([in_source])
        self._fail(failure)

    def _fail(self, failure: StepFailure) -> None:
        number = failure.record.numbers[0]
        if self._may_skip and failure.is_skippable:
            self._failures.setdefault(number, failure)
        else:
            self._failures[number], self._limit = failure, min(self._limit, number)

    def _before_limit(self, records: RecordBatch) -> RecordBatch:
        end = bisect_left(records.numbers, self._limit)
        return records if end == len(records) else records.take(range(end))


class _Calls:
    """The calls of the custom step that comes before a part's next stage, if there is one."""

    def __init__(self, part: _Part) -> None:
        self.part = part
        self._step = part.plan.custom_steps.get(part.stage)
        self._rows = copy_values(part.records.values) if self._step else []
        self._known = [*(part.records.true_values or [None] * len(self._rows))]
        self._failed: set[int] = set()

    def turns(self) -> Iterable[tuple[int, int]]:
        numbers = self.part.records.numbers
        return ((index, numbers[index]) for index, row in enumerate(self._rows) if row is not None)

    def call(self, index: int) -> StepFailure | None:
        assert self._step is not None
        path, step = self._step
        try:
            self._rows[index], self._known[index] = step(self._rows[index], self._known[index])
        except Exception as error:
            self._failed.add(index)
            failure = self.part.plan.to_failure(error, self.part.records.take([index]), path)
            failure.__cause__ = error
            return failure
        return None

    def result(self) -> RecordBatch:
        if self._step is None:
            return self.part.records
        shaped = replace(self.part.records, rows=self._rows, true_values=self._known)
        return shaped.without(self._failed)


def run_plan(plan: Plan, event: Event, tap: Tap | None = None) -> Sequence[Event]:
    """Shape one event, and raise if a step fails."""
    execution = Execution(lambda records: (plan, records, None), tap=tap)
    shaped, failures = execution.run(to_records([event]))
    if failures:
        raise failures[0]
    return Batch(shaped).events
