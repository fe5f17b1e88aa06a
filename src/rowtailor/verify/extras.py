"""Makes sure that rows of the mirror have no row in the source."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.batch import RecordBatch
from rowtailor.verify.pair import Pair
from rowtailor.verify.shaping import UnknownChanges
from rowtailor.verify.source import Chunk

T = TypeVar("T")

_SPELLED_ALIKE = {
    "smallint": r"-?\d{1,4}",
    **dict.fromkeys(("integer", "int"), r"-?\d{1,9}"),
    "bigint": r"-?\d{1,18}",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    **dict.fromkeys(("text", "character varying"), r"[^\0]*"),
}
"""By the source's type, the mirror's keys that are sure to be valid keys of the source too."""


def confirm_extras(
    pair: Pair, keys: Sequence[SqlRow]
) -> Generator[None, None, tuple[list[SqlRow], list[SqlRow]]]:
    """Gives the keys that are extra, and those with a change on its way. It yields between chunks.

    The first of them are extra as of the moment at which it returns.
    """
    suspects, changed = set(keys), set[SqlRow]()

    def on_changes(changes: RecordBatch) -> None:
        for records in pair.shaping.keys_of(changes):
            changed.update(suspects & pair.mirror.keys_of(records))

    with pair.watching(on_changes) as watch:
        keys = pair.mirror.existing(keys)
        for chunk in watch.alongside(_rows_that_may_have(pair, keys) if keys else ()):
            shaped, failed = pair.shaping.shape(chunk.records)
            for records in shaped:
                suspects -= pair.mirror.keys_of(records)
            if failed:  # Such a row is in the source all the same.
                suspects -= _keys_of_failures(pair, failed)
            yield
    keys = [key for key in keys if key in suspects]
    if watch.is_blind:
        return [], keys
    return [key for key in keys if key not in changed], [key for key in keys if key in changed]


def _keys_of_failures(pair: Pair, failed: RecordBatch) -> set[SqlRow]:
    keys: set[SqlRow] = set()
    for index in range(len(failed)):
        with suppress(UnknownChanges):  # A row that yields no key has none in the mirror.
            keys.update(*map(pair.mirror.keys_of, pair.shaping.keys_of(failed.take([index]))))
    return keys


def _rows_that_may_have(pair: Pair, keys: Sequence[SqlRow]) -> Iterator[Chunk]:
    """A key that is hashed or converted cannot be looked up, so then the whole table is read."""
    source, columns = pair.source, pair.mirror.wanted.key
    if list(map(pair.shaping.copied_column, columns)) != list(source.key):
        return source.chunks()
    texts = [tuple(map(str, key)) for key in keys]
    for place, name in enumerate(columns):
        pattern = _SPELLED_ALIKE.get(source.schema.database_types.get(name, "").partition("(")[0])
        if not (pattern and all(re.fullmatch(pattern, key[place]) for key in texts)):
            return source.chunks()
    return source.look_up(texts)


def to_end(steps: Generator[None, None, T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
