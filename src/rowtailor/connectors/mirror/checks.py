"""What can be said of a mirror before anything runs."""

from collections.abc import Iterator, Sequence

from rowtailor.compiler.event_filter import LEAVING, TOMBSTONES
from rowtailor.connectors.mirror.naming import MirrorError, Naming, name_clash, subject_of
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.sink import Delivery
from rowtailor.diagnostics import Code, Diagnostic, EventError, did_you_mean
from rowtailor.events.table import TableSchema, is_glob_match

_SINK, _NAMES = ("sink",), ("sink", "names")
_MOST_DIGITS = {"duckdb": ("DuckDB", 38, 38), "mysql": ("MySQL", 65, 30)}


def check_deliveries(deliveries: Sequence[Delivery], naming: Naming) -> Iterator[Diagnostic]:
    tables = [each.table for each in deliveries if each.table.shape != "message"]
    yield from _check_entries(tables, naming)
    owners: dict[str, TableSchema] = {}
    for delivery in deliveries:
        table = delivery.table
        if table.shape == "message" or table.is_partial:
            continue
        try:
            name = naming.table_name(table)
            first = owners.setdefault(naming.fold(name), table)
            # The plans have judged the tables that steps send to one destination.
            is_routed = table.routing and first.destination == table.destination
            if (first.name, first.destination) != (table.name, table.destination) and not is_routed:
                are_named_apart = first.name != table.name
                pair = (t.name if are_named_apart else t.destination for t in (first, table))
                raise name_clash(name, *pair)
            wanted = Rows(table).to_table(name)
            naming.require_columns(table, wanted.columns)
        except (MirrorError, EventError) as error:
            code = error.code if isinstance(error, MirrorError) else Code.SINK_MISFIT
            yield Diagnostic(code, _SINK, error.message, error.fix)
        else:
            yield from check_removals(delivery)
            yield from _check_decimals(table, wanted, naming)


def _check_entries(tables: Sequence[TableSchema], naming: Naming) -> Iterator[Diagnostic]:
    used = {naming.entry_for(table) for table in tables}
    for entry in naming.names:
        is_chosen = any(t.is_pattern and is_glob_match(entry, t.destination) for t in tables)
        if tables and entry not in used and not is_chosen:
            fix = did_you_mean(entry, (table.name for table in tables), "Take it out of `names`.")
            message = f'No table or destination is named "{entry}".'
            yield Diagnostic(Code.UNUSED_PATTERN, (*_NAMES, entry), message, fix)


def check_removals(delivery: Delivery) -> Iterator[Diagnostic]:
    subject, kinds = subject_of(delivery.table), delivery.event_filter.kinds
    if delivery.table.key is None and "update" in kinds and not delivery.event_filter.follows_rows:
        yield Diagnostic(
            Code.SINK_NOTE,
            _SINK,
            f"{subject} has no key, and the steps do not deliver each old row. So an update adds a"
            " row to its mirror, and leaves the old one.",
            f"Let deletes through with their rows, or name a key: keys: {{{subject}: [id]}}",
        )
        return
    routing = delivery.table.routing
    if not kinds & {"insert", "update"} or (routing and routing.is_outbox):
        return  # A snapshot alone, or messages that are meant to stay.
    if not kinds & {"delete", TOMBSTONES}:
        lost = f"Deletes from {subject} are dropped before the mirror"
        fix = "Let them through: see `deletes` in Shape and `operations` in Keep."
    elif LEAVING not in kinds:
        lost = f"A row of {subject} that stops matching a rule is not sent as a delete"
        fix = "Write `on_leave: delete` in the Keep step."
    elif "truncate" not in kinds and delivery.table.connector != "mongodb":
        lost = f"Truncates of {subject} are dropped before the mirror"
        fix = "Add `truncate` to the `operations` of the Keep step."
    else:
        return
    yield Diagnostic(Code.SINK_MISSES_DELETES, _SINK, f"{lost}, so stale rows stay in it.", fix)


def _check_decimals(table: TableSchema, wanted: Table, naming: Naming) -> Iterator[Diagnostic]:
    if naming.dialect not in _MOST_DIGITS:
        return
    database, digits, scale = _MOST_DIGITS[naming.dialect]
    if names := [
        name
        for name, type_ in wanted.columns.items()
        if type_.kind == "decimal" and (type_.size > digits or type_.scale not in range(scale + 1))
    ]:
        yield Diagnostic(
            Code.SINK_NOTE,
            _SINK,
            f"No decimal of {database} holds every value of {', '.join(names)} in"
            f" {subject_of(table)}, so the mirror keeps the digits as text.",
            f"Cast it in your queries, or give the source's column at most {digits} digits.",
        )
