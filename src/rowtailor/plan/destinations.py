"""Tables that would share a destination or a topic by accident, as they become known."""

from collections import defaultdict

from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.mirror.options import KeepsRows
from rowtailor.connectors.sink import SinkOptions
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import TableSchema, Tag, to_destination
from rowtailor.plan.plan import Plan
from rowtailor.steps.merge import TAG

_Problem = tuple[str, str]


class Destinations:
    def __init__(self, sink: SinkOptions | None) -> None:
        self._goes_by_table = isinstance(sink, KeepsRows)
        self._kafka = (sink, sink.topic_users()) if isinstance(sink, KafkaSinkOptions) else None
        self._tables: dict[str, str] = {}
        self._plans: dict[str, dict[Tag | str, Plan]] = defaultdict(dict)
        """By destination, and then by Merge's field or else the table's name."""
        self._examples: dict[str, dict[object, Plan]] = defaultdict(dict)
        """By destination, the first table of each form: its key and its columns."""

    def clashes_of(self, plan: Plan) -> list[Diagnostic]:
        """Register a plan's table, and report a clash with any table registered before."""
        table = plan.output
        clash = self._by_route(plan) or (None if self._goes_by_table else self._by_name(table))
        if self._kafka and not clash and plan.event_filter.kinds and not plan.errors:
            sink, users = self._kafka
            clash = users.add(sink.topic_of(table.destination, table), table.destination, table)
        return [clash] if clash else []

    def _by_name(self, table: TableSchema) -> Diagnostic | None:
        """A destination has `_` for each character of a table's name that a topic may not hold."""
        is_routed = table.routing or not table.destination.endswith(to_destination("", table.name))
        if is_routed or table.is_name_guessed or table.is_partial or not table.name:
            return None
        first = self._tables.setdefault(table.destination, table.name)
        if first in (table.name, *table.former_names) or table.later_name == first:
            return None
        message = (
            f"{first} and {table.name} both have the destination {table.destination}, where the"
            " rows of one would replace those of the other."
        )
        fix = "Capture each in a pipeline of its own, rename one, or deliver to a `table` sink."
        return Diagnostic(Code.DESTINATION_CLASH, ("source",), message, fix)

    def _by_route(self, plan: Plan) -> Diagnostic | None:
        table = plan.output
        if table.is_partial or not table.name or plan.errors:
            return None
        users, examples = self._plans[table.destination], self._examples[table.destination]
        place = (table.routing and table.routing.tag) or table.name
        problem = _lost_tag(plan) if self._goes_by_table else None
        # Thousands of tables may be merged, so each is compared only with one of each form.
        for other in filter(None, (users.get(place), *examples.values())):
            if not _is_same_table(table, other.output) and (table.routing or other.output.routing):
                problem = problem or self._problem_between(plan, other)
        if problem is None:
            users[place] = plan
            columns = frozenset((*plan.table.row.fields, *plan.table.omitted))
            examples.setdefault((frozenset(table.key.fields if table.key else ()), columns), plan)
            return None
        path = next((s.path for s in plan.steps if s.output.routing), ("transforms",))
        return Diagnostic(Code.DESTINATION_CLASH, path, *problem)

    def _problem_between(self, plan: Plan, other: Plan) -> _Problem | None:
        tables = other.output, plan.output
        both = f"{tables[0].name} and {tables[1].name} both go to {tables[0].destination}"
        tags = [each.routing and each.routing.tag for each in tables]
        keys = [set(each.key.fields) if each.key else set() for each in tables]
        if tags[0] and tags[0] == tags[1]:
            return (
                f'{both} with the same "{tags[0].field}", so their rows cannot be told apart.',
                'Give Merge a `value` that differs, such as "{{ source.table }}".',
            )
        if not self._goes_by_table:
            may_share = all(tags) or any(t.routing and t.routing.may_share for t in tables)
            if may_share or not keys[0] or keys[0] != keys[1]:
                return None
            return (
                f"{both}, where a row of one would replace a row of the other.",
                "Join them with a Merge step, or put {{ source.table }} in `to`. If their keys"
                " never meet, write `allow_shared: true`.",
            )
        if not (tags[0] and tags[1] and tags[0].field == tags[1].field):
            return f"{both}, which is one table in the mirror.", "Join them with a Merge step."
        if keys[0] != keys[1]:
            return f"{both}, and have different keys.", "Give both the same key, under `keys`."
        ours, theirs = _treatments_in(plan), _treatments_in(other)
        if unlike := [name for name in ours if ours[name] != theirs.get(name, ours[name])]:
            return (
                f'{both}, and the spec hides or removes "{unlike[0]}" in only one of them.',
                "Name the column with a glob that covers all of the merged tables.",
            )
        return None


def _is_same_table(one: TableSchema, other: TableSchema) -> bool:
    names = [{t.name, t.later_name or t.name, *t.former_names} for t in (one, other)]
    return not names[0].isdisjoint(names[1])


def _treatments_in(plan: Plan) -> dict[str, set[bool]]:
    """For each of a table's columns, whether the fields that are made from it are masked."""
    fields = plan.steps[-1].columns.values()
    return {
        name: {each.is_masked for each in fields if name in each.origins}
        for name in (*plan.table.row.fields, *plan.table.omitted)
    }


def _lost_tag(plan: Plan) -> _Problem | None:
    """Without a key, only Merge's field in the row leads a mirror to one table's rows."""
    table = plan.output
    if table.key or not (table.routing and (tag := table.routing.tag)):
        return None
    column = plan.steps[-1].columns.get(tag.field)
    if column and column.derivation == ((TAG, tag.value),):
        return None
    return (
        f'{table.name} has no key, so a mirror needs "{tag.field}" in its rows, unchanged.',
        "Leave `add_to` out and let no later step change that field, or choose `keys`.",
    )
