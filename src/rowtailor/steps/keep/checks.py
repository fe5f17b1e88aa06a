"""Keep's rules and templates as tests of a row image. A test may also find that it cannot tell."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jinja2 import nodes

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.templates.evaluation import Evaluation
from rowtailor.diagnostics import Code, SpecPath
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import UPDATE
from rowtailor.events.table import is_glob
from rowtailor.events.types import ANY, DECIMAL_TEXT, FieldType
from rowtailor.events.unavailable import UNAVAILABLE
from rowtailor.steps.keep.documents import to_document_test
from rowtailor.steps.keep.rules import Rule

_HASH = re.compile("[0-9a-f]{64}")
_GUARDS = ("defined", "undefined", "default", "d")
_UNSTREAMED = ("unsent", "snapshot_only")
_EXCLUDED_FIX = "Steps do not see an excluded column. Use another, or deliver it."


class UnknownReason(NamedTuple):
    """Why a check cannot tell whether a row matches."""

    cause: str
    fix: str


@dataclass(frozen=True, slots=True)
class Check:
    write: Callable[[str], str]
    """Writes the test of an image. Gives a variable that is True, False or UNAVAILABLE."""
    reason: str
    unknown: UnknownReason
    """What to report when the test gives UNAVAILABLE."""
    fields: Sequence[str] = ()
    reads_columns: bool = True
    reads_event: bool = False
    """Whether the check reads the change itself, such as `op`, and so cannot judge the old row."""
    is_blind: bool = False
    """Whether a before image may lack a value that it needs."""


class Checks:
    """Makes the checks of one Keep step for one table."""

    def __init__(self, flow: Flow, tables: Sequence[str], operations: Sequence[str] | None) -> None:
        self._flow = flow
        self._names_table = any(flow.table.matches(each) for each in tables if not is_glob(each))
        self._keeps_deletes = operations is None or "delete" in operations
        self._keeps_changes = operations is None or bool({"insert", "update"} & {*operations})

    def of_rule(self, rule: Rule, at: SpecPath) -> Check:
        flow, name, subject = self._flow, rule.column, f'the rule "{rule}"'
        has_documents = flow.table.connector == "mongodb" and flow.is_open
        name = name.partition(".")[0] if has_documents else name
        column = flow.find_to_read(name, *at)
        if column is None:
            return self._constant(self._unknown_if_missing(name, subject))
        test, problem = rule.test_for(column.type)
        if problem:
            fix = f"Give a value and an operator that fit {flow.subject}.{name}."
            flow.report(Code.RULE_NEVER_MATCHES, problem, fix, *at)
            if flow.context.lets_drift_pass:
                return self._constant(None)
            # A column of numbers that was text for a while still spells numbers.
            was_number = flow.context.has_drifted and codec_for(column.type).kind == "text"
            column = replace(column, type=FieldType("string", DECIMAL_TEXT))
            test, text_problem = rule.test_for(column.type)
            if text_problem or not was_number:
                return self._constant(UnknownReason(f'column "{name}": {problem}', fix))
        treatment = flow.treatment_of(tuple(rule.column.split("."))) if has_documents else "keep"
        if treatment == "exclude":  # It would look absent, and so null, in every document.
            return self._constant(self._excluded(rule.column, subject, at))
        if (column.is_masked or treatment in ("hash", "redact")) and not _fits_a_mask(rule):
            cause = f'{subject} cannot be judged, since "{rule.column}" is masked before any step.'
            return self._constant(UnknownReason(cause, "Use another column, or unmask it."))
        is_blind = self._note_read(name, column, at)
        if_large = self._verdict_if_large(rule, column)
        if if_large is None:
            flow.origins_judged |= column.origins

        def write(image: str) -> str:
            code, value = flow.code, flow.true_value(image, name, column)
            judge = to_document_test(rule, is_whole=image == "after") if has_documents else test
            with flow.naming_column(name):
                code.line(f"holds = {code.bind(judge)}({value})")
            if if_large is not None and image == "after":
                # Headers come with the insert that is the second half of a change of key.
                is_update = f"(op == {UPDATE!r} or headers) and {code.literal(name)} in after"
                with code.block(f"if holds is {code.bind(UNAVAILABLE)} and {is_update}"):
                    code.line(f"holds = {if_large}")
            return "holds"

        unknown = self._unknown_if_unsent(subject, [name])
        return Check(write, f"{subject} does not hold", unknown, [name], is_blind=is_blind)

    def of_template(self, source: str, at: SpecPath) -> Check:
        flow, subject = self._flow, f"the condition {source}"
        templates = {
            image: Evaluation(flow, source, *at, image=image) for image in ("before", "after")
        }
        template = templates["before"]
        parts = template.template.tree.find_all((nodes.Test, nodes.Filter))
        expects_gaps = any(getattr(part, "name", None) in _GUARDS for part in parts)
        if expects_gaps:
            own = (*flow.path, *at)
            flow.diagnostics[:] = (
                replace(each, is_needed=False) if each.path == own else each
                for each in list(flow.diagnostics)
            )
        if not flow.is_open and (flow.context.has_drifted or not expects_gaps):
            for name in template.fields:
                if name not in flow.columns and (
                    unknown := self._unknown_if_missing(name, subject)
                ):
                    return self._constant(unknown)
        names = sorted(template.origins)
        blind = [self._note_read(name, Column(ANY, frozenset({name})), at) for name in names]
        flow.origins_judged |= template.origins
        return Check(
            lambda image: templates[image].write_truth(),
            f"{subject} does not hold",
            self._unknown_if_unsent(subject, names),
            template.fields,
            reads_columns=template.reads("record") or template.reads("before"),
            reads_event=any(map(template.reads, ("before", "op", "source"))),
            is_blind=any(blind),
        )

    def _constant(self, unknown: UnknownReason | None) -> Check:
        """A check that always holds or, if `unknown` is given, never can tell."""
        code = self._flow.code

        def write(image: str) -> str:
            code.line(f"holds = {code.bind(UNAVAILABLE, 'UNAVAILABLE') if unknown else True}")
            return "holds"

        return Check(write, "", unknown or UnknownReason("", ""), is_blind=unknown is not None)

    def _excluded(self, path: str, subject: str, at: SpecPath) -> UnknownReason:
        message = f'{self._flow.subject} has no field "{path}" here: it was excluded.'
        self._flow.report(Code.MISSING_COLUMN, message, _EXCLUDED_FIX, *at)
        return UnknownReason(
            f'{subject} cannot be judged, since "{path}" is excluded.', _EXCLUDED_FIX
        )

    def _unknown_if_missing(self, name: str, subject: str) -> UnknownReason | None:
        """Why a missing column makes the check unknown, or None if the check is to pass.

        It passes if the step is for many tables and this one just lacks the column, or if the
        column was dropped and the spec says `on_drift: warn`.
        """
        flow = self._flow
        cause = f'{subject} cannot be judged, since the event has no column "{name}".'
        if name in flow.gone or name in flow.table.omitted:
            return UnknownReason(cause, _EXCLUDED_FIX)
        if flow.context.lets_drift_pass:
            return None
        is_misspelt = name.casefold() in map(str.casefold, flow.columns)
        # If the rows do not name their table, assume that the step is meant for them.
        is_meant = self._names_table or not flow.table.name
        if is_meant or flow.context.has_drifted or is_misspelt:
            return UnknownReason(cause, "Correct the name, or the step's `tables`.")
        return None

    def _note_read(self, name: str, column: Column, at: SpecPath) -> bool:
        """Report which events will lack a column. Gives whether before images may."""
        flow = self._flow
        if self._keeps_changes and flow.table.caveats.get(name) in _UNSTREAMED:
            message = f'PostgreSQL does not stream "{name}" of {flow.subject}, so no change has it.'
            fix = "Filter by the columns that it is made from, or publish it."
            flow.report(Code.UNSUPPORTED, message, fix, *at)
        is_blind = not flow.is_in_deletes(column)
        # No setting gives a document's delete more than its key, so there is nothing to advise.
        can_be_mended = flow.identity is not None and flow.table.connector != "mongodb"
        if is_blind and self._keeps_deletes and can_be_mended:
            message = f'A delete from {flow.subject} does not carry "{name}", so all are kept.'
            flow.report(Code.RULE_BLIND_ON_DELETE, message, flow.full_identity_fix, *at)
        return is_blind

    def _verdict_if_large(self, rule: Rule, column: Column) -> bool | None:
        """The rule's result for a value that PostgreSQL left out because it is large, if that is
        known."""
        table = self._flow.table
        is_postgres = table.connector == "postgresql" and not table.is_transformed
        return rule.verdict_if_large(codec_for(column.type).kind) if is_postgres else None

    def _unknown_if_unsent(self, subject: str, names: Sequence[str]) -> UnknownReason:
        flow, listed = self._flow, " or ".join(f'"{name}"' for name in names) or "a column"
        cause = f"{subject} needs a value of {listed} that was not sent with this event."
        if flow.table.connector == "mongodb":
            fix = "Give the field a default in the template, or use a rule, to which it is null."
            return UnknownReason(f"{subject} needs {listed}, which this document lacks.", fix)
        if flow.table.connector != "postgresql":
            return UnknownReason(
                cause, "Have the source send whole rows, or filter by another column."
            )
        fix = f"{flow.full_identity_fix} Later changes then carry it."
        if flow.identity is None:
            fix += " If every table has that already, say `replica_identity: full` on the source."
        return UnknownReason(cause, fix)


def _fits_a_mask(rule: Rule) -> bool:
    """Whether a rule works on a masked column: it compares only with null or with hashes."""
    return rule.is_equality and all(
        each is None or _HASH.fullmatch(str(each)) for each in rule.operands
    )
