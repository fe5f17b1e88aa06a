"""What Merge, Route and Outbox share: templates that give a destination, and its limits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.templates.evaluation import Evaluation
from rowtailor.compiler.templates.options import SETTINGS, TemplateValidator
from rowtailor.compiler.templates.results import to_failure, to_text, to_value
from rowtailor.compiler.templates.sandbox import STRICT
from rowtailor.compiler.templates.template import parse_template
from rowtailor.compiler.varying import varies
from rowtailor.diagnostics import Code, EventError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import TRUNCATE
from rowtailor.events.table import Routing, to_table_name
from rowtailor.options import Name

KNOWN = "destinations"
"""In a plan's memory: the destinations that the table's rows have chosen so far."""
EXPRESSION = re.compile(r"(\{\{.*?\}\})", re.DOTALL)

_OF_TABLE = ("source", "destination", "groups", *SETTINGS)
_LEGAL = re.compile(r"(?!__)[\w-]+(\.[\w-]+)*", re.ASCII)
_LEGAL_TEXT = "ASCII letters, digits, dashes and underscores, with single dots between them"
_LONGEST_TOPIC, _LONGEST_TABLE = 249, 63
_NAMED_BY_DATABASE = ("mysql", "mariadb", "mongodb")


def _require_regex(pattern: str) -> str:
    try:
        re.compile(pattern, re.ASCII)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise ValueError(f"This is no regular expression: {error}.", "Correct it.") from None
    return pattern


Regex = Annotated[Name, AfterValidator(_require_regex)]
TableTemplate = Annotated[Name, AfterValidator(TemplateValidator(_OF_TABLE).check)]
"""A template whose result is the same for all of a table's events."""
RowTemplate = Annotated[Name, AfterValidator(TemplateValidator(("record", "op", *_OF_TABLE)).check)]
Limit = Annotated[int, Field(ge=1, le=100_000)]


class TableFacts:
    """What a template can know before any event has come."""

    def __init__(self, flow: Flow, pattern: str | None = None) -> None:
        self._flow = flow
        found = re.fullmatch(pattern or ".*", flow.destination, re.ASCII)
        self.is_match = found is not None
        groups = [found[0], *found.groups("")] if found else []
        self._variables = {"destination": flow.destination, "groups": groups}
        schema, _, table = flow.name.partition(".") if "." in flow.name else ("", "", flow.name)
        is_database = flow.table.connector in _NAMED_BY_DATABASE
        names = {"schema": schema, "table": table, "collection": table}
        names["db"] = schema if is_database else flow.context.database or ""
        self._source = {name: text for name, text in names.items() if text}

    def decide(self, source: str) -> bool:
        """Whether they are all that a template reads."""
        return not is_varying(source) and all(
            name != "record" and (name != "source" or keys[0] in self._source)
            for name, *keys in parse_template(source, STRICT).references
        )

    def render(self, source: str, *at: str) -> Any:
        """The template's value. It is None if the template fails, which is reported."""
        settings = {name: getattr(self._flow.context, name) for name in SETTINGS}
        variables = {**settings, **self._variables, "source": self._source}
        try:
            return to_value(parse_template(source, STRICT).render(variables))
        except Exception as error:
            failure = to_failure(error, source)
            self._flow.report(Code.TEMPLATE_FAILS, f"T{failure.message[1:]}", failure.fix, *at)
            return None

    def text(self, source: str, *at: str) -> str:
        value = self.render(source, *at)
        return "" if value is None else to_text(value)

    def glob(self, source: str, *at: str) -> str:
        """The template's text, with `*` for each part that an event decides."""
        if "{%" in source or "{#" in source:
            return "*"
        try:
            pieces = filter(None, EXPRESSION.split(source))
            glob = "".join(self.text(each, *at) if self.decide(each) else "*" for each in pieces)
        except ValueError:  # An expression holds `}}` itself.
            return "*"
        return glob if re.fullmatch(r"[\w.*-]*\*[\w.*-]*", glob, re.ASCII) else "*"

    def evaluation(self, source: str, image: str, *at: str) -> Evaluation:
        """Prepare to evaluate a template for each row. A column that is missing is an error."""
        flow, start = self._flow, len(self._flow.diagnostics)
        variables = {name: flow.code.literal(each) for name, each in self._variables.items()}
        evaluation = Evaluation(flow, source, *at, image=image, **variables)
        refuse_missing_columns(flow, start)
        return evaluation


def is_varying(source: str) -> bool:
    """Whether a template may give another result for the same row, later or in another event."""
    references = parse_template(source, STRICT).references
    is_random = re.search(r"\|\s*random\b", source) is not None
    return is_random or any(varies(".".join(each[:2])) for each in references)


def sample_texts_for(source: str) -> dict[str, str]:
    """For a preview: texts that a destination can hold, for the columns that a template reads."""
    references = parse_template(source, STRICT).references
    return {each[1]: "example" for each in references if each[0] == "record" and each[1:]}


