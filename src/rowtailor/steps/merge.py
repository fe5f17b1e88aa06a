"""Merge: several tables become one, as with Debezium's ByLogicalTableRouter."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rowtailor.compiler import kernels
from rowtailor.compiler.context import Context
from rowtailor.compiler.destinations import (
    Regex,
    TableFacts,
    TableTemplate,
    route_table,
    without_defaults,
)
from rowtailor.compiler.equivalent import DEBEZIUM, Equivalent, Properties, Smt
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.replacements import (
    from_java_regex,
    from_java_replacement,
    to_java,
    to_replacing_template,
)
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.diagnostics import Code
from rowtailor.events.table import TableSchema, Tag, to_destination
from rowtailor.events.types import FieldType
from rowtailor.options import Name

TAG = "tag"
"""In a derivation, `(TAG, value)` is Merge's field."""

_ROUTER = DEBEZIUM + "ByLogicalTableRouter"
# Debezium 3.6 gave the class a second name, with another default for the key's field.
_DEFAULT_FIELDS = {
    _ROUTER: "__dbz__physicalTableIdentifier",
    DEBEZIUM + "ToLogicalTopicRouter": "__dbz__sourceIdentifier",
}
_OPTIONS = (
    *("topic.regex", "topic.replacement", "key.enforce.uniqueness", "key.field.name"),
    *("key.field.regex", "key.field.replacement", "schema.name.adjustment.mode"),
    *("logical.table.cache.size", "logical.destination.cache.size"),
)
_WHOLE_DESTINATION = "{{ destination }}"
_CLASH_FIX = "Choose another `field`."


