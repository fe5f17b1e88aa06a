"""Takes rows out of a table's current ones, in the way of its mode."""

from rowtailor.connectors.mirror.commits import now, time_writer
from rowtailor.connectors.mirror.modes import STAMP, SYNCED_AT, VALID_FROM
from rowtailor.connectors.mirror.structure import Structure


def remove_rows(
    structure: Structure, condition: str, at: int | None = None, stamp: str | None = None
) -> None:
    """`at` is when they went, in microseconds, if that is known. `stamp` is for a history."""
    database, mode, table = structure.database, structure.mode, structure.keys_only
    name, write = database.quote(table.name), time_writer(database)
    if not mode.keeps_rows:
        # SQLite empties a table at once only if the statement has no condition.
        database.run(f"DELETE FROM {name}" + f" WHERE {condition}" * (condition != "true"))
        return
    settings = {table.end: (end := database.literal(write(at or now())))}
    if mode.is_history:
        later = database.just_after.format(VALID_FROM)
        settings[table.end] = f"CASE WHEN {VALID_FROM} < {end} THEN {end} ELSE {later} END"
    if stamp:
        settings[STAMP] = database.literal(stamp)
    if mode.has_synced_at:
        settings[SYNCED_AT] = database.literal(write(now()))
    changes = ", ".join(f"{column} = {value}" for column, value in settings.items())
    database.run(f"UPDATE {name} SET {changes} WHERE ({condition}) AND {table.is_current()}")
