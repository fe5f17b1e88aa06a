"""What Iceberg and OpenSearch share: they keep rows, and mend a table by having it read again."""

import logging
from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from rowtailor.compiler.step import Step
from rowtailor.connectors.sink import Delivery, Loss, RequestRows, SinkContext
from rowtailor.diagnostics import Code, Diagnostic, SpecError
from rowtailor.events.event import Row
from rowtailor.events.table import TableSchema
from rowtailor.steps.columns.masks import to_fingerprint
from rowtailor.steps.remove_fields import RemoveFields

log = logging.getLogger(__name__)


class StoredTable(NamedTuple):
    title: str
    owner: str | None
    has_rows: bool
    shaping: str
    """The digest of the steps under which a snapshot filled it. Empty if it needs one."""


def _dump(*steps: Step) -> list[str]:
    return [each.model_dump_json(exclude={"folder"}, exclude_defaults=True) for each in steps]


class RefillingSink:
    """The methods of a `StoringSink`, except for `progress`."""

    def __init__(self, context: SinkContext, *, adopts: bool) -> None:
        self.owner = " in ".join(filter(None, (context.pipeline, context.environment)))
        self.request_rows: RequestRows | None = None
        self.begun: set[str] = set()
        """The source's tables whose snapshots have begun, though the sink may not show it yet."""
        self.incomplete: set[str] = set()
        """The source's tables that this run has found to need a snapshot."""
        self._adopts, self._context = adopts, context
        self._deliveries: dict[str, Delivery] = {}

    @cached_property
    def shaping(self) -> str:
        """Digests of what hides, and of all steps. It reads the salt, so only a run may ask."""
        columns, transforms = self._context.columns, self._context.transforms
        hiding = _dump(columns, *(each for each in transforms if isinstance(each, RemoveFields)))
        if columns.salt and "hash" in columns.mask.values():
            hiding.append(to_fingerprint(columns.salt.reveal(("columns", "salt")).encode()))
        parts = hiding, (_dump(*transforms), self._context.config)
        return "-".join(sha256(repr(each).encode()).hexdigest()[:12] for each in parts)

    @abstractmethod
    def look_up(self, table: TableSchema) -> StoredTable | None: ...

    def resume(self, progress: int | None, request_rows: RequestRows) -> None:
        self.request_rows = request_rows

    def check(self, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        found = filter(None, (self.look_up(each.table) for each in deliveries))
        return list(filter(None, map(self._problem_with, found)))

    def prepare(self, deliveries: Sequence[Delivery], delivered: Collection[str] = ()) -> list[str]:
        self._deliveries, outdated = {each.table.name: each for each in deliveries}, []
        for each in deliveries:
            if stored := self.look_up(each.table):
                self.require_own(stored)
                is_outdated = (stored.shaping, stored.owner) != (self.shaping, self.owner)
            else:
                is_outdated = each.table.destination in delivered
            if is_outdated and self._may_ask(each):
                outdated.append(each.table.name)
            elif is_outdated and stored and stored.shaping and not self._is_due(each.table):
                self._keep_older_rows(stored, each)
        return outdated

    def _keep_older_rows(self, stored: StoredTable, delivery: Delivery) -> None:
        if stored.shaping.partition("-")[0] == self.shaping.partition("-")[0]:
            log.warning("%s keeps its rows as they were before the spec changed.", stored.title)
            return
        fix = "Delete it, or deliver elsewhere."
        if delivery.can_snapshot:
            fix += " Or run `rowtailor resnapshot`, which removes the rows that the source lacks."
        message = f"{stored.title} may hold values that the spec now hides, in rows that it keeps."
        raise SpecError([Diagnostic(Code.SINK_MISFIT, ("columns",), message, fix)])

    def find_loss(self, deliveries: Sequence[Delivery], *, is_thorough: bool) -> Loss | None:
        lost = [d for d in deliveries if d.table.name in self.incomplete and self._may_ask(d)]
        return Loss(lost, is_behind=False, has_rows=True) if lost else None

    def forget_loss(self, loss: Loss) -> None:
        self.incomplete -= {each.table.name for each in loss.deliveries}

    def sweep(self) -> bool:
        return False

    def require_own(self, stored: StoredTable) -> None:
        if problem := self._problem_with(stored):
            raise SpecError([problem])

    def ask_for_rows(self, table: str, keys: Sequence[Row]) -> None:
        """These rows came with unavailable values, which the sink did not have."""
        if keys and not self.request_again(table, keys):
            log.warning("Rows of %s came without large values that the sink lacks.", table)

    def request_again(self, table: str, keys: Sequence[Row]) -> bool:
        """Gives whether the source will send these rows."""
        delivery, request = self._deliveries.get(table), self.request_rows
        return bool(delivery and request and request(delivery.table, keys))

    def _problem_with(self, stored: StoredTable) -> Diagnostic | None:
        if stored.owner == self.owner or self._adopts or not (stored.owner or stored.has_rows):
            return None
        whose = f"belongs to the pipeline {stored.owner}" if stored.owner else "holds other rows"
        fix = "Deliver elsewhere, or write `adopt: true` to have its rows replaced."
        return Diagnostic(Code.SINK_NOT_OWNED, ("sink",), f"{stored.title} {whose}.", fix)

    def _is_due(self, table: TableSchema) -> bool:
        return table.is_due_for_snapshot or table.name in self.begun

    def _may_ask(self, delivery: Delivery) -> bool:
        """A snapshot would remove the rows that a spec without deletes means to keep."""
        table, passing = delivery.table, delivery.event_filter
        is_due = self._is_due(table)
        is_archive = passing.drops_deletes or table.keeps_removed_rows
        return delivery.can_snapshot and passing.passes_snapshots and not (is_due or is_archive)