class Merge(Transform):
    """Makes one table of several, such as those of each tenant's schema.

    `field` tells their rows apart. It is added to the row and to the key, in both shapes. A
    truncate or a new snapshot of one table touches only that table's rows in a mirror. See
    [routing](routing.md).
    """

    stage: ClassVar[Stage] = Stage.MERGE
    has_full_lineage: ClassVar[bool] = True
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"into": "invoices", "field": "tenant"},
            row={"id": 7},
            result={"id": 7, "tenant": "public"},
            destination="shop.invoices",
        ),
    )

    type: Literal["Merge"]
    into: Name | None = Field(default=None, examples=["invoices"])
    """The one table's name. Its destination is `<name>.<into>`."""
    field: Name = "tenant"
    """The field that says which table a row is from."""
    value: TableTemplate = "{{ source.schema }}"
    """A template for it, which may read `source.schema`, `source.table`, `source.db` and
    `destination`. Each table needs a value of its own."""
    add_to: Literal["row_and_key", "key", "nothing"] = "row_and_key"
    """Where the field goes. Choose `nothing` only if no two tables have the same key."""
    to: TableTemplate | None = None
    """In place of `into`: a template for the whole destination."""
    pattern: Regex | None = None
    """As in Route."""
    keep_schema_name: bool = False
    """Whether a value's schema is still named for its table, and not for the destination."""

    @model_validator(mode="after")
    def _require_one_name(self) -> Self:
        if (self.into is None) == (self.to is None):
            raise ValueError("Merge needs either `into` or `to`.", "Write `into: invoices`.")
        return self

    def reads_rows(self, table: TableSchema) -> bool:
        return self.add_to == "row_and_key"

    def to_debezium(self, context: Context) -> Equivalent:
        to = self.to or to_destination(str(context.pipeline["name"]), self.into or "")
        regex, replacement = to_java(to, self.pattern, context)
        options: Properties = {"topic.regex": regex, "topic.replacement": replacement}
        if self.add_to == "nothing":
            return Equivalent((Smt(_ROUTER, options | {"key.enforce.uniqueness": "false"}),))
        options["key.field.name"] = self.field
        if self.value != _WHOLE_DESTINATION:
            pattern = self.pattern if "groups" in self.value else None
            regex, replacement = to_java(self.value, pattern, context)
            options |= {"key.field.regex": regex, "key.field.replacement": replacement}
        lacks = f'adding "{self.field}" to the row: it does what `add_to: key` does'
        return Equivalent((Smt(_ROUTER, options),), lacks=None if self.add_to == "key" else lacks)

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        texts = smt.texts(smt.class_name, *_OPTIONS) if smt.class_name in _DEFAULT_FIELDS else None
        options = {name: text.strip() for name, text in (texts or {}).items() if text.strip()}
        regex = from_java_regex(options["topic.regex"]) if "topic.regex" in options else None
        to = regex and from_java_replacement(options.get("topic.replacement", ""), regex)
        if not (regex and to):
            return None
        route = {"pattern": regex.pattern, "to": to}
        if options.get("key.enforce.uniqueness", "").lower() == "false":
            return route | {"add_to": "nothing"}
        value: str | None = _WHOLE_DESTINATION
        if key_regex := options.get("key.field.regex"):
            value = to_replacing_template(key_regex, options.get("key.field.replacement", ""))
        field = options.get("key.field.name", _DEFAULT_FIELDS[smt.class_name])
        tag = {"field": field, "value": value, "add_to": "key"}
        return without_defaults(route | tag, cls) if value else None

    def compile(self, flow: Flow) -> None:
        facts = TableFacts(flow, self.pattern)
        if not (facts.is_match and self._can_merge(flow, facts)):
            return
        tag = None if self.add_to == "nothing" else self._tag_of(flow, facts)
        if self.to:
            destination, named = facts.text(self.to, "to"), {}
        else:
            destination = to_destination(str(flow.context.pipeline["name"]), self.into or "")
            named = {"table": (self.into or "").split(".", 1)[-1]}
        at = "to" if self.to else "into"
        route_table(flow, destination, at, tag=tag, may_share=tag is None, **named)
        if tag:
            self._add_field(flow, tag)
        if flow.key and flow.key.name:
            flow.key = replace(flow.key, name=f"{destination}.Key")
        if flow.image_type.name and flow.image_type.wire == "struct" and not self.keep_schema_name:
            flow.image_type = replace(flow.image_type, name=f"{destination}.Value")
        if flow.envelope_type.name and not self.keep_schema_name:
            flow.envelope_type = replace(flow.envelope_type, name=f"{destination}.Envelope")

    def _can_merge(self, flow: Flow, facts: TableFacts) -> bool:
        templates = {"to": self.to, "value": None if self.add_to == "nothing" else self.value}
        unknown = [name for name, each in templates.items() if each and not facts.decide(each)]
        if flow.routing:
            problem = f"{flow.subject} is already merged.", "Give each Merge its own `tables`."
        elif unknown:
            problem = (
                f"`{unknown[0]}` must be the same for all events of {flow.subject}, and follow"
                " from that name.",
                "Make it of `source.schema`, `source.table` or `destination`.",
            )
        elif flow.context.is_for_mirror and self.add_to == "nothing":
            problem = "A mirror could not tell the tables' rows apart.", "Leave `add_to` out."
        else:
            return True
        flow.report(Code.BAD_ROUTE, *problem, *unknown[:1])
        return False

    def _tag_of(self, flow: Flow, facts: TableFacts) -> Tag:
        value = facts.render(self.value, "value")
        if type(value) not in (str, int) or value == "":
            message = f"This gives no text and no whole number for {flow.subject}."
            flow.report(Code.BAD_ROUTE, message, "Correct it, or the step's `tables`.", "value")
            value = ""
        return Tag(self.field, value, is_in_row=self.add_to == "row_and_key")

    def _add_field(self, flow: Flow, tag: Tag) -> None:
        type_ = FieldType("string" if isinstance(tag.value, str) else "int64", optional=False)
        shares_a_column = tag.is_in_row or flow.context.is_for_mirror
        if (flow.key and tag.field in flow.key.fields) or (
            shares_a_column and tag.field in flow.columns
        ):
            message = f'{flow.subject} already has a field "{tag.field}".'
            flow.report(Code.FIELD_CLASH, message, _CLASH_FIX, "field")
        if flow.key and flow.key.wire != "struct":
            message = f"The keys of {flow.subject} are single values, which cannot take a field."
            flow.report(Code.BAD_ROUTE, message, "Name the key's columns under `keys`.", "field")
        # Debezium's router leaves the other key of a key change, which is in a header, as it is.
        flow.change_keys(kernels.set_constant, tag.field, tag.value, in_headers=shares_a_column)
        flow.key = flow.key and flow.key.with_fields({**flow.key.fields, tag.field: type_})
        if not tag.is_in_row:
            return
        if flow.is_open:
            has_it = flow.code.call(kernels.has_field, "batch.after", flow.code.literal(tag.field))
            with flow.code.block(f"if {has_it}"):
                flow.fail(f'{flow.subject} already has a field "{tag.field}".', _CLASH_FIX)
        flow.change_images(kernels.set_constant, tag.field, tag.value)
        flow.columns[tag.field] = Column(type_).derived_by(TAG, tag.value)
        flow.gone.pop(tag.field, None)
