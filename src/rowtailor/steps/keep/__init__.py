"""Keep: deliver only some operations, or only rows that match rules."""

from collections.abc import Mapping
from itertools import repeat
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import Equivalent, NoEquivalent
from rowtailor.compiler.event_filter import LEAVING, TOMBSTONES, EventFilter, TemplateCondition
from rowtailor.compiler.event_filter import Condition as RowCondition
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.compiler.templates.normal_form import inputs_of, normal_form_of
from rowtailor.compiler.templates.options import TemplateValidator
from rowtailor.diagnostics import Code
from rowtailor.events.arrays import null_rows
from rowtailor.events.event import DELETE, OPERATIONS, TOMBSTONE, TRUNCATE, UPDATE
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY
from rowtailor.events.unavailable import can_be_unavailable
from rowtailor.options import OneOrMore, Options
from rowtailor.steps.keep.checks import Check, Checks
from rowtailor.steps.keep.images import KeyOnly
from rowtailor.steps.keep.implication import to_clauses
from rowtailor.steps.keep.outcomes import (
    KEYLESS_DELETE,
    NO_DOCUMENT,
    Outcomes,
    UnknownHandler,
    keys_of_deletes,
)
from rowtailor.steps.keep.rules import Rule

Operation = Literal["insert", "update", "delete", "snapshot", "truncate"]
Condition = Annotated[str, AfterValidator(TemplateValidator(is_condition=True).check)]


class When(Options):
    """A rule that is a template."""

    when: Condition
    """What must hold."""


def _kind_of_rule(rule: object) -> str:
    is_template = isinstance(rule, When) or (isinstance(rule, dict) and "when" in rule)
    return "When" if is_template else "Rule"


AnyRule = Annotated[
    Annotated[Rule, Tag("Rule")] | Annotated[When, Tag("When")], Discriminator(_kind_of_rule)
]


