"""The catalog tells today's replica identity and key, and events may be older than that."""

from collections.abc import Sequence

from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.state import KeptState


class IdentityWatch:
    def __init__(self, connection: Connection, kept: KeptState) -> None:
        self._connection = connection
        self._kept = kept

    def note(self, tables: Sequence[Table]) -> None:
        state = self._kept.state
        if keys := {t.oid: t.key for t in tables if state.keys.get(t.oid) != t.key}:
            self._kept.change(keys=state.keys | keys)
        known, seen = state.identities, {table.name: table.identity for table in tables}
        if any(name not in known or known[name] != seen[name] for name in seen):
            changed = [name for name in seen if name in known and known[name] != seen[name]]
            now = replication.emit_marker(self._connection) if changed and state.lsn else 0
            self._kept.change(
                identities=known | seen,
                identity_changed_by=state.identity_changed_by | dict.fromkeys(changed, now),
            )

    def last_key(self, oid: int) -> list[str]:
        return self._kept.state.keys.get(oid, [])

    def is_known_at(self, table: Table, lsn: int | None) -> bool:
        """Whether events from this position on were written under the table's identity."""
        self.note([table])
        return lsn is None or lsn >= self._kept.state.identity_changed_by.get(table.name, 0)

    def settle(self, lsn: int) -> bool:
        """Whether a doubt has ended just now."""
        doubts = self._kept.state.identity_changed_by
        if has_ended := bool(doubts) and lsn >= max(doubts.values()):
            self._kept.change(identity_changed_by={})
        return has_ended
