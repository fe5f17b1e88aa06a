"""Tracks changes of tables' replica identities and keys.

The catalog shows only the current ones, but the stream may still hold events from before a change.
"""

from collections.abc import Sequence

from rowtailor.capture.state import StoredState
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.state import PostgresState


class IdentityWatch:
    def __init__(self, connection: Connection, stored: StoredState[PostgresState]) -> None:
        self._connection = connection
        self._stored = stored

    def record(self, tables: Sequence[Table]) -> None:
        """Store what the catalog now shows, and the LSN by which each change had happened."""
        state = self._stored.value
        if keys := {t.oid: t.key for t in tables if state.keys.get(t.oid) != t.key}:
            self._stored.update(keys=state.keys | keys)
        known, seen = state.identities, {table.name: table.identity for table in tables}
        if any(name not in known or known[name] != seen[name] for name in seen):
            changed = [name for name in seen if name in known and known[name] != seen[name]]
            now = replication.emit_marker(self._connection) if changed and state.lsn else 0
            self._stored.update(
                identities=known | seen,
                identity_changed_by=state.identity_changed_by | dict.fromkeys(changed, now),
            )

    def last_key(self, oid: int) -> list[str]:
        return self._stored.value.keys.get(oid, [])

    def is_known_at(self, table: Table, lsn: int | None) -> bool:
        """Whether events from this position on were written under the table's identity."""
        self.record([table])
        return lsn is None or lsn >= self._stored.value.identity_changed_by.get(table.name, 0)

    def forget_passed(self, lsn: int) -> bool:
        """Forget the changes once this stored position is past them all. Gives True if it did."""
        changes = self._stored.value.identity_changed_by
        if has_passed := bool(changes) and lsn >= max(changes.values()):
            self._stored.update(identity_changed_by={})
        return has_passed
