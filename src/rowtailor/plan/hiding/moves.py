"""Hidden columns that have got another name or table, under which the spec would show them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from rowtailor.compiler.step import Hiding
from rowtailor.diagnostics import Code, Diagnostic, EventError, SpecPath
from rowtailor.events.table import TableSchema, is_glob, is_table_match
from rowtailor.plan.hiding.evidence import Evidence
from rowtailor.plan.hiding.history import (
    ColumnTypes,
    HidingHistory,
    KnownTable,
    column_types_of,
    formerly_hidden,
    name_of,
)
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.nested_fields import NestedHider
from rowtailor.steps.columns.rules import Rules, deciding_rule, is_confirmed, treatment_by


class Move(NamedTuple):
    name: str | None
    """The name under which the column would be shown."""
    diagnostic: Diagnostic
    column: str = ""
    """Its name in the schema at hand, if it was found by its id."""
    origin: tuple[str, str] | None = None
    """The table and the hidden column that it may be."""
    is_proven: bool = False
    """Whether the hidden values were seen under that name."""


def find_moves(
    spec: Spec, history: HidingHistory, evidence: Evidence, table: TableSchema
) -> list[Move]:
    moves = [*_by_id(spec, history, table), *_by_other_table_name(spec, history, table)]
    moves += _by_expression(spec, table)
    known = history.tables.get(name_of(table))
    if known and not _is_in_log(known, table):
        moves += moves_since_last_seen(spec, history, evidence, table)
    if known and not table.is_partial:
        moves += _by_suspects(spec, known, table)
    firsts = {move.name or move.diagnostic.path: move for move in reversed(moves)}
    return list(reversed(firsts.values()))


def _by_expression(spec: Spec, table: TableSchema) -> Iterator[Move]:
    """A column such as `lower(email)` gives the hidden one away."""
    for name, inputs in table.computed_from.items():
        rules, subject = spec.columns.rules_of(table), name_of(table)
        known = (each for each in inputs if each in table.database_types)
        hidden = [each for each in known if hiding_by_name(spec, table, each) is Hiding.HIDDEN]
        is_shown = name in table.row.fields and spec.hiding_in(table)(name) <= Hiding.PARTLY
        if hidden and is_shown and not is_confirmed(rules, name, is_new=True):
            message = f'{subject}.{hidden[0]} is hidden, and "{name}" is computed from it.'
            way = _to_confirm(rules, subject, name)
            fix = f"Hide {subject}.{name} too. If it may be shown, {way}."
            yield Move(name, _moved(_place_of_hiding(spec, subject, hidden[0]), message, fix))


def _is_in_log(known: KnownTable, table: TableSchema) -> bool:
    """Whether the source's log shows every rename, so that the places of columns prove nothing."""
    gaps = {position for position, old, _ in table.logged_renames or () if not old}
    return table.logged_renames is not None and gaps <= known.renames_seen


def moves_since_last_seen(
    spec: Spec, history: HidingHistory, evidence: Evidence, table: TableSchema
) -> list[Move]:
    """Compare the columns of a table that has no id with those that it had last."""
    known = history.tables.get(name_of(table), KnownTable())
    is_followed = table.table_id is not None and known.id == table.table_id
    if is_followed or table.omitted or table.is_partial or not known.layouts:
        return []
    if [*table.row.fields] in map(list, known.layouts):
        return []
    old, rules = known.layouts[-1], spec.columns.rules_of(table)
    lost = (name for name in old if name not in table.row.fields and known.hiding[name])
    left_out = [name for name in lost if not is_confirmed(rules, name, is_new=True)]
    return list(moves_by_place(spec, name_of(table), old, table, left_out, evidence))


def _by_suspects(spec: Spec, known: KnownTable, table: TableSchema) -> Iterator[Move]:
    subject, rules = name_of(table), spec.columns.rules_of(table)
    for name, old in known.suspects.items():
        is_present = table.is_document or {name, name.partition(".")[0]} & table.row.fields.keys()
        if is_present and may_be_shown(spec, table, name, is_proven=name in known.proven):
            yield possible_move(spec, old, table, name, is_proven=name in known.proven)
    # If the columns look as they did, older events cannot be told from those after a rename.
    is_unchanged = [list(table.row.fields)] == [*map(list, known.layouts[-1:])]
    present = {*table.row.fields, *(path for path, _ in known.fields)} if is_unchanged else set()
    for name in sorted(formerly_hidden(spec, known, table) & present):
        if may_be_shown(spec, table, name):
            message = f"{subject}.{name} was hidden, and events from before a rename may have it."
            way = _to_confirm(rules, subject, name)
            fix = f"Hide {subject}.{name} too. If it may be shown, {way}."
            yield Move(name, _moved(("columns",), message, fix))


