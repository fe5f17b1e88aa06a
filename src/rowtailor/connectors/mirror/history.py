"""Applies a record batch to a history table, which has a row for each version.

The changes are first folded into one for each row and transaction. Where a transaction goes on from
an earlier batch, what that batch did to the row is undone. So the versions do not depend on where
the batches end.
"""

from collections.abc import Collection, Sequence

import msgspec

from rowtailor.connectors.mirror.append import ENDS, IS_NEW, REPLACES
from rowtailor.connectors.mirror.commits import Commit, commits_of, now
from rowtailor.connectors.mirror.database import MOST_BYTES_READ
from rowtailor.connectors.mirror.key_changes import KeyChanges, TooLarge, filled
from rowtailor.connectors.mirror.metadata import to_mark
from rowtailor.connectors.mirror.modes import VALID_TO
from rowtailor.connectors.mirror.parts import part_name_of
from rowtailor.connectors.mirror.removal import remove_rows
from rowtailor.connectors.mirror.row_ids import ids_of, lacks_positions
from rowtailor.connectors.mirror.rows import REMOVALS
from rowtailor.connectors.mirror.stamps import (
    KEPT,
    NEWEST_IN_SQL,
    OPENED,
    SEALED,
    Stamp,
    was_opened_by,
)
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.connectors.mirror.versions import Version, Versions
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, INSERT, SNAPSHOT, TOMBSTONE
from rowtailor.events.table import TableSchema
from rowtailor.events.unavailable import UNAVAILABLE


class _Change(msgspec.Struct, gc=False):
    """What one transaction, or a snapshot, leaves of a row."""

    time: int
    values: SqlRow | None
    """None if the row is gone."""
    stamp: Stamp


