"""What `rowtailor status` and `rowtailor reset` do for PostgreSQL."""

from psycopg import sql

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.connection import connect
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.provision import load_state
from rowtailor.connectors.postgres.state import to_lsn_text
from rowtailor.diagnostics import RowtailorError


def read_status(options: PostgresOptions, pipeline: Pipeline) -> dict[str, object]:
    state = load_state(options, pipeline)
    with connect(options) as connection:
        slot = replication.read_slot(connection, state.slot)
        now = replication.current_lsn(connection) if slot else 0
    if slot is None:
        condition = "not made yet" if state.lsn is None else "dropped"
    else:
        condition = "lost" if slot.is_lost else "idle" if slot.reader_pid is None else "being read"
    return {
        "slot": state.slot,
        "slot_state": condition,
        "snapshot_done": bool(state.snapshotted),
        "position": None if state.lsn is None else to_lsn_text(state.lsn),
        "lag_bytes": max(now - state.lsn, 0) if slot and state.lsn else None,
        "retained_wal_bytes": now - slot.restart_lsn if slot and slot.restart_lsn else None,
    }


def list_created(options: PostgresOptions, pipeline: Pipeline) -> list[str]:
    state = load_state(options, pipeline)
    owned = {
        f"the replication slot {state.slot}": state.owns_slot,
        f"the publication {state.publication}": state.owns_publication,
    }
    return [thing for thing, is_owned in owned.items() if is_owned]


def drop_created(options: PostgresOptions, pipeline: Pipeline) -> None:
    state = load_state(options, pipeline)
    if not (state.owns_slot or state.owns_publication):
        return
    with connect(options) as connection:
        if state.owns_slot and (slot := replication.read_released_slot(connection, state.slot)):
            if slot.reader_pid is not None:
                raise RowtailorError(
                    f"The server's process {slot.reader_pid} is reading the slot {state.slot}.",
                    "Stop that reader first.",
                )
            connection.execute("SELECT pg_drop_replication_slot(%s)", [state.slot])
        if state.owns_publication:
            name = sql.Identifier(state.publication)
            connection.execute(sql.SQL("DROP PUBLICATION IF EXISTS {}").format(name))
