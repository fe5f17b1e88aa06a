"""The rows that one of the source's tables has in a mirror's table, after Merge or Route.

Snapshots of several parts may overlap. They share one list of the keys that have been written, and
each is swept by itself when it ends.
"""

from rowtailor.connectors.mirror.metadata import Part, SweepState
from rowtailor.connectors.mirror.naming import name_clash
from rowtailor.connectors.mirror.progress import note_removal
from rowtailor.connectors.mirror.removal import remove_rows
from rowtailor.connectors.mirror.scope import to_condition
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.sweep import Sweep
from rowtailor.events.table import TableSchema


def part_name_of(schema: TableSchema) -> str:
    return schema.later_name or schema.name or schema.source_destination


def _tag_of(schema: TableSchema) -> tuple[str, str | int] | None:
    tag = schema.routing and schema.routing.tag
    return (tag.field, tag.value) if tag else None


class Parts:
    """All methods but `has` and `rows_of` need a transaction that may change tables."""

    def __init__(self, structure: Structure, sweep: Sweep) -> None:
        self._structure, self._database, self._sweep = structure, structure.database, sweep

    def has(self, schema: TableSchema) -> bool:
        return schema.is_partial or part_name_of(schema) in self._structure.state.parts

    def add(self, schema: TableSchema) -> Part:
        structure, name, tag = self._structure, part_name_of(schema), _tag_of(schema)
        parts = structure.state.parts
        if name not in parts:
            others = (n for n, each in parts.items() if n not in schema.former_names)
            if other := next((n for n in others if None in (tag, parts[n].tag)), None):
                raise name_clash(structure.name, other, name, "\n  Or join them with a Merge step.")
            parts[name] = Part(tag)
            structure.save()
        return parts[name]

    def follow(self, schema: TableSchema, former_names: list[str], *, is_refilled: bool) -> None:
        """After a rename, or a new `value` in Merge, the table's rows have an outdated field."""
        parts, name = self._structure.state.parts, part_name_of(schema)
        for old in filter(None, [parts.pop(each, None) for each in (*former_names, name)]):
            if old.tag != _tag_of(schema) and is_refilled:
                self._remove(self._condition(old.tag))
                note_removal(self._structure)
        parts[name] = Part(_tag_of(schema))
        self._structure.save()

    def is_current(self, schema: TableSchema, former_names: list[str]) -> bool:
        parts = self._structure.state.parts
        is_retagged = parts.get(part_name_of(schema), Part(_tag_of(schema))).tag != _tag_of(schema)
        return not is_retagged and parts.keys().isdisjoint(former_names)

    def rows_of(self, schema: TableSchema) -> str | None:
        """The condition for the rows that one of the source's tables has here, if it has any."""
        is_here = _tag_of(schema) or part_name_of(schema) in self._structure.state.parts
        return self._condition(_tag_of(schema)) if is_here or not schema.is_shared else None

    def begin_snapshot(self, schema: TableSchema) -> None:
        structure, database = self._structure, self._database
        if not structure.exists:
            return
        part, own = self.add(schema), self._condition(_tag_of(schema))
        scope = to_condition(schema.snapshot_scope, structure) if schema.snapshot_scope else "true"
        is_swept = scope is not None and not schema.keeps_removed_rows
        query = f"SELECT 1 FROM {database.quote(structure.name)} WHERE {own} LIMIT 1"
        part.sweep = None
        if is_swept and not structure.state.key:
            self._remove(own)
            note_removal(structure)
        elif is_swept and database.run(query):
            if structure.has_seen_table:
                database.run(f"DELETE FROM {database.quote(structure.seen_name)} WHERE {own}")
            else:
                self._sweep.begin()
            assert structure.state.sweep is not None
            part.sweep = SweepState(structure.state.sweep.id, condition=f"{own} AND ({scope})")
        structure.save()

    def end_snapshot(self, name: str, *, is_whole: bool) -> None:
        structure, state = self._structure, self._structure.state
        if (part := state.parts.get(name)) is None or (sweep := part.sweep) is None:
            return
        list_id = state.sweep.id if state.sweep and structure.has_seen_table else None
        # A list that was made anew in the meantime lacks some of this snapshot's keys.
        if is_whole and sweep.id == list_id:
            self._remove(f"{sweep.condition} AND {self._sweep.is_not_in(structure.seen_name)}")
            note_removal(structure)
        part.sweep = None
        structure.save()
        if not any(each.sweep and each.sweep.id == list_id for each in state.parts.values()):
            structure.drop_key_lists()

    def _condition(self, tag: tuple[str, str | int] | None) -> str:
        database = self._database
        return f"{database.quote(tag[0])} = {database.literal(tag[1])}" if tag else "true"

    def _remove(self, condition: str) -> None:
        remove_rows(self._structure, condition, self._sweep.read_at)
