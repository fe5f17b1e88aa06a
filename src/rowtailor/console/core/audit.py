"""Reads the audit log. `access.action` writes it, and entries are never changed or removed."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rowtailor.console.core.access import Actor, Outcome, Role, action
from rowtailor.console.core.tables import audit

_PAGE_SIZE = 200


@dataclass(frozen=True, slots=True)
class AuditEntry:
    id: int
    at: datetime
    user: str
    action: str
    outcome: Outcome
    details: dict[str, Any]


@action(Role.ADMIN)
def read_audit_log(actor: Actor, before_id: int | None = None) -> list[AuditEntry]:
    """The newest 200 entries, or those before an entry."""
    query = audit.select().order_by(audit.c.id.desc()).limit(_PAGE_SIZE)
    if before_id is not None:
        query = query.where(audit.c.id < before_id)
    return actor.console.store.all(AuditEntry, query)
