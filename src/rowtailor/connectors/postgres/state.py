"""What a PostgreSQL pipeline keeps between runs. Nothing in it depends on the engine."""

import msgspec

from rowtailor.capture.chunks import TableSnapshot
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres.options import PostgresOptions, to_own_name
from rowtailor.diagnostics import RowtailorError

REQUESTED = 0
"""In place of a table's id in `snapshotted`: the user has asked for its rows again."""


class Server(msgspec.Struct, frozen=True):
    system: str | None
    """Its system identifier, or None if this user may not read it."""
    timeline: int
    started_at: str
    waits_for_standbys: bool
    """Whether it sends a change only once its standbys have it."""


class Commit(msgspec.Struct, frozen=True):
    end: int
    micros: int


class PostgresState(msgspec.Struct, tag="postgres", frozen=True):
    database: str
    slot: str
    publication: str
    # Saved before the slot or publication is created, so that it is still ours after a crash.
    owns_slot: bool = False
    owns_publication: bool = False
    lsn: int | None = None
    """Every transaction that committed before this is delivered."""
    server: Server | None = None
    """The server whose log has that position."""
    last_commit: Commit | None = None
    """The last that was read. No other history of the server has it at the same place and time."""
    snapshotted: dict[str, int] = {}
    """The ids of the tables that need no snapshot, by name. A recreated table has a new id."""
    snapshots: tuple[TableSnapshot, ...] = ()
    """How far the unfinished snapshots have come."""
    recent_xids: tuple[int, ...] = ()
    """Transactions that the stream has shown, and that a query may not see yet."""
    identities: dict[str, list[str] | None] = {}
    """Each table's replica identity, as last seen."""
    identity_changed_by: dict[str, int] = {}
    """Events before this LSN may have been written under another replica identity."""
    keys: dict[int, list[str]] = {}
    """Each table's key as last seen, by id. A dropped table's last events still need it."""


def new_state(options: PostgresOptions, pipeline: Pipeline) -> PostgresState:
    own_name = to_own_name(pipeline.name, pipeline.environment)
    return PostgresState(
        options.database, options.slot or own_name, options.publication or own_name
    )


def load_state(options: PostgresOptions, pipeline: Pipeline) -> PostgresState:
    fresh = new_state(options, pipeline)
    stored = pipeline.state.load(PostgresState) or fresh
    for part in ("database", "slot", "publication"):
        if getattr(stored, part) != getattr(fresh, part):
            raise RowtailorError(
                f"The state in {pipeline.state.store.place} is for the {part}"
                f' "{getattr(stored, part)}", and the spec now means "{getattr(fresh, part)}".',
                "Give each deployment its own --state-dir, or run `rowtailor reset` with the"
                " spec as it was.",
            )
    # A slot or publication that the spec names belongs to the user, even if we once created it.
    return msgspec.structs.replace(
        stored,
        owns_slot=stored.owns_slot and not options.slot,
        owns_publication=stored.owns_publication and not options.publication,
    )


def to_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def to_lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"