class History:
    """It is used as `Merge` is."""

    def __init__(
        self,
        structure: Structure,
        table: Table,
        records: RecordBatch,
        *,
        is_whole: bool,
        may_append: bool,
    ) -> None:
        """With `may_append`, the write may fail unless the changes are new to the table."""
        self.lacking: set[SqlRow] = set()
        self._structure, self._table, self._records = structure, table, records
        self._is_whole, self._versions = is_whole, Versions(structure, table)
        self._has_lsns = records.table.connector == "postgresql"
        self._appends = may_append and is_whole and structure.database.dialect == "postgresql"
        self._latest: dict[SqlRow, Version] = {}
        self._stored_values: dict[SqlRow, SqlRow] = {}
        self._changes: dict[SqlRow, list[_Change]] = {}

    def fold(self, keys: list[SqlRow], images: list[SqlRow], moves: KeyChanges) -> None:
        ops, commits, next_image = self._records.ops, commits_of(self._records), iter(images)
        if len(images) < len(ops):
            images = [() if op in REMOVALS else next(next_image) for op in ops]
        marked, left_out = self._find_repeats(keys, images, commits)
        # Only there does a later time mean another transaction, and never a repeat.
        self._appends &= self._has_lsns and not (marked or moves.deletes)
        if not self._appends:
            self._latest = self._versions.latest(list(dict.fromkeys(keys)))
            self._read_unsent_values(keys, images, moves)
        changes, latest = self._changes, self._latest
        this_pass = self._structure.metadata.this_pass
        newest = _newest_times(self._structure, self._records, commits)
        is_plain = self._is_whole and not moves.inserts
        records = zip(ops, keys, images, commits, strict=True)
        for index, (op, key, image, commit) in enumerate(records):
            earlier = changes[key][-1] if key in changes else latest.get(key)
            last = earlier.stamp if earlier else None
            if index in left_out:
                continue
            if last and (
                (index in marked and not this_pass.has_written(last))
                or (last.is_past(commit) and not self._is_fresh_read(index, last))
            ):
                continue
            stamp = self._to_stamp(op, commit, newest[index], last)
            if is_plain and not last and op not in REMOVALS:  # The commonest case, made quick.
                changes[key] = [_Change(commit.time, image, stamp)]
            elif op in REMOVALS:
                if index in moves.deletes:
                    moves.save_old_row(index, self._current(key))
                if self._exists(key):
                    self._add(key, _Change(commit.time, None, stamp))
            else:
                if index in moves.inserts:
                    image = moves.complete_new_row(index, image, self._current)
                elif not self._is_whole:
                    image = filled(image, self._current(key))
                self._add(key, _Change(commit.time, image, stamp))
            if moves.maybe_stale:
                moves.maybe_stale.discard(key)
        moves.save()

    def _read_unsent_values(
        self, keys: list[SqlRow], images: list[SqlRow], moves: KeyChanges
    ) -> None:
        """Each new version needs its own copy of the large values that did not change."""
        self._stored_values = dict(moves.stored)
        if self._is_whole:
            return
        database, table, others = self._structure.database, self._table, self._table.other_columns
        partial = [key for key, image in zip(keys, images, strict=True) if UNAVAILABLE in image]
        if not (unread := list((self._latest.keys() & partial) - moves.stored.keys())):
            return
        size = database.largest_row(table, others, unread) * len(partial) if partial[1:] else 0
        if size > MOST_BYTES_READ:
            raise TooLarge
        self._stored_values |= database.fetch(table, others, unread)

    def _find_repeats(
        self, keys: list[SqlRow], images: list[SqlRow], commits: list[Commit]
    ) -> tuple[set[int], set[int]]:
        """The indices of the records that have a mark, and of those that say nothing new."""
        records, structure = self._records, self._structure
        ops, places, marks = records.ops, records.places, {}
        if places:
            marks = {
                n: to_mark(structure.state.epoch, place, ops[n], repr((keys[n], images[n])))
                for n, place in enumerate(places)
                if place and (commits[n].position is None or ops[n] == SNAPSHOT)
            }
        elif lacks_positions(records):
            ids = enumerate(ids_of(records))
            marks = {n: to_mark(structure.state.epoch, id_) for n, id_ in ids if ops[n] != SNAPSHOT}
        known = structure.metadata.read_marks(marks.values())
        structure.metadata.save_marks({each: {} for each in marks.values() if each not in known})
        left_out = self._needless_tombstones(keys)
        if truncate := _last_truncate(structure, records.table):
            older = (n for n, each in enumerate(commits) if truncate.is_past(each))
            left_out.update(n for n in older if places or ops[n] != SNAPSHOT)
        return {index for index, mark in marks.items() if mark in known}, left_out

    def _needless_tombstones(self, keys: list[SqlRow]) -> set[int]:
        """A tombstone has no position. After a repeated delete, it would end a later version."""
        records, with_deletes = self._records, self._structure.metadata.this_pass.with_deletes
        ops = records.ops
        if DELETE in ops:
            with_deletes.add(records.destination)
        tombstones = {n for n, op in enumerate(ops) if op == TOMBSTONE} if TOMBSTONE in ops else ()
        if records.places or records.destination not in with_deletes:
            # A compacted topic may have lost some of the deletes.
            return {n for n in tombstones if n and ops[n - 1] == DELETE and keys[n - 1] == keys[n]}
        return set(tombstones)

    def _is_fresh_read(self, index: int, last: Stamp) -> bool:
        """A database's snapshot row is up to date, whatever its position is."""
        records = self._records
        return records.ops[index] == SNAPSHOT and (last.lacks_values or not records.places)

    def _exists(self, key: SqlRow) -> bool:
        if changes := self._changes.get(key):
            return changes[-1].values is not None
        return self._appends or (key in self._latest and self._latest[key].end is None)

    def _current(self, key: SqlRow) -> SqlRow | None:
        if changes := self._changes.get(key):
            return changes[-1].values
        values, version = self._stored_values.get(key), self._latest.get(key)
        if values and version and version.stamp.lacks_values:
            return tuple(UNAVAILABLE if each is None else each for each in values)
        return values

    def _add(self, key: SqlRow, change: _Change) -> None:
        if (changes := self._changes.get(key)) is None:
            self._changes[key] = [change]
        elif (is_read := change.stamp.effect == SEALED) and UNAVAILABLE in (
            changes[-1].values or ()
        ):
            changes[-1].values = change.values
        elif not is_read and changes[-1].stamp.is_continued_by(change.stamp.transaction):
            changes[-1] = change
        else:
            changes.append(change)

    def _to_stamp(self, op: str, commit: Commit, newest: int, last: Stamp | None) -> Stamp:
        position = commit.position
        if op == SNAPSHOT:  # A change may come after a snapshot row that was read later.
            if last is None or last.position in (None, position):
                return Stamp(now(), None, "", SEALED)
            return Stamp(last.newest, last.position, last.transaction, SEALED)
        if position is None:
            return Stamp(now(), None, commit.transaction)
        if last is None or last.position is None:
            return Stamp(newest, position, commit.transaction)
        if op == INSERT and self._has_lsns:
            # PostgreSQL logs an insert before it waits for the transaction that frees the key.
            position = max(position, last.position)
        return Stamp(max(newest, last.newest), position, commit.transaction)

    def write(self, required: Collection[str] = ()) -> None:
        """A version that lacks the value of a `required` column is left out."""
        if not self._is_whole:
            self._blank_unsent_values(required)
        latest, changes = self._latest, self._changes
        if self._appends:
            self._append()
            return
        touched, new = self._undo(), list[Version]()
        firsts = ((each, changes[key][0].values) for key, each in latest.items() if key in changes)
        unchanged = self._versions.holding(
            [(each, values) for each, values in firsts if each.end is None and values is not None]
        )
        for key, each in changes.items():
            stamp = (stored := latest.get(key)) and stored.stamp
            new += _to_versions(key, each, stored, each[0].values if key in unchanged else None)
            if stored and stored.stamp is not stamp:
                touched[key] = stored
        self._versions.write(touched, new)

    def _append(self) -> None:
        new = []
        for key, changes in self._changes.items():
            first = changes[0]
            role = ENDS if first.values is None else REPLACES
            role = IS_NEW if first.stamp.effect == SEALED else role
            new.append(version := Version(key, first.time, None, first.stamp, first.values, role))
            if len(changes) > 1:
                version.end = version.start if role == ENDS else None
                new += _to_versions(key, changes[1:], version, first.values)
        self._versions.append(new)

    def _blank_unsent_values(self, required: Collection[str]) -> None:
        others = self._table.other_columns
        needed = [index for index, name in enumerate(others) if name in required]
        for key, changes in list(self._changes.items()):
            if UNAVAILABLE in (changes[-1].values or ()):
                self.lacking.add(key)
            for change in [each for each in changes if UNAVAILABLE in (each.values or ())]:
                assert change.values is not None
                if any(change.values[index] is UNAVAILABLE for index in needed):
                    changes.remove(change)
                change.values = filled(change.values, (None,) * len(others))
                change.stamp.lacks_values = True
            if not changes:
                del self._changes[key]

    def _undo(self) -> dict[SqlRow, Version]:
        """Take back what the first changes replace. Gives the versions that are current again."""
        latest, gone, continued = self._latest, [], {}
        for key in latest.keys() & self._changes.keys():
            version, first = latest[key], self._changes[key][0]
            if first.stamp.effect == SEALED:
                if version.stamp.lacks_values and version.end is None:
                    first.time = version.start  # The snapshot completes this version.
                    gone.append(latest.pop(key))
            elif version.stamp.is_continued_by(first.stamp.transaction):
                continued[key] = first.stamp.transaction
                if version.stamp.effect == OPENED:
                    gone.append(latest.pop(key))
        self._versions.delete(gone)
        latest |= self._versions.latest([each.key for each in gone if each.key in continued])
        reopened = {
            key: latest[key]
            for key, transaction in continued.items()
            if key in latest and latest[key].end and latest[key].stamp.is_continued_by(transaction)
        }
        for version in reopened.values():
            version.end, version.stamp.effect = None, KEPT
        return reopened


