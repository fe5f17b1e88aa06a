"""Hides, in the rows that a mirror already has, what the spec has newly come to hide.

A value is masked in place where its mask can be computed from what is stored. Otherwise it becomes
null, until a new snapshot brings the right one. A snapshot also brings back the values that the
spec no longer hides. Each step can be repeated after a crash, since the new rules are
recorded only together with the last step.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

from rowtailor.connectors.mirror.hiding import (
    EXCLUDE,
    HASH,
    INDIRECT,
    NESTED,
    REDACT,
    method_of,
)
from rowtailor.connectors.mirror.lineage import ANY_COLUMN, ColumnLineage
from rowtailor.connectors.mirror.naming import MirrorError
from rowtailor.connectors.mirror.progress import note_removal
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.texts import distinct_texts, replace_texts
from rowtailor.connectors.mirror.types import TEXT, ColumnType, Kind
from rowtailor.connectors.mirror.values import write_json
from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json
from rowtailor.events.jsontext import parse_json
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

_Rules = Mapping[str, list[str]]
"""By column, the rules that the spec has for it now."""

_LOOKS_HASHED = re.compile("[0-9a-f]{64}").fullmatch
_LOOKS_REDACTED = re.compile(r"[0.:]*|false|1970-01-01[0.: ]*|\[\]|\{\}").fullmatch
_EPOCH = date(1970, 1, 1)


def _without_zeros(text: str) -> str:
    whole, _, fraction = f"{Decimal(text):f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".rstrip(".")


# From a stored value's text to the text that `columns.mask` hashes for it.
_HASHED_TEXTS: Mapping[Kind, Callable[[str], str]] = {
    "text": str,
    "uuid": str,
    "integer": str,
    "decimal": _without_zeros,
    "date": lambda text: str((date.fromisoformat(text) - _EPOCH).days),
}
_HASHED_IN_DOCUMENTS: Mapping[Kind, Callable[[str], str]] = {
    # The mirror stores an ObjectId as its digits, and the document wraps them.
    "text": lambda text: f'{{"$oid":"{text}"}}' if re.fullmatch("[0-9a-f]{24}", text) else text,
    "integer": str,
}
_REDACTED: Mapping[Kind, Any] = {
    "text": "",
    "integer": 0,
    "float": 0.0,
    "decimal": Decimal(0),
    "boolean": False,
    "bytes": b"",
    "array": [],
    "date": _EPOCH,
    "time": time(),
    "span": timedelta(),
    "timestamp": datetime(1970, 1, 1),
}
_REDACTED_AS_TEXT = ("uuid", "json", "timestamptz")


@dataclass(frozen=True, slots=True)
class _Fix:
    column: str
    action: Literal["blank", "hash", "redact", "prune", "keep"]
    """`keep` is for a table with no recorded rules, whose values may be hidden already."""
    type: ColumnType | None = None
    """The column's new type, if it needs one."""
    is_refilled: bool = False
    """Whether the events have values for this column."""
    prune: Callable[[Json], Json] | None = None
    """Hides the fields inside a JSON value."""


