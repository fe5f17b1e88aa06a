"""What happened to a table's rows without any event, told from two pictures of the catalog."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Literal, NamedTuple

from rowtailor.connectors.postgres.definitions import (
    Bound,
    Catalog,
    Definition,
    PublicationVersion,
    Storage,
)

_TEXT, _VARCHAR = 25, 1043
_MOST_SIBLINGS = 400
"""SQLite nests no more than 1,000 conditions."""


class Missed(NamedTuple):
    kind: Literal["rows", "unpublished", "default", "key", "attached", "truncated", "removed"]
    """With `rows` and `unpublished`, any row may differ. `default` is a new column's constant.
    With `key`, two rows may have had the same values in the `columns` of a unique index.
    The others are about one partition: it may have new rows, may have lost rows, or is gone."""
    cause: str
    """Follows the table's name in a sentence."""
    partition: int = 0
    bounds: Sequence[Bound] = ()
    may_be_harmless: bool = False
    """Whether VACUUM FULL, CLUSTER or pg_repack, which change no value, would look the same."""
    columns: frozenset[str] = frozenset()


def find_missed(
    before: Catalog,
    now: Catalog,
    oid: int,
    is_masked: Callable[[str], bool],
    is_vacuumed: Callable[[Storage], bool],
) -> Iterator[Missed]:
    """`is_vacuumed` tells whether a table with a new file is sure to hold its rows as they were."""
    old, new = before.tables[oid], now.tables[oid]
    if before.publication != now.publication:
        yield Missed("unpublished", "is in a publication that was altered or dropped")
    elif not _is_still_published(old, new, now.publication):
        yield Missed("unpublished", "was out of the publication for a while")
    elif old.restriction != new.restriction:
        yield Missed("unpublished", "has another row filter or column list")
    for number, column in new.columns.items():
        was = old.columns.get(number)
        if was is None:
            if column.has_default:
                # No sink is told the default of a masked column.
                kind: Literal["rows", "default"] = "rows" if is_masked(column.name) else "default"
                yield Missed(kind, f'got the column "{column.name}" with a default')
        elif was.type != column.type and {was.type, column.type} != {_TEXT, _VARCHAR}:
            yield Missed("rows", f'has another type in "{column.name}"')
        elif not before.types.get(was.type, {}).items() <= now.types.get(was.type, {}).items():
            yield Missed("rows", f'has a renamed label or an altered type in "{column.name}"')
    yield from _in_keys(old, new)
    for each in _in_storage(old, new, oid, is_vacuumed):
        is_default = any(bound.text == "DEFAULT" for bound in each.bounds)
        yield each._replace(bounds=_of_default(each, old, new)) if is_default else each


def with_moved_partitions(before: Catalog, now: Catalog, existing: Container[int]) -> set[int]:
    """The tables that have got or lost a partition which can also be written elsewhere."""
    moved: dict[int, int] = {}
    for oid in before.tables.keys() & now.tables.keys():
        old, new = before.tables[oid].storage, now.tables[oid].storage
        moved |= {part: oid for part in old.keys() - new.keys() if part in existing}
        moved |= {
            part: oid
            for part, each in new.items()
            if (
                old[part].attached_by != each.attached_by
                if part in old
                else not each.is_made_as_partition
            )
        }
    holders = (oid for oid, table in now.tables.items() if moved.keys() & table.storage.keys())
    return {*moved.values(), *holders}


def _in_keys(old: Definition, new: Definition) -> Iterator[Missed]:
    """While a key is dropped, a duplicate may come and go. Its delete looks like the original's.

    PostgreSQL refuses that delete under the default replica identity.
    """
    was = {part: each.identity_version for part, each in old.storage.items()}
    if all(0 != each.identity_version == was.get(part) for part, each in new.storage.items()):
        return
    for columns in {frozenset(each.columns) for each in new.unique_indexes}:
        before, now = (
            {
                id_
                for each in table.unique_indexes
                if set(each.columns) == columns
                for id_ in each.ids
            }
            for table in (old, new)
        )
        if before and before.isdisjoint(now) and columns <= new.columns.keys():
            names = frozenset(new.columns[number].name for number in columns)
            cause = "had its key dropped and made again"
            yield Missed("key", cause, may_be_harmless=True, columns=names)


