"""Dead letters in the state's PostgreSQL database."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager

from msgspec.structs import replace

from rowtailor.capture.state import LETTERS_FILE, PipelineState
from rowtailor.connectors.state.store import ALLOWED, LETTERS, OURS, PostgresStore
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.protocols import Source
from rowtailor.runtime.dead_letters.record import DeadLetter, State, parse_letter
from rowtailor.runtime.dead_letters.store import REPLAYS_AT_ONCE, DeadLetterStore, try_lock

_PAGE = 200
_OWN = f"{OURS} AND name = %(name)s"
_CHOSEN = f"{_OWN} AND id = ANY (%(ids)s) AND {ALLOWED}"
_ADD = f"""
    INSERT INTO {LETTERS} SELECT %(pipeline)s, %(name)s, *
    FROM unnest(%(ids)s::text[], %(numbers)s::bigint[], %(states)s::text[], %(letters)b::bytea[])
    WHERE {ALLOWED}
    ON CONFLICT (pipeline, name, id) DO UPDATE
    SET number = excluded.number, state = excluded.state, letter = excluded.letter
"""


class PostgresLetters(DeadLetterStore):
    detects_superseded = False

    def __init__(self, state: PipelineState) -> None:
        assert isinstance(state.store, PostgresStore)
        self._store, self.state_dir = state.store, state.path
        self._name = state.sink_file(LETTERS_FILE)

    def attach(self, source: Source) -> None:
        pass

    def letters(self) -> Iterator[DeadLetter]:
        after = "(number, id) > (%(number)s, %(id)s)"
        page = self._select("true", _PAGE)
        while page:
            yield from page
            page = self._select(after, _PAGE, number=page[-1].number, id=page[-1].id)

    def count_waiting(self) -> int:
        query = f"SELECT count(*) FROM {LETTERS} WHERE {_OWN} AND state IN ('waiting', 'queued')"
        return sum(count for (count,) in self._store.select(query, name=self._name))

    def add(self, letters: Sequence[DeadLetter]) -> None:
        if latest := {each.id: each for each in letters}.values():
            self._change(
                _ADD,
                [each.id for each in latest],
                numbers=[each.number for each in latest],
                states=[each.state for each in latest],
                letters=[ENCODER.encode(each) for each in latest],
            )

    def update(self, letter: DeadLetter) -> None:
        statement = f"UPDATE {LETTERS} SET state = %(state)s, letter = %(letter)b WHERE {_CHOSEN}"
        self._change(statement, [letter.id], state=letter.state, letter=ENCODER.encode(letter))

    def set_state(self, ids: Collection[str], state: State) -> None:
        statement = f"UPDATE {LETTERS} SET state = %(state)s WHERE {_CHOSEN}"
        self._change(statement + " AND state = 'waiting'" * (state == "queued"), ids, state=state)

    def remove(self, ids: Collection[str]) -> None:
        self._change(f"DELETE FROM {LETTERS} WHERE {_CHOSEN}", ids)

    def queued(self) -> list[DeadLetter]:
        return self._select("state = 'queued'", REPLAYS_AT_ONCE)

    def commit(self) -> None:
        """It is the server that removes old versions of rows."""

    def try_lock(self) -> AbstractContextManager[bool]:
        return try_lock(self._store)

    def close(self) -> None:
        pass

    def _select(self, condition: str, limit: int, **values: object) -> list[DeadLetter]:
        query = (
            f"SELECT state, letter FROM {LETTERS} WHERE {_OWN} AND {condition}"
            f" ORDER BY number, id LIMIT {limit}"
        )
        rows = self._store.select(query, name=self._name, **values)
        return [replace(parse_letter(letter), state=state) for state, letter in rows]

    def _change(self, statement: str, ids: Collection[str], **values: object) -> None:
        if ids:
            self._store.change(statement, name=self._name, ids=list(ids), **values)