class Scrubber:
    """For one table, whose structure is loaded."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._database, self._hiding = structure.database, structure.hiding
        self._wanted: Mapping[str, ColumnType] = {}
        self._last_schemas: dict[str, TableSchema] = {}
        """By the source's table, of which there are several after Merge."""

    def scrub(self, schema: TableSchema | None, *, can_refill: bool = False) -> None:
        """Call it outside a transaction, before rows of this shaped schema are written.

        `can_refill` says that a snapshot will replace all rows if the table then awaits one.
        """
        if schema is not None and (
            schema is self._last_schemas.get(schema.name) or schema.is_partial
        ):
            return
        if self._structure.exists and self._is_due(schema):
            self._scrub(schema, can_refill)
        if schema is None or not schema.is_shared:
            self._last_schemas.clear()
        if schema is not None:
            self._last_schemas[schema.name] = schema

    def _is_due(self, schema: TableSchema | None) -> bool:
        state = self._structure.state
        lineage = state.lineage if schema is None else self._hiding.traced(state, schema)
        return lineage != state.lineage or any(
            column.rules != self._hiding.rules_for(state, lineage, name)
            for name, column in lineage.columns.items()
        )

    def _scrub(self, schema: TableSchema | None, can_refill: bool) -> None:
        structure = self._structure
        self._wanted = Rows(schema).to_table(structure.name).columns if schema else {}
        try:
            with structure.changing():
                if not structure.exists:
                    return
                structure.finish_widening()
                if schema is not None:
                    structure.state.lineage = self._hiding.traced(structure.state, schema)
                hidden, shown = self._changed_columns()
                fixes = self._plan(hidden)
                fixes += self._plan_showing(shown if schema else {}, can_refill)
                self._require_past_rows_kept(fixes)
                self._forget([*hidden, *shown])
                self._blank(fixes)
            if new_types := {fix.column: fix.type for fix in fixes if fix.type}:
                with structure.changing():
                    self._retype(new_types)
            with structure.changing():
                lost = [fix for fix in fixes if not self._mask(fix) and fix.is_refilled]
                structure.state.lineage.has_lost_values |= bool(lost)
                self._record(fixes)
        except EventError as error:
            raise MirrorError(
                f'Cannot hide the values that the mirror\'s table "{structure.name}" already holds.'
                f" {error.message}",
                "Let its hidden columns take nulls and texts of 64 characters, or drop them.",
            ) from None
        self._log([fix for fix in fixes if fix.column in hidden], lost)

    # What to do

    def _changed_columns(self) -> tuple[_Rules, _Rules]:
        """The columns that have a new rule, and those that have only lost one."""
        state = self._structure.state
        hidden, shown = {}, {}
        for name, column in state.lineage.columns.items():
            rules = self._hiding.rules_for(state, state.lineage, name)
            if set(rules).difference(column.rules or ()):
                hidden[name] = rules
            elif _lifted_methods(column, rules) - {INDIRECT} and not column.is_left_over:
                shown[name] = rules
        return hidden, shown

    def _plan_showing(self, shown: _Rules, can_refill: bool) -> list[_Fix]:
        """Hidden values stay until a snapshot replaces them, unless the column's type changes."""
        structure, fixes = self._structure, []
        for name in filter(structure.has_column, shown):
            lifted = _lifted_methods(structure.state.lineage.columns[name], shown[name])
            is_rekeyed = HASH in lifted and structure.is_key(name)
            is_replaceable = can_refill and not structure.mode.keeps_rows
            if is_rekeyed and not is_replaceable and self._database.has_rows(structure.name):
                raise MirrorError(
                    f'The key "{name}" of {structure.subject} is no longer hashed, so its events'
                    " would not find the rows that the mirror has, and would double them.",
                    f'Hash it again. Or drop or rename the mirror\'s table "{structure.name}", and'
                    " fill a new one with `rowtailor resnapshot`, or for files and Kafka with"
                    " `rowtailor reset`.",
                )
            self._await_snapshot()
            stored, wanted = structure.own_type(name), self._wanted.get(name)
            if can_refill and stored and wanted and wanted.kind not in (stored.kind, "unknown"):
                fixes.append(_Fix(name, "blank", wanted, is_refilled=True))
        return fixes

    def _await_snapshot(self) -> None:
        lineage = self._structure.state.lineage
        lineage.awaits_snapshot, lineage.is_refilling = True, False

    def _plan(self, hidden: _Rules) -> list[_Fix]:
        lineage = self._structure.state.lineage
        fixes = [
            self._fix_for(name, lineage.columns[name], rules)
            for name, rules in hidden.items()
            if self._structure.has_column(name)
        ]
        if all(fix.action != "keep" for fix in fixes):
            return fixes
        # A column in clear shows that its rule is new. The fields that may have been made from it
        # then hold clear values too, so they cannot be kept.
        changed = {
            origin
            for fix in fixes
            if self._is_in_clear(fix)
            for origin in lineage.columns[fix.column].origin_names
        }
        return [
            replace(fix, action="blank")
            if fix.action == "keep" and _may_hold(lineage.columns[fix.column], changed)
            else fix
            for fix in fixes
        ]

    def _fix_for(self, name: str, column: ColumnLineage, rules: list[str]) -> _Fix:
        structure, methods = self._structure, set(map(method_of, rules))
        is_unknown = column.rules is None
        if EXCLUDE in methods and (column.is_left_over or name not in self._wanted):
            return _Fix(name, "blank", is_refilled=not (column.is_left_over or column.is_copy))
        kind = column.retyped_from or structure.state.columns.get(name, TEXT).kind
        is_mask = column.is_copy and methods in ({HASH}, {REDACT})
        wanted = self._wanted.get(name)
        if is_mask and (methods == {HASH} or (wanted is None and kind in _REDACTED_AS_TEXT)):
            wanted = TEXT
        stored = structure.own_type(name)
        is_retyped = stored and wanted and wanted.kind not in (stored.kind, "unknown")
        fix = _Fix(name, "blank", wanted if is_retyped else None, not column.is_left_over)
        if stored and stored.kind == "json" and not structure.is_key(name):
            new_rules = set(rules).difference(column.rules or ())
            if prune := self._hiding.hider_inside(structure.state, name, new_rules):
                return _Fix(name, "prune", None, fix.is_refilled, prune)
        takes_text = stored is not None or structure.holds_text(name)
        if is_mask and methods == {HASH}:
            if is_unknown and kind == "text" and all(map(_LOOKS_HASHED, self._values(name))):
                return replace(fix, action="keep")
            if not column.rules and kind in self._hashed_texts and takes_text:
                return replace(fix, action="hash")
        elif is_mask and _can_redact(kind, fix.type):
            return replace(fix, action="redact")
        elif is_unknown and not is_retyped and NESTED not in methods:
            return replace(fix, action="keep")
        return fix

    def _require_past_rows_kept(self, fixes: list[_Fix]) -> None:
        structure = self._structure
        keys = [f.column for f in fixes if f.action == "blank" and structure.is_key(f.column)]
        if keys and structure.mode.keeps_rows and self._database.has_rows(structure.name):
            raise MirrorError(
                f'The key "{keys[0]}" of {structure.subject} is hidden in a new way, which cannot'
                " be computed from what the mirror holds. Removing its rows would lose those that"
                " the source no longer has.",
                f'Hide it as before. Or drop or rename the mirror\'s table "{structure.name}", and'
                " the next run makes a new one.",
            )

    # Doing it

    def _forget(self, names: list[str]) -> None:
        """Marks and free pages hold values even of a column that the user has dropped."""
        if names:
            self._structure.metadata.rename_values(self._structure.name, dict.fromkeys(names))
            self._structure.state.lineage.needs_compacting = True

    def _blank(self, fixes: list[_Fix]) -> None:
        database, structure = self._database, self._structure
        table = structure.keys_only
        for fix in fixes:
            if fix.action == "blank" and structure.is_key(fix.column):
                database.empty(table)
                note_removal(structure)
            elif fix.action == "blank":
                database.fill(table, fix.column, None)
        if any(fix.is_refilled for fix in fixes):
            self._await_snapshot()
        structure.save()
        if any(structure.is_key(fix.column) and fix.action != "keep" for fix in fixes):
            structure.drop_key_lists()

    def _retype(self, new_types: Mapping[str, ColumnType]) -> None:
        state = self._structure.state
        for name, type_ in new_types.items():
            state.lineage.columns[name].retyped_from = state.columns[name].kind
            state.columns[name], state.widened_from[name] = type_, state.columns[name]
        self._structure.save()
        self._structure.finish_widening()

    def _mask(self, fix: _Fix) -> bool:
        """Gives whether every row has its masked value."""
        structure, database = self._structure, self._database
        type_ = structure.state.columns.get(fix.column, TEXT)
        table = replace(structure.keys_only, columns={fix.column: type_})
        if fix.action == "redact":
            database.fill(table, fix.column, database.writer(type_)(_redacted(type_)))
        if prune := fix.prune:
            texts = self._values(fix.column)
            pruned = ((text, write_json(prune(parse_json(text)))) for text in texts)
            return replace_texts(database, table, fix.column, pruned)
        if fix.action != "hash":
            return fix.action != "blank"
        column = structure.state.lineage.columns[fix.column]
        to_text = self._hashed_texts[column.retyped_from or type_.kind]
        # Without a record, the rows that came after the mask was added are hashed already.
        is_mixed = column.rules is None and any(map(_LOOKS_HASHED, self._values(fix.column)))

        def to_hash(text: str) -> str | None:
            try:
                return (
                    text if is_mixed and _LOOKS_HASHED(text) else self._hiding.hash(to_text(text))
                )
            except (ArithmeticError, ValueError):  # Such as the date "infinity".
                return None

        pairs = ((text, to_hash(text)) for text in self._values(fix.column))
        return replace_texts(database, table, fix.column, pairs)

    def _record(self, fixes: list[_Fix]) -> None:
        state = self._structure.state
        fixed = {fix.column for fix in fixes}
        for name, column in state.lineage.columns.items():
            rules = self._hiding.rules_for(state, state.lineage, name)
            if name not in fixed and _lifted_methods(column, rules) & {HASH, REDACT}:
                column.is_copy = False  # Masked values stay, and clear ones will join them.
            column.rules, column.retyped_from = rules, None
        self._structure.save()

    def _log(self, fixes: list[_Fix], lost: list[_Fix]) -> None:
        structure = self._structure
        if names := [fix.column for fix in fixes if fix.action != "keep"]:
            log.info('Hid %s in the rows that "%s" already had.', ", ".join(names), structure.name)
        keys = [fix.column for fix in lost if structure.is_key(fix.column)]
        if lost:
            log.warning(
                'The new values of %s cannot be computed from what "%s" held, so %s until the'
                " source sends them again: after `rowtailor resnapshot`, or `rowtailor reset` for"
                " files and Kafka. A run starts a snapshot by itself where that loses no row.",
                ", ".join(keys or (fix.column for fix in lost)),
                structure.name,
                "those rows are removed" if keys else "they are null",
            )

    @property
    def _hashed_texts(self) -> Mapping[Kind, Callable[[str], str]]:
        return (
            _HASHED_IN_DOCUMENTS if self._structure.state.lineage.has_documents else _HASHED_TEXTS
        )

    def _values(self, name: str) -> Iterator[str]:
        return distinct_texts(self._database, self._structure.name, name)

    def _is_in_clear(self, fix: _Fix) -> bool:
        structure = self._structure
        if prune := fix.prune:
            texts = self._values(fix.column)
            return any(prune(parse_json(text)) != parse_json(text) for text in texts)
        if fix.action == "redact":
            is_binary = structure.state.columns.get(fix.column, TEXT).kind == "bytes"
            return not (is_binary or all(map(_LOOKS_REDACTED, self._values(fix.column))))
        return fix.action != "keep" and self._database.has_rows(structure.name, fix.column)


def _lifted_methods(column: ColumnLineage, rules: list[str]) -> set[str]:
    return set(map(method_of, set(column.rules or ()).difference(rules)))


def _can_redact(kind: Kind, new_type: ColumnType | None) -> bool:
    if new_type is None:
        return kind in _REDACTED
    return new_type.kind == "text" and kind in _REDACTED_AS_TEXT


def _redacted(type_: ColumnType) -> Any:
    return Decimal(0).scaleb(-type_.scale) if type_.scale else _REDACTED[type_.kind]


def _may_hold(column: ColumnLineage, origins: set[str]) -> bool:
    names = {*column.origin_names, *column.likely_names}
    return bool(origins and ANY_COLUMN in names) or not names.isdisjoint(origins)