def may_be_shown(spec: Spec, table: TableSchema, path: str, *, is_proven: bool = False) -> bool:
    """Whether the spec neither hides a column or a nested field, nor confirms that it may show."""
    rules, hiding = spec.columns.rules_of(table), spec.hiding_in(table)
    parts = path.split(".")
    outer = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
    confirms = _accepts_hidden_values if is_proven else is_confirmed
    if any(confirms(rules, each) for each in outer) or hiding(parts[0]) > Hiding.PARTLY:
        return False
    with suppress(EventError):  # The plan reports a pattern that misses only by letter case.
        return NestedHider(rules, {}).shows(path) and hiding(path) <= Hiding.PARTLY
    return False


def _accepts_hidden_values(rules: Rules, column: str) -> bool:
    """Whether a column is confirmed twice. One entry says that a change was harmless, and may be
    left from an earlier change, so it does not count where values prove a move."""
    return rules.listed[column] > 1 and (
        rules.listed[column] > 2 or any(map(is_glob, rules.listed))
    )


def follow_logged_renames(spec: Spec, history: HidingHistory, table: TableSchema) -> None:
    """Mark the new name of each renamed hidden column as suspect, even before its events arrive."""
    if not table.logged_renames or (known := history.tables.get(name_of(table))) is None:
        return
    # MySQL's statements may spell a column in any letter case.
    spelt = {name.casefold(): name for name in (*known.hiding, *table.row.fields)}
    renames = [each for each in table.logged_renames if each[1]]
    for position, *names in renames:
        old, new = (spelt.setdefault(name.casefold(), name) for name in names)
        is_hidden = known.hiding.get(old) or hiding_by_name(spec, table, old)
        if position not in known.renames_seen and (is_hidden or old in known.suspects):
            history.note_suspects(table, {new: known.suspects.get(old, (name_of(table), old))})
    known.renames_seen.update(position for position, _, _ in renames)


def _by_id(spec: Spec, history: HidingHistory, table: TableSchema) -> Iterator[Move]:
    today = table.later_name or table.name
    hiding, rules = spec.hiding_in(today), spec.columns.rules_of(today)
    captured = history.catalog
    shown_before = history.shown_names(table)
    names_today = {table.later_column_names.get(each) or each for each in table.column_ids}
    for column, ids in table.column_ids.items():
        name = table.later_column_names.get(column) or column
        remembered = [history.hidden[id_] for id_ in ids if id_ in history.hidden]
        names = [each for known in remembered for each in known.names]
        if (table.name, column) != (today, name) and not history.was_shown_as(table, column):
            names.append((table.name, column))
        if column in table.dropped_columns or not names or hiding(name) is Hiding.HIDDEN:
            continue
        is_certain = len(ids) == 1 or table.as_of_lsn is not None
        is_meant = is_confirmed(rules, name, is_new=name not in shown_before)
        confirming = _to_confirm(rules, today, name)
        for old in dict.fromkeys(reversed(names)):
            # The user cannot stop hiding the old name if another column has it now.
            is_taken = not is_certain or (old[0] == today and old[1] in names_today)
            is_taken |= old[0] != today and old[0] in captured
            if hiding_by_name(spec, *old) > hiding(name) and not (is_taken and is_meant):
                way = confirming if is_taken else f"stop hiding {'.'.join(old)}, and {confirming}"
                yield to_move(spec, old, (today, name), is_certain, way)._replace(column=column)
        # The spec may have been edited for a new name, and the column then renamed back.
        as_it_is = (today, name), table.column_versions[column]
        has_changed = any((each.names[-1], each.version) != as_it_is for each in remembered)
        if has_changed and not hiding(name) and not is_meant:
            message = f"{today}.{name} was hidden, has changed since, and is not hidden now."
            fix = f"Hide {today}.{name}. If it may be shown, {confirming}."
            yield Move(name, _moved(("columns",), message, fix), column)


def hiding_by_name(spec: Spec, table: TableSchema | str, column: str) -> Hiding:
    """How far the spec hides a column by naming it. An allow-list is ignored, since it also lacks
    the old name of every renamed column."""
    rules = spec.columns.rules_of(table)
    is_unlisted = treatment_by(rules, column) and not deciding_rule(rules, column)
    return Hiding.NONE if is_unlisted else spec.hiding_in(table)(column)


