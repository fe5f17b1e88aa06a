"""Message keys: which columns name a row."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Stage, Step
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.batch import Change
from rowtailor.events.event import (
    DELETE,
    INSERT,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    TOMBSTONE,
    TRUNCATE,
    Row,
)
from rowtailor.events.patterns import to_regex, to_table_regex
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import Placeholder

KEY_COLUMNS_PROPERTY = "message.key.columns"

_OWN_COLUMNS = "Name a column of the table: keys are made before fields are added or renamed."


class Keys(Step):
    """Keys a table by the columns that `keys` gives it, and checks that deletes carry the key."""

    stage: ClassVar[Stage] = Stage.KEY
    has_full_lineage: ClassVar[bool] = True

    def compile(self, flow: Flow) -> None:
        types = {
            name: column.type
            for index, name in enumerate(flow.context.key_columns or ())
            if name not in flow.gone and (column := flow.find(name, index, fix=_OWN_COLUMNS))
        }
        if flow.context.has_deletes:
            self._check_deletes(flow, is_chosen=bool(types))
        self._refuse_part_of_a_key(flow, types)
        if flow.table.is_partial and not set(flow.context.key_columns or ()) <= types.keys():
            reason = repr("it has the source's key, and each delete brings its own tombstone")
            flow.drop(f"{{n: {reason} for n, op in enumerate(batch.ops) if op == {TOMBSTONE!r}}}")
        if not types or (flow.key and list(types) == list(flow.key.fields)):
            return
        flow.key = FieldType("struct", f"{flow.table.destination}.Key", False, fields=types)
        # If rows come unwrapped and without `__deleted`, a tombstone is the only sign of a delete.
        has_bare_tombstones = flow.table.shape == "row" and "__deleted" not in flow.columns
        is_in_old_rows = flow.identity is not None and types.keys() <= flow.identity
        rekey = _Rekeyer(types, has_bare_tombstones, flow.context.has_deletes, is_in_old_rows).rekey
        flow.rewrite("range(len(batch))", flow.code.bind(rekey))
        # If the insert of a key change fails in a later step, its delete must still go out.
        flow.end_stage()

    def _refuse_part_of_a_key(self, flow: Flow, found: Collection[str]) -> None:
        missing = [name for name in flow.context.key_columns or () if name not in found]
        has_source_key = flow.table.key is not None and flow.table.key.fields.keys() <= set(found)
        if missing and found and flow.context.is_for_mirror and not has_source_key:
            flow.report(
                Code.SINK_MISFIT,
                f'{flow.subject} has no column "{missing[0]}", so rows would share the key'
                f" ({', '.join(found)}), and the mirror would lose some.",
                "Correct the name, or give this table an entry of its own.",
            )

    def _check_deletes(self, flow: Flow, is_chosen: bool) -> None:
        if flow.identity is None:
            source_key = flow.table.key.fields if flow.table.key else {}
            if is_chosen and not set(flow.key_columns) <= source_key.keys():
                flow.report(
                    Code.KEY_UNVERIFIED,
                    f"Unless {flow.subject} has REPLICA IDENTITY FULL, deletes get a wrong key.",
                    "If it has, say `replica_identity: full` under `source`.",
                )
        elif missing := [name for name in flow.key_columns if name not in flow.identity]:
            flow.report(
                Code.KEY_NOT_IN_DELETES,
                f"A delete from {flow.subject} does not carry {', '.join(missing)},"
                " so it would get a wrong key.",
                flow.full_identity_fix,
            )


def key_columns_property(keys: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Build `message.key.columns`. Debezium merges all entries that match a table, so each entry
    excludes the tables of earlier ones."""
    entries: list[str] = []
    taken = ""
    for tables, columns in keys.items():
        regex = to_table_regex(tables)
        entries.append(f"{taken}{regex}:{','.join(map(to_regex, columns))}")
        may_overlap = "." not in tables or set("".join(keys)) & set("*?[")
        taken += f"(?!{regex}\\.)" if may_overlap else ""
    return {KEY_COLUMNS_PROPERTY: ";".join(entries)} if entries else {}


class _Rekeyer:
    def __init__(
        self,
        names: Collection[str],
        has_bare_tombstones: bool,
        has_deletes: bool,
        is_in_old_rows: bool,
    ) -> None:
        self._names = names
        self._reads_old_rows = has_deletes or is_in_old_rows
        self._has_bare_tombstones = has_bare_tombstones

    def rekey(self, index: int, change: Change) -> list[Change]:
        op, key, value, headers = change
        if op == TRUNCATE:
            return [(op, None, value, headers)]
        if headers is not None:
            stale = (NEW_KEY_HEADER, OLD_KEY_HEADER)
            headers = {name: cell for name, cell in headers.items() if name not in stale} or None
        if value is None:
            # A tombstone has only the old key, so drop it. Its delete makes a new one.
            return [(op, self._key_of(key), None, headers)] if self._has_bare_tombstones else []

        before, after = value.get("before"), value.get("after")
        if op == DELETE:  # If its key is not known, a later step drops it.
            return _delete(self._key_of(before) if self._reads_old_rows else key, value, headers)
        new_key = self._key_of(after)
        old_key = new_key if before is None or not self._reads_old_rows else self._key_of(before)
        if old_key == new_key:
            return [(op, new_key, value, headers)]
        delete = value | {"after": None, "op": DELETE}
        insert = value | {"before": None, "op": INSERT}
        return [
            *_delete(old_key, delete, (headers or {}) | {NEW_KEY_HEADER: new_key}),
            (INSERT, new_key, insert, (headers or {}) | {OLD_KEY_HEADER: old_key}),
        ]

    def _key_of(self, image: Row | None) -> Row:
        for name in self._names:
            if image is None or name not in image or type(image[name]) is Placeholder:
                raise EventError(
                    f'the key column "{name}" was not sent with this event.',
                    "Give the table REPLICA IDENTITY FULL, or choose another key.",
                )
        return {name: image[name] for name in self._names} if image else {}


def _delete(key: Row, envelope: Row, headers: Row | None) -> list[Change]:
    return [(DELETE, key, envelope, headers), (TOMBSTONE, key, None, headers)]
