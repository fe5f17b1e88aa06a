"""Makes sure that rows of the mirror have no row in the source."""

import re
from collections.abc import Generator, Iterator, Sequence

from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.batch import RecordBatch
from rowtailor.verify.pair import Pair
from rowtailor.verify.source import Chunk

_SPELLED_ALIKE = {
    "smallint": r"-?\d{1,4}",
    "integer": r"-?\d{1,9}",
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
            # A row on which a step fails is in the source all the same.
            shaped, failed = pair.shaping.shape(chunk.records)
            for records in pair.shaping.keys_of(failed) if failed else ():
                suspects -= pair.mirror.keys_of(records)
            for records in shaped:
                suspects -= pair.mirror.keys_of(records)
            yield
    keys = [key for key in keys if key in suspects]
    if watch.is_blind:
        return [], keys
    return [key for key in keys if key not in changed], [key for key in keys if key in changed]


def _rows_that_may_have(pair: Pair, keys: Sequence[SqlRow]) -> Iterator[Chunk]:
    """A key that is hashed or converted cannot be looked up, so then the whole table is read."""
    source, columns = pair.source, pair.mirror.wanted.key
    if list(map(pair.shaping.copied_column, columns)) != list(source.key):
        return source.chunks()
    texts = [tuple(map(str, key)) for key in keys]
    for place, name in enumerate(columns):
        pattern = _SPELLED_ALIKE.get(source.schema.database_types[name].partition("(")[0])
        if not (pattern and all(re.fullmatch(pattern, key[place]) for key in texts)):
            return source.chunks()
    return source.look_up(texts)


def to_end(
    steps: Generator[None, None, tuple[list[SqlRow], list[SqlRow]]],
) -> tuple[list[SqlRow], list[SqlRow]]:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: tuple[list[SqlRow], list[SqlRow]] = end.value
            return result
