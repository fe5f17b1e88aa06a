"""What a PostgreSQL pipeline keeps between runs. Nothing in it depends on the engine."""

import re
from dataclasses import dataclass

import msgspec

from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import StateDirectory
from rowtailor.connectors.postgres.options import PostgresOptions

REQUESTED = 0
"""In place of a table's id in `snapshotted`: the user has asked for its rows again."""


class PostgresState(msgspec.Struct, tag="postgres", frozen=True):
    database: str
    slot: str
    publication: str
    # Set before each is made, so that a crash in between does not disown it.
    owns_slot: bool = False
    owns_publication: bool = False
    lsn: int | None = None
    """Every transaction that committed before this is delivered."""
    snapshotted: dict[str, int] = {}
    """The ids of the tables that need no snapshot, by name. A table made anew has another id."""
    identities: dict[str, list[str] | None] = {}
    """Each table's replica identity, as last seen."""
    identity_changed_by: dict[str, int] = {}
    """Events before this LSN may have been written under another replica identity."""
    keys: dict[int, list[str]] = {}
    """Each table's key as last seen, by id. The catalog forgets a table before the stream does."""


@dataclass(slots=True)
class KeptState:
    """The state, as its directory has it."""

    directory: StateDirectory
    state: PostgresState

    def change(self, **changes: object) -> None:
        self.state = msgspec.structs.replace(self.state, **changes)
        self.directory.save(self.state)


def new_state(options: PostgresOptions, pipeline: Pipeline) -> PostgresState:
    parts = filter(None, ("rowtailor", pipeline.name, pipeline.environment))
    own_name = re.sub(r"[^a-z0-9]", "_", "_".join(parts).lower())
    return PostgresState(
        options.database, options.slot or own_name, options.publication or own_name
    )


def to_lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"