def refuse_missing_columns(flow: Flow, start: int) -> None:
    """Make errors of the missing columns that have been reported since this many diagnostics."""
    for index, each in enumerate(flow.diagnostics[start:], start):
        # Events without a schema may leave out a column that is null.
        may_be_null = each.missing is not None and not flow.table.has_every_column
        if each.code is Code.MISSING_COLUMN and not may_be_null:
            flow.diagnostics[index] = replace(each, code=Code.BAD_ROUTE, missing=None)


def route_table(flow: Flow, destination: str, *at: str, **routing: Any) -> None:
    """Send all of the table's events to one destination."""
    if not (_LEGAL.fullmatch(destination) and len(destination) <= _LONGEST_TOPIC):
        message = f'"{destination}" cannot be the destination of {flow.subject}.'
        flow.report(Code.BAD_ROUTE, message, f"Use up to {_LONGEST_TOPIC} {_LEGAL_TEXT}.", *at)
    _set_destination(flow, destination, **routing)


def route_rows(flow: Flow, template: str, glob: str, limit: int, **routing: Any) -> None:
    """Check the destination that the code has put in `batch.targets` for each record."""
    if flow.context.is_for_mirror and is_varying(template):
        message = (
            "This depends on the time or on the event, so a mirror could not find a row again."
        )
        flow.report(Code.BAD_ROUTE, message, "Route by the row's columns alone.", "to")
    _set_destination(flow, glob, glob=glob, form=template, **routing)
    admit = _Admission(limit, flow.context.is_for_mirror).admit
    flow.code.line(f"batch = {flow.code.call(admit, 'batch', 'memory')}")


def _set_destination(flow: Flow, destination: str, **changes: Any) -> None:
    routing = flow.routing or Routing(flow.table.destination)
    flow.routing = replace(routing, **{"table": to_table_name(destination), **changes})
    flow.destination = destination
    flow.code.line(f"batch.destination = {flow.code.literal(destination)}")


@dataclass(frozen=True, slots=True)
class _Admission:
    limit: int
    is_for_mirror: bool

    def admit(self, batch: RecordBatch, memory: dict[object, Any]) -> RecordBatch:
        """Refuse an illegal destination, and one too many. Copy a truncate to each known one."""
        known: dict[str, str] = memory.setdefault(KNOWN, {})
        assert batch.targets is not None
        grown = dict(known)
        if TRUNCATE not in batch.ops:
            for destination in dict.fromkeys(batch.targets):
                self._add(destination, grown)
        else:
            pairs: list[tuple[int, str]] = []
            for index, (op, target) in enumerate(zip(batch.ops, batch.targets, strict=True)):
                if op != TRUNCATE:
                    pairs.append((index, self._add(target, grown)))
                elif self.is_for_mirror:  # It knows best which of its tables have such rows.
                    pairs.append((index, batch.destination))
                else:
                    pairs += ((index, each) for each in sorted(grown.values()))
            batch = batch.take([index for index, _ in pairs])
            batch.targets = [destination for _, destination in pairs]
        known.update(grown)
        return batch

    def _add(self, destination: object, known: dict[str, str]) -> str:
        longest = _LONGEST_TABLE if self.is_for_mirror else _LONGEST_TOPIC
        if not isinstance(destination, str):
            raise EventError(
                "`to` gives no destination: a value that it reads is null, or was not sent.",
                "Give null a name, as in {{ record.region or 'other' }}. For a value that was not"
                " sent, give the table REPLICA IDENTITY FULL, and say `replica_identity: full`"
                " on a source of saved events.",
            )
        if len(destination) > longest or not _LEGAL.fullmatch(destination):
            raise EventError(
                f"this row's destination is not up to {longest} {_LEGAL_TEXT}.",
                "Mend the text in `to`, as in {{ record.region | default('other', true)"
                " | regex_replace('[^A-Za-z0-9]', '_') }}.",
            )
        # Kafka takes dots and underscores for the same, and most databases ignore case.
        folded = to_table_name(destination.lower() if self.is_for_mirror else destination)
        if known.get(folded, destination) != destination:
            how = "case, or in dots" if self.is_for_mirror else "dots"
            raise EventError(
                f"this row's destination differs from another only in {how} and underscores.",
                "Make the two alike in `to`, with `| lower` or `| replace('.', '_')`.",
            )
        if folded not in known and len(known) >= self.limit:
            raise EventError(
                f"this row's destination would be one more than the table's {self.limit:,}.",
                "Route by a column with fewer values, or raise `max_destinations`.",
            )
        return known.setdefault(folded, destination)


def without_defaults(options: Mapping[str, Any], step: Any) -> dict[str, Any]:
    """For `import`: the options that differ from a step's defaults."""
    fields = step.model_fields
    return {n: each for n, each in options.items() if each not in (None, fields[n].default)}
