"""The pipeline's part of a repair: it removes the extra rows that `verify` has found.

A request may be old, so each row is confirmed again. The last look at the source's log and the
delete come between the same two batches, so no newer row can be removed.
"""

import logging
import time
from collections.abc import Generator
from pathlib import Path

from rowtailor.diagnostics import RowtailorError, to_count
from rowtailor.events.batch import Batch
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.verify.copies import CopyReader, ReadableSink
from rowtailor.verify.extras import confirm_extras
from rowtailor.verify.pair import Pair, open_both
from rowtailor.verify.removal_requests import RemovalRequest, read_removal, removal_files
from rowtailor.verify.source import Source

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 1
_RETRY_S = 30
_TURN_S = 0.3


class Remover:
    def __init__(self, spec: Spec, state_dir: Path | None) -> None:
        self._spec, self._state_dir = spec, state_dir
        self._state = pipeline_of(spec, state_dir)[1].state
        self._work: Generator[None, None, None] | None = None
        self._next_turn = 0.0

    def on_delivered(self, batch: Batch) -> None:
        """Do a little of the work. All that the sink was given must be flushed."""
        if (started := time.monotonic()) < self._next_turn:
            return
        self._work, pause_s = self._work or self._remove_all(), _POLL_INTERVAL_S
        try:
            for _ in self._work:
                if time.monotonic() - started > _TURN_S:
                    self._next_turn = time.monotonic() + _TURN_S / 3
                    return
        except RowtailorError as error:
            log.warning("Cannot remove the mirror's extra rows yet. %s", error)
            pause_s = _RETRY_S
        self._work, self._next_turn = None, time.monotonic() + pause_s

    def finish(self) -> None:
        self.close()
        for _ in self._remove_all():
            pass

    def close(self) -> None:
        if self._work is not None:
            self._work.close()

    def _remove_all(self) -> Generator[None, None, None]:
        files = removal_files(self._state)
        # The spec may have got another sink since the request was made.
        if files and isinstance(self._spec.sink, ReadableSink):
            with open_both(self._spec, self._state_dir, may_write=True) as (source, reader):
                for file in files:
                    if request := read_removal(self._state, file):
                        yield from self._remove(request, source, reader)
                    self._state.store.remove([file])
                    yield

    def _remove(
        self, request: RemovalRequest, source: Source, reader: CopyReader
    ) -> Generator[None, None, None]:
        schema = next((each for each in source.schemas if each.name == request.table), None)
        pair = schema and Pair.of(self._spec, source, reader, schema)
        if not pair or pair.may_keep_rows or pair.mirror.wanted.key != request.columns:
            return
        if pair.drops("update"):
            return
        extra, _ = yield from confirm_extras(pair, request.sql_keys())
        if extra:
            pair.mirror.delete(extra)
        rows = to_count(len(extra), "extra row")
        log.info("Removed %s from the mirror of %s.", rows, request.table)