def _to_versions(
    key: SqlRow, changes: Sequence[_Change], version: Version | None, values: SqlRow | None
) -> list[Version]:
    """Those that follow a version, which gets its end or a new stamp. `values` are its own, or None
    if it is only known that the first change has others."""
    new = []
    for change in changes:
        start, is_same = change.time, values is not None and _is_same(values, change.values)
        if is_same and change.stamp.effect == SEALED:
            continue
        if version and version.end is None:
            version.stamp = change.stamp
            if is_same:
                change.stamp.effect = KEPT
                continue
            version.end = max(start, version.start + 1)
        if (values := change.values) is not None:
            start = max(start, version.end or 0) if version else start
            new.append(version := Version(key, start, None, change.stamp, values))
    return new


def _is_same(one: SqlRow, other: SqlRow | None) -> bool:
    return one == other and repr(one) == repr(other)  # In Python, 0.0 equals -0.0 and False.


def truncate_history(
    structure: Structure, records: RecordBatch, condition: str, are_new: Sequence[bool]
) -> None:
    """End the current versions. `are_new` is by their marks, for truncates without a position."""
    database, state, name = structure.database, structure.state, _part_of(records.table)
    table = database.quote(structure.name)
    commits = commits_of(records)
    times = _newest_times(structure, records, commits)
    for commit, time, is_new in zip(commits, times, are_new, strict=True):
        stamp, among = Stamp(time, commit.position, commit.transaction, SEALED), condition
        if commit.position is None:
            if not is_new:
                among += f" AND {structure.metadata.this_pass.has_written_in_sql}"
            stamp.newest = now()
        elif name in state.truncates and Stamp.parse(state.truncates[name]).is_past(commit):
            continue
        if structure.exists:
            ((newest,),) = database.run(f"SELECT max({NEWEST_IN_SQL}) FROM {table}")
            stamp.newest = max(stamp.newest, int(newest or 0))
            if commit.transaction:
                tests = was_opened_by(database, commit.transaction), f"{VALID_TO} IS NULL", among
                database.run(f"DELETE FROM {table} WHERE {' AND '.join(tests)}")
            remove_rows(structure, among, commit.time, stamp.to_text(has_ended=True))
        if commit.position is not None:
            state.truncates[name] = stamp.to_text()
            structure.save()


def _newest_times(
    structure: Structure, records: RecordBatch, commits: Sequence[Commit]
) -> Sequence[int]:
    pairs = zip(records.ops, commits, strict=True)
    times = [0 if op == SNAPSHOT or each.position is None else each.time for op, each in pairs]
    return structure.metadata.this_pass.newest_times(records.destination, times)


def _last_truncate(structure: Structure, schema: TableSchema) -> Stamp | None:
    """It is read anew, since the transaction that saved it may have been rolled back."""
    if not structure.state.truncates:
        return None
    state = structure.metadata.state(structure.fold(structure.name))
    if not (text := state and state.truncates.get(_part_of(schema))):
        return None
    # The changes that follow it in its own transaction may share its position.
    return msgspec.structs.replace(Stamp.parse(text), transaction="")


def _part_of(schema: TableSchema) -> str:
    return part_name_of(schema) if schema.is_shared else ""