def _to_confirm(rules: Rules, table: str, column: str, *, is_proven: bool = False) -> str:
    if count := rules.listed[column]:
        again = "a second time" if count == 1 else "once more"
        return f"list {table}.{column} under `columns.include` {again}"
    entries = [*(() if rules.listed else ["*"]), column, *([column] if is_proven else ())]
    return f"list it under `columns` with include: [{', '.join(f'{table}.{e}' for e in entries)}]"


def _by_other_table_name(spec: Spec, history: HidingHistory, table: TableSchema) -> Iterator[Move]:
    """Report rules that cover a table's former name or its parent, but not the table itself."""
    today = table.later_name or table.name
    former = [name for name in table.former_names if history.was_restricted_as(table, name)]
    for other in (*former, *([table.name] if table.later_name else []), *table.parent_names):
        subject = f"{today} {'is part of' if other in table.parent_names else 'was named'} {other}"
        otherwise = "or leave it out of `source.tables`"
        for index, step in enumerate(spec.transforms):
            was_meant = step.withholds and any(is_table_match(other, p) for p in step.tables)
            if was_meant and not any(is_table_match(today, p) for p in step.tables):
                message = f"{subject}, and this step holds nothing of it back."
                fix = f"List {today} in the step's `tables`, {otherwise}."
                yield Move(None, _moved(("transforms", index, "tables"), message, fix))
        if spec.columns.rules_of(other).listed and not spec.columns.rules_of(today).listed:
            message = f"{subject}, whose allow-list does not apply to it."
            fix = f"List the columns of {today} too, {otherwise}."
            yield Move(None, _moved(("columns", "include"), message, fix))
    for parent in table.parent_names:
        rules, hiding = spec.columns.rules_of(parent), spec.hiding_in(today)
        for name in table.row.fields if rules else ():
            rule = deciding_rule(rules, name)
            if rule and rule.action != "include" and hiding(name) < Hiding.HIDDEN:
                yield to_move(spec, (parent, name), (today, name), is_certain=True)


def moves_by_place(
    spec: Spec,
    old_table: str,
    old: ColumnTypes,
    table: TableSchema,
    left_out: Collection[str] = (),
    evidence: Evidence | None = None,
) -> Iterator[Move]:
    """Without ids, any shown column that stands where a hidden one stood may be that one.

    `left_out` are old columns that were hidden, whether or not the spec names them.
    """
    new, subject = column_types_of(table), name_of(table)
    now, rules = spec.hiding_in(table), spec.columns.rules_of(table)
    was = now if old_table == subject else spec.hiding_in(old_table)
    keeps_order = table.connector == "postgresql" and table.is_typed and not table.table_id
    for hidden in (name for name in old if was(name) or name in left_out):
        level = was(hidden) or Hiding.REMOVED
        suspects = _suspects(hidden, old, new, keeps_order=keeps_order)
        suspects += _by_reused_name(hidden, old, table) if old_table == subject else ()
        if new.get(hidden) == old[hidden]:
            suspects = [name for name in suspects if can_hold(new[name], old[hidden])]
        if level > now(hidden) and hidden in new:
            suspects = [hidden]
        # Once the hidden column is gone, its values may turn up under any name.
        # Rows without an envelope may be MySQL's, whose renamed column can come last.
        others = [n for n in new if hidden not in new or not (table.connector or n in old)]
        for name in dict.fromkeys((*suspects, *(others if evidence else ()))):
            if now(name) >= level or _accepts_hidden_values(rules, name):
                continue
            verdict = evidence.has_become(old, hidden, table, name) if evidence else None
            is_meant = is_confirmed(rules, name, is_new=name not in old or old_table != subject)
            if verdict or (verdict is None and name in suspects and not is_meant):
                yield possible_move(spec, (old_table, hidden), table, name, is_proven=bool(verdict))


def possible_move(
    spec: Spec, old: tuple[str, str], table: TableSchema, name: str, *, is_proven: bool = False
) -> Move:
    way = _to_confirm(spec.columns.rules_of(table), name_of(table), name, is_proven=is_proven)
    return to_move(spec, old, (name_of(table), name), False, way)._replace(is_proven=is_proven)


def possible_origin(spec: Spec, table: TableSchema, name: str) -> Move:
    """For a shown column of older events, which may be one that is hidden by its later name."""
    subject = name_of(table)
    message = f"{subject}.{name} is in older events, and may be a column that is hidden today."
    way = _to_confirm(spec.columns.rules_of(table), subject, name)
    fix = f"Hide {subject}.{name} too. If it may be shown, {way}."
    return Move(name, _moved(("columns",), message, fix))


