"""Where dead letters are kept."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from rowtailor.capture.state_store import Locked, StateStore
from rowtailor.events.protocols import Source
from rowtailor.runtime.dead_letters.record import DeadLetter, State

REPLAYS_AT_ONCE = 100


class DeadLetterStore(Protocol):
    """Any process may use it, beside a running pipeline too. A change is durable on return,
    or, in a transaction, together with the source's next position."""

    state_dir: Path | None
    """The pipeline's state directory, if it has one."""
    detects_superseded: bool
    """Whether `queued` finds out by itself which letters are superseded."""

    def attach(self, source: Source) -> None:
        """Connect the store to the source of the current run."""

    def letters(self) -> Iterator[DeadLetter]:
        """Oldest first."""

    def count_waiting(self) -> int:
        return sum(each.state != "superseded" for each in self.letters())

    def add(self, letters: Sequence[DeadLetter]) -> None:
        """Store letters. Each replaces any letter with the same id."""

    def update(self, letter: DeadLetter) -> None: ...

    def set_state(self, ids: Collection[str], state: State) -> None:
        """Only a waiting letter can become queued."""

    def remove(self, ids: Collection[str]) -> None: ...

    def queued(self) -> list[DeadLetter]:
        """The oldest letters that this process is to replay now. Call `commit` after them."""

    def commit(self) -> None:
        """Commit what a replay did, and leave no copy of what was removed."""

    def try_lock(self) -> AbstractContextManager[bool]:
        """Try to take the pipeline's place. Yields False if a pipeline is running."""

    def close(self) -> None: ...


@contextmanager
def try_lock(store: StateStore) -> Iterator[bool]:
    with ExitStack() as held:
        is_locked = True
        try:
            held.enter_context(store.locked())
        except Locked:
            is_locked = False
        yield is_locked