def _of_default(missed: Missed, old: Definition, new: Definition) -> list[Bound]:
    """A default partition has no row within the bounds of a sibling that was there all the time."""
    own = old.storage.get(missed.partition)
    if own is None or own.bounds != missed.bounds or not _has_all_bounds(own):
        return list(missed.bounds)
    siblings = {}
    for part, other in old.storage.items():
        has_stayed = part in new.storage and new.storage[part].attached_by == other.attached_by
        # The two have the same parents down to the first level at which their bounds differ.
        parting = (
            pair for pair in zip(own.bounds, other.bounds, strict=False) if pair[0] != pair[1]
        )
        ours, theirs = next(parting, (None, None))
        if has_stayed and _has_all_bounds(other) and ours and theirs and ours.text == "DEFAULT":
            siblings[repr(theirs)] = Bound(theirs.columns, theirs.text, is_negated=True)
    return [*own.bounds, *list(siblings.values())[:_MOST_SIBLINGS]]


def _has_all_bounds(storage: Storage) -> bool:
    """Those in hidden columns are not kept."""
    return len(storage.bounds) == len(storage.attached_by)


def _is_still_published(
    old: Definition, new: Definition, publication: PublicationVersion | None
) -> bool:
    """A table that is published with its schema may have been moved away, and back."""
    is_for_all_tables = publication is not None and publication.oid in new.memberships
    has_stayed = new.is_listed or is_for_all_tables or old.name_version == new.name_version
    return has_stayed and not set(old.memberships).isdisjoint(new.memberships)


def _in_storage(
    old: Definition, new: Definition, oid: int, is_vacuumed: Callable[[Storage], bool]
) -> Iterator[Missed]:
    has_new_column = bool(new.columns.keys() - old.columns.keys())
    for part, was in old.storage.items():
        if part not in new.storage or new.storage[part].attached_by != was.attached_by:
            yield Missed("removed", f"lost the partition {was.name}", part, was.bounds)
    for part, storage in new.storage.items():
        known = old.storage.get(part)
        is_new = known is None or known.attached_by != storage.attached_by
        # A table's first file has the table's own number.
        is_rewritten = storage.file != (known.file if known else part)
        if has_new_column and (is_rewritten or (is_new and not storage.is_made_as_partition)):
            # A rewrite erases what the catalog says of the new column's values.
            yield Missed(
                "rows",
                "got a column, and was rewritten",
                may_be_harmless=not is_new and is_vacuumed(storage),
            )
        elif is_new and (is_rewritten or not storage.is_made_as_partition):
            cause = f"got the partition {storage.name}"
            yield Missed("attached", cause, part, storage.bounds)
            # Its changes have been streamed since it was attached.
            if is_rewritten:
                yield Missed("truncated", cause, part, storage.bounds)
        elif known and is_rewritten:
            found = list(_in_rewritten(known, storage, part, part == oid and new.is_listed, oid))
            yield from () if not found or is_vacuumed(storage) else found


def _in_rewritten(
    old: Storage, new: Storage, part: int, stays_logged: bool, oid: int
) -> Iterator[Missed]:
    """VACUUM FULL and CLUSTER change no value, and the stream has a whole table's TRUNCATE.

    These keep the OID of the TOAST table, if there is one. A rewrite by ALTER TABLE does not.
    """
    may_be_altered = not new.toast or new.toast != old.toast
    if may_be_altered and old.columns != new.columns:
        yield Missed("rows", "was rewritten", may_be_harmless=True)
    elif part != oid:
        cause = f"has a partition that was truncated or rewritten, {new.name}"
        yield Missed("truncated", cause, part, new.bounds)
        if may_be_altered:
            yield Missed("attached", cause, part, new.bounds)
    elif may_be_altered and not stays_logged:
        yield Missed(
            "rows", "was rewritten, and may have been unlogged for a while", may_be_harmless=True
        )
