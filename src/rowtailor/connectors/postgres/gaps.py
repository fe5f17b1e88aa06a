"""Tells whether the server's log still goes on from the stored position.

A log that was cut back by a failover or a restore soon grows past that position again, with other
transactions. So the position alone proves nothing.
"""

from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.connection import Connection, connect
from rowtailor.connectors.postgres.native import pgoutput
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.replication import Slot
from rowtailor.connectors.postgres.state import PostgresState, Server, to_lsn, to_lsn_text
from rowtailor.events.source_identity import read_postgres_id

_SERVER = """
    SELECT ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::bigint,
           extract(epoch FROM pg_postmaster_start_time())::text,
           coalesce(current_setting('synchronized_standby_slots', true), '') <> ''
"""
_COMMIT_AT = """
    SELECT data FROM pg_logical_slot_peek_binary_changes(%(slot)s, %(lsn)s::pg_lsn, NULL,
        'proto_version', '1', 'publication_names', %(publication)s, 'messages', 'true')
    WHERE lsn = %(lsn)s::pg_lsn AND get_byte(data, 0) = ascii('C')
"""


def read_server(connection: Connection) -> Server:
    """It needs a primary."""
    id_ = read_postgres_id(lambda query: connection.execute(query.encode()).fetchall())
    ((timeline, started_at, waits_for_standbys),) = connection.execute(_SERVER)
    return Server(id_.server, timeline, started_at, waits_for_standbys)


def has_older_timeline(server: Server, than: Server | None) -> bool:
    """A primary that comes back after a failover has, and it lacks all the changes since."""
    return than is not None and than.system == server.system and server.timeline < than.timeline


def find_gap(
    connection: Connection,
    options: PostgresOptions,
    state: PostgresState,
    now: Server,
    slot: Slot | None,
    *,
    may_read: bool,
) -> str | None:
    """Why the stream cannot go on without missing or inventing changes, if it cannot.

    `may_read` allows it to read the slot, which no other reader can meanwhile.
    """
    if state.lsn is None:
        return None
    was = state.server
    read_up_to = max(state.lsn, state.last_commit.end if state.last_commit else 0)
    position, its_slot = to_lsn_text(read_up_to), f'The slot "{state.slot}"'
    if was and was.system and now.system and was.system != now.system:
        return "This is another server than the one that was read, or it has been upgraded."
    if was and was.timeline != now.timeline:
        switch = _read_switch_points(options, now.timeline).get(was.timeline, 0)
        if switch < read_up_to:
            return (
                f"The server was promoted or restored at {to_lsn_text(switch)}, and lacks changes"
                f" that were read, up to {position}."
            )
    if slot is None:
        return f"{its_slot} was dropped or did not follow a failover, so changes were missed."
    if slot.is_lost:
        return f"{its_slot} fell too far behind, and the server has removed its WAL."
    if slot.reader_pid is not None:
        return None
    if (slot.confirmed_lsn or 0) > state.lsn:
        return f"{its_slot} was moved past our position {position}, so changes were missed."
    has_restarted = was is not None and was.started_at != now.started_at
    if read_up_to > replication.current_lsn(connection) or (
        may_read and has_restarted and _lacks_last_commit(connection, state, slot)
    ):
        return f"The server was restored, and lacks changes that were read, up to {position}."
    return None


def _read_switch_points(options: PostgresOptions, timeline: int) -> dict[int, int]:
    """For each earlier timeline, the LSN up to which this one shares its log."""
    if timeline == 1:
        return {}
    with connect(options, may_be_away=True, to_replicate=True) as connection:
        result = connection.execute(f"TIMELINE_HISTORY {timeline}".encode()).pgresult
        history = (result and result.get_value(0, 1)) or b""
    entries = (line.split() for line in history.splitlines())
    return {int(e[0]): to_lsn(e[1].decode()) for e in entries if e and e[0].isdigit()}


def _lacks_last_commit(connection: Connection, state: PostgresState, slot: Slot) -> bool:
    """A server that was restored from a copy of its files keeps its timeline."""
    commit = state.last_commit
    if commit is None or commit.end <= (slot.confirmed_lsn or 0) or commit.end < (state.lsn or 0):
        return False
    names = {"slot": state.slot, "publication": state.publication, "lsn": to_lsn_text(commit.end)}
    found = connection.execute(_COMMIT_AT, names).fetchone()
    return found is None or pgoutput.read_commit_time(found[0]) != commit.micros
