"""Bringing the state directory and the publication in line with the spec."""

import logging

from msgspec.structs import replace

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.checks import Survey
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.state import REQUESTED, PostgresState, new_state
from rowtailor.diagnostics import RowtailorError, to_count

log = logging.getLogger(__name__)


def load_state(options: PostgresOptions, pipeline: Pipeline) -> PostgresState:
    fresh = new_state(options, pipeline)
    stored = pipeline.state.load(PostgresState) or fresh
    for part in ("database", "slot", "publication"):
        if getattr(stored, part) != getattr(fresh, part):
            raise RowtailorError(
                f'The state in {pipeline.state.path} is for the {part} "{getattr(stored, part)}",'
                f' and the spec now means "{getattr(fresh, part)}".',
                "Give each deployment its own --state-dir, or run `rowtailor reset` with the"
                " spec as it was.",
            )
    # What the spec names is the user's, whoever made it.
    return replace(
        stored,
        owns_slot=stored.owns_slot and not options.slot,
        owns_publication=stored.owns_publication and not options.publication,
    )


def provision(
    connection: Connection,
    options: PostgresOptions,
    pipeline: Pipeline,
    state: PostgresState,
    found: Survey,
) -> PostgresState:
    """Publish the tables, and note which of them need a snapshot. The slot may not exist yet."""
    oids = {table.name: table.oid for table in found.tables}
    published = set(found.publication.tables if found.publication else ())
    # A table that was ever outside the stream has missed changes.
    unbroken = published if state.lsn is not None else ()
    requested = {name for name, oid in state.snapshotted.items() if oid == REQUESTED}
    state = replace(
        state,
        owns_slot=not options.slot,
        owns_publication=state.owns_publication or found.publication is None,
        snapshotted={
            name: REQUESTED if name in requested else oid
            for name, oid in oids.items()
            if options.snapshot == "never"
            or (name in unbroken and state.snapshotted.get(name) == oid)
        },
    )
    pipeline.state.save(state)

    if state.owns_publication and published != oids.keys():
        to_sql = replication.republishing_sql if found.publication else replication.publication_sql
        connection.execute(to_sql(connection, state.publication, found.tables))
        log.info("Publishing %s as %s.", to_count(len(oids), "table"), state.publication)

    if state.lsn is None and found.slot is not None:
        # WAL from before a publication cannot be decoded through it. The snapshot covers that part.
        is_readable = found.publication is not None
        start = found.slot.confirmed_lsn if is_readable else replication.current_lsn(connection)
        state = replace(state, lsn=start)
    elif state.lsn is None and options.snapshot == "never":
        log.info("Creating the slot %s. This waits for open transactions.", state.slot)
        state = replace(state, lsn=replication.create_slot(connection, state.slot))
    pipeline.state.save(state)
    return state
