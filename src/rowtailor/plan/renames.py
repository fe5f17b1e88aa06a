"""The names that the columns of an older event have today."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rowtailor.diagnostics import closest
from rowtailor.events.codecs import codec_for
from rowtailor.events.table import TableSchema
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import is_confirmed


def follow_renames(
    spec: Spec,
    table: TableSchema,
    later_schemas: Sequence[TableSchema],
    was_hidden: Callable[[TableSchema, str], bool | None],
    *,
    may_guess: bool = True,
) -> TableSchema:
    """An event's schema with `later_column_names`, as far as the source has not given them.

    A hidden column that is gone today stays out, even if the spec no longer names it.
    """
    hiding, rules = spec.hiding_in(table), spec.columns.rules_of(table)
    later: dict[str, str | None] = {}
    gone = table.dropped_columns
    if later_schemas and not table.table_id:
        latest = later_schemas[-1]
        gone = frozenset(table.row.fields.keys() - latest.row.fields.keys())
        guesses = _guess(spec, table, latest, was_hidden)
        for name, new in guesses.items():
            # If a schema in between has neither name, the column was dropped and not renamed.
            names = {name, *(latest.row.fields.keys() - table.row.fields.keys())}
            is_drop = any(
                names.isdisjoint(each.row.fields) and len(each.row.fields) < len(table.row.fields)
                for each in later_schemas
            )
            if is_drop or not (may_guess or was_hidden(table, name)):
                continue
            if new is None or not any(_is_added_after(name, new, each) for each in later_schemas):
                later[name] = new
            elif hiding(new) > hiding(name) and not is_confirmed(rules, name, is_new=True):
                later[name] = None  # Its values may have been copied to the hidden column.
    for name in gone:
        is_shown = not hiding(later.get(name) or name)
        if is_shown and was_hidden(table, name) and not is_confirmed(rules, name, is_new=True):
            later[name] = None
    if not later:
        return table
    return replace(table, later_column_names={**table.later_column_names, **later})


def _is_added_after(name: str, new: str, table: TableSchema) -> bool:
    """Whether a schema has both columns in this order, so that one is not the other renamed."""
    return [each for each in table.row.fields if each in (name, new)] == [name, new]


def _guess(
    spec: Spec,
    table: TableSchema,
    latest: TableSchema,
    was_hidden: Callable[[TableSchema, str], bool | None],
) -> dict[str, str | None]:
    """Guess renames from column order. A wrong guess may hide a value, but never shows one."""
    hiding, old, new = spec.hiding_in(table), table.row.fields, latest.row.fields
    rules, lost = spec.columns.rules_of(table), old.keys() - new.keys()
    # A hidden column that is new needs no other origin if a hidden one is gone.
    hidden_lost = sum(bool(hiding(name) or was_hidden(table, name)) for name in lost)
    is_explained = hidden_lost >= sum(bool(hiding(name)) for name in new.keys() - old.keys())
    later: dict[str, str | None] = {}
    for name in lost:
        gone, added = _in_its_place(name, table, latest)
        is_shown = is_confirmed(rules, name, is_new=True)
        is_shown |= is_explained and not (hiding(name) or was_hidden(table, name))
        successor = dict(zip(gone, added, strict=False)).get(name)
        if successor and _kind(latest, successor) == _kind(table, name):
            is_safe = hiding(successor) >= hiding(name) or was_hidden(table, name) is False
            is_lossy = is_shown and hiding(successor) > hiding(name)
            later |= {name: successor} if is_safe and not is_lossy else {}
        possible = [successor] if successor and len(gone) == len(added) else added
        is_in_key = table.key is not None and name in table.key.fields
        if not (is_in_key or is_shown) and any(
            hiding(each) > hiding(later.get(name) or name) for each in possible
        ):
            later[name] = None
    swapped = maybe_swapped(spec, table, latest)
    return later | {name: None for name in swapped if was_hidden(table, name)}


def maybe_swapped(spec: Spec, table: TableSchema, latest: TableSchema) -> dict[str, str]:
    """The shown columns of an older event that have traded places with a hidden one, by name."""
    hiding, rules = spec.hiding_in(table), spec.columns.rules_of(table)
    old, new = table.row.fields, latest.row.fields
    places = zip(filter(new.__contains__, old), filter(old.__contains__, new), strict=True)
    in_place = {name for name, same in zip(old, new, strict=False) if name == same}
    return {
        name: successor
        for name, successor in (places if table.has_every_column else ())
        if hiding(successor) > hiding(name) and name not in in_place
        if _kind(latest, successor) == _kind(table, name) and not is_confirmed(rules, name)
    }


def follow_ids(table: TableSchema, catalog: Sequence[TableSchema]) -> TableSchema:
    """A stored schema with the names that its columns' ids have in today's catalog."""
    today = next((each for each in catalog if each.table_id == table.table_id), None)
    if today is None:
        return table
    names = {ids[0]: name for name, ids in today.column_ids.items()}
    later = {name: names.get(ids[0]) for name, ids in table.column_ids.items()}
    return replace(
        table,
        later_name=None if today.name == table.name else today.name,
        later_column_names={name: new for name, new in later.items() if new not in (name, None)},
        dropped_columns=frozenset(name for name, new in later.items() if new is None),
    )


def likely_rename(column: str, old: TableSchema, new: TableSchema) -> str | None:
    """Guess a column's new name from its type, its place and the likeness of the names."""
    before, after = old.row.fields, new.row.fields
    if column not in before or column in after:
        return None
    added = [name for name in after if name not in before]
    alike = [name for name in added if _kind(new, name) == _kind(old, column)]
    # Added columns come last, so renamed neighbours pair up from the left.
    paired = dict(zip(*_in_its_place(column, old, new), strict=False)).get(column)
    return closest(column, alike) or (paired if paired in alike else closest(column, added))


def _in_its_place(column: str, old: TableSchema, new: TableSchema) -> tuple[list[str], list[str]]:
    """The columns that disappeared from this column's place, and those that appeared there."""
    before, after = old.row.fields, new.row.fields

    def place(name: str, names: Sequence[str]) -> int:
        return sum(each in before and each in after for each in names[: names.index(name)])

    spot = place(column, list(before))
    gone = [name for name in before if name not in after and name not in new.omitted]
    rivals = [name for name in gone if place(name, list(before)) == spot]
    in_place = [name for name in after if name not in before and place(name, list(after)) == spot]
    return rivals, in_place


def _kind(table: TableSchema, column: str) -> str:
    return codec_for(table.row.fields[column]).kind
