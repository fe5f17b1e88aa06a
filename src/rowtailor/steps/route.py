"""Route: choose each event's destination, by its table or by its row."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.context import Context
from rowtailor.compiler.destinations import (
    Limit,
    Regex,
    RowTemplate,
    TableFacts,
    route_rows,
    route_table,
    sample_texts_for,
)
from rowtailor.compiler.equivalent import CONNECT, Equivalent, Smt
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.replacements import from_java_regex, from_java_replacement, to_java
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.diagnostics import Code
from rowtailor.events.batch import Change, RecordBatch
from rowtailor.events.event import DELETE, INSERT, TOMBSTONE, UPDATE
from rowtailor.events.table import TableSchema

REGEX_ROUTER = CONNECT + "RegexRouter"
_NO_IMAGE = object()


class Route(Transform):
    """Sets the destination: the topic, stream, file or mirror's table that an event goes to.

    `record` has the table's own columns, as for Keep, and Merge's field. A row whose destination
    changes is a delete at the old one, and then an insert at the new one. A truncate goes to every
    destination that the table's rows have gone to. See [routing](routing.md).
    """

    stage: ClassVar[Stage] = Stage.ROUTE
    has_full_lineage: ClassVar[bool] = True
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"to": "orders.{{ record.region }}"},
            row={"id": 7, "region": "eu"},
            result={"id": 7, "region": "eu"},
            destination="orders.eu",
        ),
    )

    type: Literal["Route"]
    to: RowTemplate = Field(examples=["orders.{{ record.region }}", "cdc.{{ source.table }}"])
    """A template. It also sees `destination`, which is the one so far."""
    pattern: Regex | None = None
    """A regular expression that all of the destination so far must match, or the step leaves it
    alone. `to` sees its groups as `groups[1]` and so on."""
    max_destinations: Limit = 200
    """How many the rows of one table may choose. A row that needs one more fails."""
    allow_shared: bool = False
    """Let tables share a destination although their keys look alike. Merge keeps them apart."""

    def reads_rows(self, table: TableSchema) -> bool:
        return "record" in self.to

    def sample_texts(self) -> Mapping[str, str]:
        return sample_texts_for(self.to)

    def to_debezium(self, context: Context) -> Equivalent:
        regex, replacement = to_java(self.to, self.pattern, context)
        return Equivalent((Smt(REGEX_ROUTER, {"regex": regex, "replacement": replacement}),))

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        options = smt.texts(REGEX_ROUTER, "regex", "replacement") or {}
        regex = from_java_regex(options["regex"].strip()) if options.get("regex") else None
        to = regex and from_java_replacement(options.get("replacement", "").strip(), regex)
        return {"pattern": regex.pattern, "to": to, "allow_shared": True} if regex and to else None

    def compile(self, flow: Flow) -> None:
        if flow.routing and flow.routing.is_open:
            message = f"An earlier Route already chooses by the rows of {flow.subject}."
            flow.report(Code.BAD_ROUTE, message, "Give each its own `tables`, or join the two.")
            return
        facts = TableFacts(flow, self.pattern)
        if not facts.is_match:
            return
        shared = {"may_share": True} if self.allow_shared else {}
        if facts.decide(self.to):
            route_table(flow, facts.text(self.to, "to"), "to", **shared)
            return
        glob = facts.glob(self.to, "to")
        self._write_destinations(flow, facts)
        # If the insert of a moved row fails from here on, its delete must still go out.
        flow.end_stage()
        route_rows(flow, self.to, glob, self.max_destinations, **shared)
        # The destinations that have been noted stand, so a later failure must not come back here.
        flow.end_stage()

    def _write_destinations(self, flow: Flow, facts: TableFacts) -> None:
        code, has_deletes = flow.code, flow.context.has_deletes
        templates = {"after": facts.evaluation(self.to, "after", "to")}
        origins = templates["after"].origins
        if has_deletes:
            templates["before"] = facts.evaluation(self.to, "before", "to")
            _check_deletes(flow, origins)
        # If rows come unwrapped and without `__deleted`, a tombstone is the only sign of a delete.
        is_bare = flow.table.shape == "row" and "__deleted" not in flow.columns
        if not (is_bare and has_deletes):
            unwanted = [TOMBSTONE] if has_deletes else [TOMBSTONE, DELETE]
            why = "each delete brings its own tombstone" if has_deletes else "no delete is kept"
            flow.drop(f"{{n: {why!r} for n, op in enumerate(batch.ops) if op in {unwanted!r}}}")
        no_image = code.bind(_NO_IMAGE, "NO_IMAGE")
        code.line(f"by_before, by_after = [{no_image}] * len(batch), [{no_image}] * len(batch)")
        with flow.each_row():
            for image, template in templates.items():
                with code.block(f"if {flow.image(image)} is not None"):
                    code.line(f"by_{image}[index] = {template.write_value('string')[0]}")
        key = flow.table.key.fields if flow.table.key else {}
        is_told_of_moves = flow.identity is not None or origins <= key.keys() or not has_deletes
        move = _Mover(flow.context, is_told_of_moves).move
        code.line(f"batch = {code.call(move, 'batch', 'by_before', 'by_after')}")


def _check_deletes(flow: Flow, origins: frozenset[str]) -> None:
    if flow.identity is not None and (missing := sorted(origins - flow.identity)):
        is_postgres = flow.table.connector in ("postgresql", None)
        fix = flow.full_identity_fix if is_postgres else "Route by a column of the key."
        flow.report(
            Code.ROUTE_NOT_IN_DELETES,
            f"A delete from {flow.subject} does not carry {', '.join(missing)}, so it could not"
            " be sent to where its row went.",
            f"{fix} Or drop deletes, with a Keep step. Only that gets past a delete that is"
            " already in the log.",
            "to",
        )


class _Mover:
    def __init__(self, context: Context, is_told_of_moves: bool) -> None:
        """`is_told_of_moves` says that an update without a before image has moved no row."""
        self._context, self._is_told_of_moves = context, is_told_of_moves

    def move(self, batch: RecordBatch, olds: Sequence[Any], news: Sequence[Any]) -> RecordBatch:
        """Give each record its destination, and split each update that has two."""
        targets, split = list(news), []
        for index, (op, old, new) in enumerate(zip(batch.ops, olds, news, strict=True)):
            if op == UPDATE and old is _NO_IMAGE:
                targets[index] = new if self._is_told_of_moves else None
            elif op == DELETE or (op == UPDATE and old != new):
                targets[index] = (old, new)
                split.append(index)
        batch.targets = targets
        batch = batch.rewrite(split, self._split)
        batch.targets = [
            target[op == INSERT] if type(target) is tuple else target
            for op, target in zip(batch.ops, batch.targets or (), strict=True)
        ]
        return batch

    def _split(self, index: int, change: Change) -> list[Change]:
        op, key, envelope, headers = change
        assert envelope is not None
        removal: list[Change] = [(DELETE, key, envelope | {"after": None, "op": DELETE}, headers)]
        if not self._context.is_for_mirror:
            removal.append((TOMBSTONE, key, None, headers))
        if op == DELETE:
            return removal
        insert: Change = (INSERT, key, envelope | {"before": None, "op": INSERT}, headers)
        return [insert] if self._context.splits_updates else [*removal, insert]