def can_hold(kind: str, hidden_kind: str) -> bool:
    return kind in (hidden_kind, "string")


def _suspects(hidden: str, old: ColumnTypes, new: ColumnTypes, *, keeps_order: bool) -> list[str]:
    """The columns that a hidden column may have become.

    `keeps_order` says that columns never move, and that new ones come last.
    """
    old_names, new_names = list(old), list(new)
    place = old_names.index(hidden)
    kept_old, kept_new = [n for n in old if n in new], [n for n in new if n in old]
    displaced = [name for name, was in zip(kept_new, kept_old, strict=True) if name != was]
    if hidden in new:
        # Its name may have gone to a column in front, which leaves another name in its place.
        for name in new_names[place : place + 1] if new_names.index(hidden) < place else ():
            if name in old_names[:place] or (name not in old and old_names[place - 1] not in new):
                return [name]
        # Its name may have gone to another column. Then the hidden one stands in front of it.
        was_before, is_before = old_names[:place], new_names[: new_names.index(hidden)]
        has_moved_up = any(name in old_names[place + 1 :] for name in is_before)
        has_lost_next = any(name not in new for name in old_names[place + 1 : place + 2])
        if len(is_before) <= len(was_before) and not (has_moved_up or has_lost_next):
            return []
        kept = [index for index, name in enumerate(is_before) if name in was_before]
        arrivals = is_before[max(kept, default=-1) + 1 :]
        at_its_place = {*arrivals[:1], *is_before[place : place + 1]}
        rotated = is_before[place : place + 1] if has_moved_up else []
        return [*rotated, *(name for name in arrivals if name in at_its_place or name not in old)]
    added = [name for name in new if name not in old]
    retyped = [name for name in new if name in old and old[name] != new[name] == old[hidden]]
    followers = [new_names.index(name) for name in old_names[place + 1 :] if name in new]
    if keeps_order and followers:
        added = [name for name in added if new_names.index(name) < followers[0]]
    return [*added, *retyped, *displaced]


def _by_reused_name(hidden: str, old: ColumnTypes, table: TableSchema) -> list[str]:
    """The columns that may be the hidden one, if one column took the name and place of another."""
    key = table.key.fields if table.key else {}
    if hidden in key:
        return []  # The key would have followed it to its new name.
    new = column_types_of(table)
    added = [name for name in new if name not in old and hidden in new]
    if table.connector not in ("mysql", "mariadb") or table.logged_renames is not None:
        # Rows without an envelope do not tell their database, so only a name like `ssn_old` counts.
        return [] if table.connector else [n for n in added if hidden.lower() in n.lower()]
    # `DROP city, CHANGE ssn city` leaves the same columns as `DROP ssn`, if the two are neighbours.
    kept = [name for name in old if name in new or name == hidden]
    place = kept.index(hidden)
    neighbours = [] if hidden in new else kept[max(place - 1, 0) : place + 2]
    shown = (name for name in (*added, *neighbours) if name in new and name not in key)
    return [name for name in shown if can_hold(new[name], old[hidden])]


def to_move(
    spec: Spec,
    old: tuple[str, str],
    new: tuple[str, str],
    is_certain: bool,
    way_to_show: str | None = None,
) -> Move:
    old_name, new_name = ".".join(old), ".".join(new)
    path = _place_of_hiding(spec, *old)
    if old[0] == new[0]:
        how = "was" if is_certain else "may have been"
        message = f'{old_name} is hidden, and {how} renamed to "{new[1]}", which is not.'
    else:
        how = "are" if is_certain else "may be"
        message = f"{old_name} is hidden, and its values {how} in {new_name}, which is not."
    fix = f"Hide {new_name} too. If it may be shown, {way_to_show or f'stop hiding {old_name}'}."
    return Move(new[1], _moved(path, message, fix), origin=old)


def _moved(path: SpecPath, message: str, fix: str) -> Diagnostic:
    return Diagnostic(Code.HIDDEN_COLUMN_MOVED, path, message, fix)


def _place_of_hiding(spec: Spec, table: str, column: str) -> SpecPath:
    if spec.columns.hiding_in(table)(column):
        rule = deciding_rule(spec.columns.rules_of(table), column)
        return ("columns", *rule.at) if rule else ("columns",)
    names = spec.names_of(table, column)
    removals = (path for path, step in spec.steps() if any(map(step.hiding_in(table), names)))
    return next(removals, ("columns",))