class Keep(Transform):
    """Delivers only some operations, or only the rows that match rules.

    A delete is judged on the row before, and its tombstone shares its fate. One that lacks the
    values for that is kept, with only its key. Rules leave a truncate alone.
    """

    stage: ClassVar[Stage] = Stage.KEEP
    has_full_lineage: ClassVar[bool] = True
    caption: ClassVar[str] = "Filter"
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"rules": [{"column": "status", "is_one_of": ["paid", "shipped"]}]},
            row={"id": 7, "status": "draft"},
            result=None,
        ),
        Example(
            {"when": "{{ record.paid < record.total }}"},
            row={"paid": 5, "total": 20},
            result={"paid": 5, "total": 20},
        ),
    )

    type: Literal["Keep"]
    operations: Annotated[OneOrMore[Operation], Field(min_length=1)] | None = None
    """The operations to keep. The default is all."""
    rules: OneOrMore[AnyRule] = Field(default=[])
    """What a row must match."""
    when: Condition | None = None
    """A template that counts as one more rule."""
    match: Literal["all", "any"] = "all"
    """Whether every rule must hold, or one is enough."""
    on_leave: Literal["drop", "delete"] = "drop"
    """What becomes of an update after which the row no longer matches. For a mirror, the default
    is `delete`."""
    on_unknown: Literal["fail", "drop", "keep"] = "fail"
    """What becomes of an event that the rules cannot judge, as when it lacks their column."""

    def reads_rows(self, table: TableSchema) -> bool:
        return bool(self.rules or self.when)

    def lets_through(self, columns: Mapping[str, Column], context: Context) -> EventFilter:
        kinds = set(self.operations or OPERATIONS)
        kinds |= {TOMBSTONES} if "delete" in kinds else set()
        kinds |= {LEAVING} if self.on_leave == "delete" or not (self.rules or self.when) else set()
        parts: list[list[tuple[RowCondition, ...]]] = []
        for rule in (*self.rules, *([When(when=self.when)] if self.when else ())):
            if isinstance(rule, When):
                normal_form = normal_form_of(rule.when, columns, context)
                inputs = frozenset(inputs_of(normal_form))
                parts.append([(TemplateCondition(normal_form, rule.when, inputs),)])
            elif rule.column in columns:
                parts.append(to_clauses(rule, columns[rule.column].type, self.match == "all"))
            elif "_id" in columns and columns["_id"].type.wire == "any":
                # Of MongoDB's documents no other field is known ahead.
                parts.append(to_clauses(rule, ANY, self.match == "all"))
            else:
                parts.append([])
        clauses = [clause for part in parts for clause in part]
        if self.match == "any" and clauses:
            clauses = [sum(clauses, ())] if all(parts) else []
        return EventFilter(frozenset(kinds), tuple(clauses))

    def to_debezium(self, context: Context) -> Equivalent:
        """Debezium filters `operations` with a connector property, so no transform is needed."""
        if self.rules or self.when:
            raise NoEquivalent("rules on a row's values")
        return Equivalent()

    def compile(self, flow: Flow) -> None:
        if self.operations is not None:
            kept = sorted({OPERATIONS[name] for name in self.operations})
            kept += [TOMBSTONE] if DELETE in kept else []
            reason = repr("its operation is not in `operations`")
            flow.drop(f"{{n: {reason} for n, op in enumerate(batch.ops) if op not in {kept!r}}}")
        if self.rules or self.when:
            self._compile_rules(flow, self._checks(flow))

    def _checks(self, flow: Flow) -> list[Check]:
        make = Checks(flow, self.tables, self.operations)
        checks = [
            make.of_template(rule.when, ("rules", index, "when"))
            if isinstance(rule, When)
            else make.of_rule(rule, ("rules", index))
            for index, rule in enumerate(self.rules)
        ]
        return [*checks, make.of_template(self.when, ("when",))] if self.when else checks

    def _compile_rules(self, flow: Flow, checks: list[Check]) -> None:
        code = flow.code
        code.line(f"outcomes = {code.call(Outcomes, code.bind(KeyOnly(flow)))}")
        code.line(f"tombstones = set({code.call(null_rows, 'batch.metadata')})")
        keys, headers = code.call(keys_of_deletes, "batch"), code.call(repeat, "None")
        with flow.each_row(key=keys, headers=f"batch.headers or {headers}"):
            self._judge_record(flow, checks)
            if self.on_unknown != "keep":
                with code.block("if unknown"):
                    if self.on_unknown == "fail":
                        handler = UnknownHandler(flow.subject, flow.full_identity_fix)
                        code.line(code.call(handler.fail_or_skip, "batch", "index", "unknown"))
                    code.line("outcomes.dropped[index] = unknown.cause.rstrip('.')", "continue")
            with code.block("if failed"):
                if self.on_leave == "drop" or flow.context.splits_updates:
                    code.line("outcomes.dropped[index] = failed")
                else:
                    self._compile_leaving(flow, checks)
        flow.tap("outcomes.dropped")
        code.line("batch = outcomes.apply_to(batch)")

    def _judge_record(self, flow: Flow, checks: list[Check]) -> None:
        code, before, after = flow.code, flow.image("before"), flow.image("after")
        # `memory` keeps the key of a dropped delete, since its tombstone may be in the next batch.
        place = code.bind(flow.path, "path")
        code.line("failed = unknown = None")
        with code.block(f"if {after} is not None"):
            self._judge(flow, checks, after, "failed", "unknown")
        with code.block("elif index in tombstones"):
            is_dropped = f"memory.pop({place}, None) == [key]"
            code.line(f"failed = 'its delete was dropped' if {is_dropped} else None")
        with code.block(f"elif op == {DELETE!r}"):
            with code.block(f"if {before} is None"):
                self._judge_without_row(flow, checks)
            with code.block("else"):
                self._judge_delete(flow, checks)
            is_dropped = "failed or unknown" if self.on_unknown == "drop" else "failed"
            code.line(f"memory[{place}] = [key] if {is_dropped} else None")
        with code.block(f"elif op != {TRUNCATE!r}"):
            # MongoDB may send an update with only the fields that it changed.
            self._judge_without_row(flow, checks)
            if any(check.reads_columns for check in checks):
                code.line(f"unknown = None if failed else {code.bind(NO_DOCUMENT, 'no_document')}")

    def _judge_without_row(self, flow: Flow, checks: list[Check]) -> None:
        """Run the checks that need no column, if they alone can rule an event out."""
        usable = [check for check in checks if not check.reads_columns]
        flow.code.line("failed = None")
        if self.match == "all" or usable == checks:
            self._judge(flow, usable, "before", "failed", "unknown")

    def _judge_delete(self, flow: Flow, checks: list[Check]) -> None:
        """Judge a delete. If its row may have been delivered, it is sent with only its key."""
        code, key_only = flow.code, KeyOnly(flow)
        if flow.identity is not None:
            self._judge(flow, checks, "before", "failed", "unknown")
            if not any(check.is_blind for check in checks):
                return
        else:
            # Debezium may have filled in values, so a row that fails here may still have matched.
            self._judge_without_row(flow, checks)
            with code.block("if not failed"):
                code.line("outside = None")
                self._judge(flow, checks, "before", "outside", "unknown")
                if flow.table.is_typed and not key_only.has_key:
                    # There is no key to send alone, but the schema tells which values are real.
                    read = {name for check in checks for name in check.fields}
                    names = code.literal(frozenset(read & flow.columns.keys()))
                    are_real = code.call(key_only.are_real, flow.image("before", *read), names)
                    with code.block(f"if outside and {are_real}"):
                        code.line("failed, outside = outside, None")
                code.line(
                    f"unknown = (unknown or outside) and {code.bind(KEYLESS_DELETE, 'keyless')}"
                )
        with code.block("if unknown"):
            if key_only.has_key:
                code.line("outcomes.blanked.add(index)", "unknown = None")
                key_only.allow_in(flow)
            else:
                before = flow.image("before", is_whole=True)
                with code.block(f"if not {code.call(key_only.has_more_than_a_key, before)}"):
                    code.line("unknown = None")

    def _compile_leaving(self, flow: Flow, checks: list[Check]) -> None:
        code = flow.code
        about_rows = [check for check in checks if not check.reads_event]
        can_look_back = self.match == "all" or about_rows == checks
        code.line("was_outside = was_unknown = None")
        if can_look_back:
            with code.block(f"if op == {UPDATE!r} and before is not None"):
                self._judge(flow, about_rows, "before", "was_outside", "was_unknown")
        with code.block(f"if op != {UPDATE!r} or was_outside"):
            code.line("outcomes.dropped[index] = failed")
        with code.block("else"):
            was_inside = "before is not None and not was_unknown" if can_look_back else "False"
            code.line(f"outcomes.leaving[index] = {was_inside}")

        if flow.identity is None or not can_look_back:
            KeyOnly(flow).allow_in(flow)
        unsent = [
            name
            for name, column in flow.columns.items()
            if can_be_unavailable(column.type) and not flow.is_in_deletes(column)
        ]
        if unsent and flow.identity is not None and flow.table.connector != "mongodb":
            flow.report(
                Code.RETURNS_WITHOUT_TOAST,
                f"A row of {flow.subject} that matches again comes back as an update, in which"
                f" unchanged large values ({', '.join(unsent)}) are unavailable.",
                flow.full_identity_fix,
                "on_leave",
            )

    def _judge(
        self, flow: Flow, checks: list[Check], image: str, failed: str, unknown: str
    ) -> None:
        """Set the variable `failed` to the reason why an image fails, or `unknown` to why the
        checks cannot tell. Both must be None before, and stay so if the image matches."""
        code = flow.code
        if self.match == "all":
            for check in checks:
                with code.block(f"if not {failed}"):
                    holds = check.write(image)
                    with code.block(f"if {holds} is False"):
                        code.line(f"{failed}, {unknown} = {code.literal(check.reason)}, None")
                    with code.block(f"elif {holds} is not True"):
                        code.line(f"{unknown} = {code.bind(check.unknown, 'unknown')}")
            return
        code.line(f"{failed} = 'none of the rules holds'")
        for check in checks:
            with code.block(f"if {failed}"):
                holds = check.write(image)
                with code.block(f"if {holds} is True"):
                    code.line(f"{failed} = {unknown} = None")
                with code.block(f"elif {holds} is not False"):
                    code.line(f"{unknown} = {code.bind(check.unknown, 'unknown')}")
        with code.block(f"if {unknown}"):
            code.line(f"{failed} = None")
