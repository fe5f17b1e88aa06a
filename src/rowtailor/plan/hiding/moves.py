"""Hidden columns that have got another name or table, under which the spec would show them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from rowtailor.diagnostics import Code, Diagnostic, SpecPath
from rowtailor.events.table import TableSchema, is_table_match
from rowtailor.plan.hiding.memory import Layout, Memory, layout_of, name_of
from rowtailor.spec import Spec
from rowtailor.steps.column_rules import deciding_rule
from rowtailor.steps.step import Hiding


class Move(NamedTuple):
    name: str | None
    """The name under which the column would be shown."""
    diagnostic: Diagnostic
    column: str = ""
    """Its name in the schema at hand, if it was found by its id."""
    is_still_hidden: bool = False
    """Whether the spec still hides a name that it had."""


def find_moves(spec: Spec, memory: Memory, table: TableSchema) -> list[Move]:
    moves = [*_by_id(spec, memory, table), *_by_other_table_name(spec, table)]
    known = memory.tables.get(name_of(table))
    is_followed = known is not None and table.table_id is not None and known.id == table.table_id
    layouts = known.layouts if known and not is_followed and not table.omitted else []
    if layouts and not table.is_partial and list(table.row.fields) not in map(list, layouts):
        moves += moves_by_place(spec, name_of(table), layouts[-1], table)
    return list({move.name: move for move in reversed(moves)}.values())[::-1]


def _by_id(spec: Spec, memory: Memory, table: TableSchema) -> Iterator[Move]:
    today = table.later_name or table.name
    for column, ids in table.column_ids.items():
        if column in table.dropped_columns:
            continue
        name = table.later_column_names.get(column) or column
        remembered = [memory.hidden[id_] for id_ in ids if id_ in memory.hidden]
        names = [each for known in remembered for each in known.names]
        if (table.name, column) != (today, name) and not memory.was_shown_as(table, column):
            names.append((table.name, column))
        if not names:
            continue
        level, is_certain = spec.hiding_in(today)(name), len(ids) == 1 or bool(table.as_of_lsn)
        for old in dict.fromkeys(reversed(names)):
            if spec.hiding_in(old[0])(old[1]) > level:
                yield _move(spec, old, (today, name), name, is_certain)._replace(
                    column=column, is_still_hidden=True
                )
        # A spec that no longer hides it may have been mended for a name that it has lost again.
        for known in () if level or name in _listed(spec, today) else remembered:
            if (known.names[-1], known.version) != ((today, name), table.column_versions[column]):
                message = f"{today}.{name} was hidden, has changed since, and is not hidden now."
                fix = f"Hide {today}.{name}. If it may be shown, {_to_list(spec, today, name)}."
                yield Move(
                    name, Diagnostic(Code.HIDDEN_COLUMN_MOVED, ("columns",), message, fix), column
                )


def _listed(spec: Spec, table: TableSchema | str) -> set[str]:
    """The columns that `include` names one by one. In doubt, these are meant to be shown."""
    return {rule.column for rule in spec.columns.rules_of(table) if rule.action == "include"}


def _to_list(spec: Spec, table: str, column: str) -> str:
    others = "" if _listed(spec, table) else f"{table}.*, "
    return f"list it under `columns` with include: [{others}{table}.{column}]"


def _by_other_table_name(spec: Spec, table: TableSchema) -> Iterator[Move]:
    """A table that was renamed, or that is part of another, must be covered as that name is."""
    today = table.later_name or table.name
    earlier = (table.name,) if table.later_name else ()
    for other in (*table.former_names, *earlier, *table.parent_names):
        for index, step in enumerate(spec.transforms):
            was_meant = step.withholds and any(is_table_match(other, p) for p in step.tables)
            if was_meant and not any(is_table_match(today, p) for p in step.tables):
                how = "is part of" if other in table.parent_names else "was named"
                message = f"{today} {how} {other}, and this step holds nothing of it back."
                fix = f"List {today} in the step's `tables`, or leave it out of `source.tables`."
                path = ("transforms", index, "tables")
                yield Move(None, Diagnostic(Code.HIDDEN_COLUMN_MOVED, path, message, fix))
        was, now = spec.columns.hiding_in(other), spec.hiding_in(today)
        rules = spec.columns.rules_of(other)
        for name in () if other in earlier else table.row.fields:
            # A child table's own columns are on no allow-list of its parent.
            if was(name) > now(name) and deciding_rule(rules, name):
                yield _move(spec, (other, name), (today, name), name, is_certain=True)


def moves_by_place(spec: Spec, old_table: str, old: Layout, table: TableSchema) -> Iterator[Move]:
    """Without ids, any shown column that stands where a hidden one stood may be that one."""
    new, subject = layout_of(table), name_of(table)
    now = spec.hiding_in(table)
    was = now if old_table == subject else spec.hiding_in(old_table)
    listed = _listed(spec, table)
    keeps_order = table.connector == "postgresql" and table.is_typed and not table.table_id
    for hidden in filter(was, old):
        suspects = _suspects(hidden, old, new, keeps_order=keeps_order)
        for name in [hidden] if was(hidden) > now(hidden) and hidden in new else suspects:
            if now(name) < was(hidden) and name not in listed:
                move = _move(spec, (old_table, hidden), (subject, name), name, is_certain=False)
                otherwise = _to_list(spec, subject, name)
                fix = f"Hide {subject}.{name} too. If it is another column, {otherwise}."
                yield Move(name, replace(move.diagnostic, fix=fix))


def _suspects(hidden: str, old: Layout, new: Layout, *, keeps_order: bool) -> list[str]:
    """`keeps_order` says that columns never move, and that new ones come last."""
    old_names, new_names = list(old), list(new)
    place = old_names.index(hidden)
    if hidden in new:
        # Its name may have gone to another column. Then the hidden one stands in front of it.
        was_before, is_before = old_names[:place], new_names[: new_names.index(hidden)]
        has_moved_up = any(name in old_names[place + 1 :] for name in is_before)
        if len(is_before) <= len(was_before) and not has_moved_up:
            return []
        kept = [index for index, name in enumerate(is_before) if name in was_before]
        arrivals = is_before[max(kept, default=-1) + 1 :]
        at_its_place = {*arrivals[:1], *is_before[place : place + 1]}
        return [name for name in arrivals if name in at_its_place or name not in old]
    added = [name for name in new if name not in old]
    retyped = [name for name in new if name in old and old[name] != new[name] == old[hidden]]
    followers = [new_names.index(name) for name in old_names[place + 1 :] if name in new]
    if keeps_order and followers:
        added = [name for name in added if new_names.index(name) < followers[0]]
    return [*added, *retyped]


def moves_to_new_tables(spec: Spec, memory: Memory, tables: Sequence[TableSchema]) -> list[Move]:
    """A new table may be a copy of one with hidden columns, or without ids, that table renamed."""
    earlier, names = set(memory.catalog), set(map(name_of, tables))
    chosen = spec.source.table_patterns if spec.source else ()
    new = (t for t in tables if name_of(t) not in earlier and not t.former_names)
    moves: list[Move] = []
    for table, name in product(new, earlier & memory.tables.keys()):
        known, is_gone = memory.tables[name], name not in names
        old = known.layouts[-1] if known.layouts else {}
        shared = len(old.keys() & table.row.fields.keys())
        if table.row.is_open:
            fields = {rule.column for rule in spec.columns.rules_of(name) if is_gone}
            missed = sorted(fields - {rule.column for rule in spec.columns.rules_of(table)})
            moves += (_move(spec, (name, f), (table.name, f), None, False) for f in missed)
        elif 2 * shared >= len(old) if is_gone else shared == len(old) and table.name not in chosen:
            moves += moves_by_place(spec, name, old, table)
    return moves


def _move(
    spec: Spec, old: tuple[str, str], new: tuple[str, str], name: str | None, is_certain: bool
) -> Move:
    old_name, new_name = ".".join(old), ".".join(new)
    path = _place_of_hiding(spec, *old)
    if old[0] == new[0]:
        how = "was" if is_certain else "may have been"
        message = f'{old_name} is hidden, and {how} renamed to "{new[1]}", which is not.'
    else:
        how = "are" if is_certain else "may be"
        message = f"{old_name} is hidden, and its values {how} in {new_name}, which is not."
    fix = f"Hide {new_name} too. If it may be shown, stop hiding {old_name}."
    return Move(name, Diagnostic(Code.HIDDEN_COLUMN_MOVED, path, message, fix))


def _place_of_hiding(spec: Spec, table: str, column: str) -> SpecPath:
    path, step = max(spec.steps(), key=lambda entry: entry[1].hiding_in(table)(column))
    rule = deciding_rule(spec.columns.rules_of(table), column)
    is_by_rule = step is spec.columns and step.hiding_in(table)(column) is Hiding.HIDDEN
    return (*path, *rule.at) if rule and is_by_rule else path
