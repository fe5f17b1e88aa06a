"""Fits events that are older than the source's catalog to the tables as they are named now."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter

from rowtailor.compiler import kernels
from rowtailor.connectors.mirror.identity import TableIdentity, ids_of_field
from rowtailor.connectors.mirror.migration import default_of
from rowtailor.connectors.mirror.rows import REMOVALS, Rows
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import ColumnType, widest
from rowtailor.connectors.sink import Delivery
from rowtailor.events.arrays import Array, Fields, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETED_FLAG, SNAPSHOT, TRUNCATE, Json
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType


@dataclass(frozen=True, slots=True)
class Translation:
    """From the events of one schema to those that the mirror's table takes."""

    table: TableSchema
    names: Mapping[str, str | None]
    """The fields that have another name in the mirror. None leaves one out."""
    defaults: Mapping[str, Json]
    """The fields that the events lack."""
    converted: Sequence[str] = ()
    """The fields whose text, as the source spelled it, is that of another type than today's."""
    only_ops: frozenset[str] | None = None
    """Where the other events do not fit. A snapshot will bring their rows."""

    def apply(self, records: RecordBatch) -> RecordBatch:
        if self.only_ops is not None:
            records = records.take([n for n, op in enumerate(records.ops) if op in self.only_ops])
        records = copy(records)
        records.table, records.destination = self.table, self.table.destination
        if records and (self.names or self.defaults or self.converted):
            records.keys = self._of(records.keys, {})
            records.before = self._of(records.before, self.defaults)
            records.after = self._of(records.after, self.defaults)
            if records.rows is not None:
                records.rows = self._of(records.rows, self.defaults)
            if records.headers:
                records.headers = kernels.change_header_keys(records, self._of, {})
        return records

    def _of(self, objects: Array, defaults: Mapping[str, Json]) -> Array:
        def translate(rows: Sequence[int], fields: Fields) -> Fields:
            fields = kernels.with_names(fields, self.names)
            fields |= {name: to_values(fields[name]) for name in self.converted if name in fields}
            return {name: [value] * len(rows) for name, value in defaults.items()} | fields

        return to_struct(objects).map_groups(translate)


def translate(
    event: TableSchema, delivery: Delivery, identity: TableIdentity, structure: Structure
) -> Translation | None:
    """None where the events fit as they are."""
    today = delivery.table
    named = event
    if event.name != today.name:
        named = replace(event, name=today.name, destination=today.destination, later_name=None)
    if event.is_partial or event.is_transformed or _is_truncate(event):
        return None if named is event else Translation(named, {}, {})
    old, new = Rows(replace(event, caveats={})), Rows(today)
    fields = {**old.fields, **old.key_fields}
    places = _find_places(event, fields, identity, structure)
    types = {places[name]: each for name, each in old.to_table("").columns.items()}
    wanted = new.to_table("").columns
    misfits = {
        name
        for name, type_ in wanted.items()
        if name in types
        and not _fits(types[name], structure.own_type(name) or type_, name in new.key_fields)
    }
    key = [places[name] for name in old.key_fields]
    has_key = set(key) == set(new.key_fields) and misfits.isdisjoint(key)
    if today.is_due_for_snapshot and (misfits or not has_key):
        only_ops = frozenset({SNAPSHOT, TRUNCATE, *(REMOVALS if has_key and key else ())})
    elif set(key) != set(new.key_fields):
        return None if named is event else Translation(named, {}, {})  # They stop the run.
    else:
        only_ops = None
    row = {place: each for name, each in fields.items() if (place := places[name])}
    lacking = {n: default_of(delivery, n) for n in new.fields if n not in row}
    names = {name: place for name, place in places.items() if name != place}
    left_out = today.row.fields.keys() - wanted.keys() - {DELETED_FLAG}
    if not (names or lacking or left_out or only_ops is not None):
        return None if named is event else Translation(named, {}, {})
    types_of_row = {**today.row.fields, **{n: t for n, t in lacking.items() if t}, **row}
    origins = {places.get(name): each for name, each in event.origins.items()}
    table = replace(
        today.with_columns(types_of_row),
        key=today.key
        and today.key.with_fields({n: row.get(n, t) for n, t in new.key_fields.items()}),
        identity=event.identity and frozenset(places.get(n) or n for n in event.identity),
        origins={n: today.origins.get(n) or origins.get(n, frozenset()) for n in types_of_row},
    )
    converted = [
        place
        for name, place in places.items()
        if place and (place not in wanted or _sql_types(event, name) != _sql_types(today, place))
    ]
    defaults = {name: each and each.default for name, each in lacking.items()}
    return Translation(table, names, defaults, converted, only_ops)


