"""Adds versions to a history in PostgreSQL with one statement, without reading the latest ones.

The pipeline can then decode the next batch meanwhile. The statement fails unless each row is new,
or has a current version that is older and has other values. The batch then takes the slow way.
"""

from collections.abc import Sequence

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.modes import STAMP, SYNCED_AT, VALID_FROM, VALID_TO
from rowtailor.connectors.mirror.stamps import CLOSED, EFFECT_AT, NEWEST_IN_SQL
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow

FOLLOWS, REPLACES, ENDS, IS_NEW = range(4)
"""What a row does to its key's stored version. One that `FOLLOWS` comes after another of the batch,
and one that `ENDS` is not itself a version."""


def append_versions(
    database: Database, table: Table, stored: Table, rows: Sequence[SqlRow]
) -> None:
    """Each row has the columns of `stored`, and then one of the numbers above."""
    name, columns = database.quote(table.name), list(stored.columns)
    staged = {column: f"s.c{index}" for index, column in enumerate(columns)}
    start, same = staged[VALID_FROM], [database.equals(table, n) for n in table.other_columns]
    is_replaced = (
        f"t.{VALID_TO} IS NULL AND t.{VALID_FROM} < {start}"
        f" AND 'epoch'::timestamptz + {NEWEST_IN_SQL}::bigint * interval '1 microsecond' < {start}"
        f" AND (s.n = {ENDS} OR s.n = {REPLACES} AND NOT ({' AND '.join(same) or 'true'}))"
    )
    settings = {
        VALID_TO: f"CASE WHEN 1 / (({is_replaced}) IS TRUE)::integer = 1 THEN {start} END",
        STAMP: f"overlay({staged[STAMP]} PLACING '{CLOSED}' FROM {EFFECT_AT})",
    }
    settings |= {SYNCED_AT: staged[SYNCED_AT]} if SYNCED_AT in staged else {}
    match = " AND ".join(f"v.{database.quote(each)} = {staged[each]}" for each in table.key)
    # With no statistics yet, the planner would scan a small table once for each row.
    database.send("SET LOCAL enable_seqscan = off")
    database.send(
        f"WITH s AS {database._stage(stored, columns, rows, is_numbered=True)}, ended AS ("
        f"UPDATE {name} AS t SET {', '.join(f'{n} = {value}' for n, value in settings.items())}"
        f" FROM s, LATERAL (SELECT tableoid, ctid FROM {name} AS v WHERE {match}"
        f" ORDER BY v.{VALID_FROM} DESC LIMIT 1) AS e"
        f" WHERE s.n <> {FOLLOWS} AND t.tableoid = e.tableoid AND t.ctid = e.ctid)"
        f" INSERT INTO {name} ({database._list(columns)}) OVERRIDING SYSTEM VALUE"
        f" SELECT {', '.join(staged.values())} FROM s WHERE s.n <> {ENDS}"
    )