def fits_as_it_is(event: TableSchema, structure: Structure) -> bool:
    """For a table that the catalog lacks: whether the mirror's has the same columns."""
    identity, rows = structure.state.identity, Rows(event)
    if not structure.exists or identity is None or event.is_partial:
        return True
    if identity.id != event.table_id:
        return False
    if _is_truncate(event):
        return True
    wanted, columns = rows.to_table(structure.name), identity.columns
    are_same = all(
        columns[name].may_be(ids_of_field(event, name))
        if name in columns
        else name not in wanted.key
        for name in wanted.columns
    )
    return are_same and structure.has_key(wanted) and not structure.misfits(wanted)


def _is_truncate(event: TableSchema) -> bool:
    return event.key is None and list(event.row.fields) == ["__op"]


def _find_places(
    event: TableSchema, fields: Mapping[str, FieldType], today: TableIdentity, structure: Structure
) -> dict[str, str | None]:
    """The mirror's column for each field. That of a dropped column may have been moved aside."""
    stored = structure.state.identity if structure.exists else None
    columns = {**(stored.columns if stored else {}), **today.columns}
    ids = {name: ids_of_field(event, name) for name in fields}
    places: dict[str, str | None] = {
        name: name for name in fields if name in columns and columns[name].may_be(ids[name])
    }
    taken = {*map(structure.fold, columns), *structure.sql_types}
    for name in (each for each in fields if each not in places):
        free = (each for each in columns if each not in places.values())
        alike = [n for n in free if columns[n].ids and set(columns[n].ids) <= set(ids[name])]
        is_gone = today.source_columns.keys().isdisjoint(ids[name])
        is_free = is_gone and structure.fold(name) not in taken
        # Those of today come first, and there are several only where the spec copies a column.
        alike.sort(
            key=lambda n: (n not in today.columns, structure.is_key(n) != _is_key(event, name))
        )
        places[name] = alike[0] if alike else name if is_free else None
    wanted = Rows(replace(event, caveats={})).to_table("").columns
    for name, place in places.items():
        if structure.mode.keeps_rows and stored and not _is_key(event, name):
            # The values from before a change of type have a column of their own.
            aside = (n for n, c in stored.columns.items() if not c.digest and c.ids)
            alike = [n for n in aside if set(stored.columns[n].ids) <= set(ids[name])]
            fitting = (n for n in (place, *alike) if n and _holds(structure, n, wanted.get(name)))
            place = places[name] = next(fitting, place) if alike else place
        own = structure.own_type(place) if place and place not in today.columns else None
        if own and widest(own, wanted[name]) is None:
            places[name] = None
    return places


def _holds(structure: Structure, column: str, type_: ColumnType | None) -> bool:
    own = structure.own_type(column)
    return bool(own and type_ and widest(own, type_))


def _is_key(table: TableSchema, field: str) -> bool:
    return table.key is not None and field in table.key.fields


def _sql_types(table: TableSchema, field: str) -> list[str | None]:
    origins = [field] if _is_key(table, field) else table.origins.get(field, ())
    return [table.database_types.get(origin) for origin in sorted(origins)]


def _fits(older: ColumnType, stored: ColumnType, is_key: bool) -> bool:
    """A key must stay spelled as it is."""
    wider = widest(stored, older)
    is_respelled = wider and (wider.kind, wider.scale or 0) != (stored.kind, stored.scale or 0)
    return wider is not None and not (is_key and is_respelled)


def in_commit_order(records: Sequence[RecordBatch]) -> Iterator[RecordBatch]:
    """A table that was renamed has record batches under several names, and they may overlap."""
    names: dict[str | None, set[str]] = {}
    for each in records:
        names.setdefault(each.table.table_id, set()).add(each.table.name)
    renamed = [
        each for each in records if each.table.table_id and len(names[each.table.table_id]) > 1
    ]
    yield from (each for each in records if each not in renamed)
    rows = sorted(
        (number, part, row)
        for part, each in enumerate(renamed)
        for row, number in enumerate(each.numbers)
    )
    for part, run in groupby(rows, itemgetter(1)):
        yield renamed[part].take([row for _, _, row in run])
