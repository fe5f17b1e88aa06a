"""Java: a Kafka Connect transform, run inside Debezium's engine."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import BY_TOPIC, CONNECT, DEBEZIUM, Equivalent, Predicate, Smt
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import ROUTING_STAGES, Example, Stage, Step, Transform
from rowtailor.diagnostics import Code, SpecPath, did_you_mean, to_path_text
from rowtailor.events.event import OPERATIONS, TOMBSTONE
from rowtailor.events.table import TableSchema
from rowtailor.options import (
    LocalPath,
    OneOrMore,
    OptionKind,
    Options,
    PropertyText,
    Secret,
)
from rowtailor.steps.keep import Keep


def _named(package: str, *names: str) -> frozenset[str]:
    return frozenset(package + name for name in names)


# These neither read nor change a row, so it does not matter which steps come before them.
_ROUTERS = _named(CONNECT, "RegexRouter", "TimestampRouter", "InsertHeader", "Filter")
_SCRIPTS = _named(DEBEZIUM, "Filter", "ContentBasedRouter")
_ON_KEY_OR_VALUE = (
    *("Cast", "ExtractField", "Flatten", "HeaderFrom", "HoistField", "InsertField", "MaskField"),
    *("ReplaceField", "SetSchemaMetadata", "TimestampConverter"),
)
_SHIPPED = frozenset().union(
    _ROUTERS,
    _SCRIPTS,
    _named(CONNECT, "DropHeaders", "ValueToKey"),
    *(_named(CONNECT + name, "$Key", "$Value") for name in _ON_KEY_OR_VALUE),
    _named(
        DEBEZIUM,
        *("ByLogicalTableRouter", "EnforceRecordSize", "ExtractChangedRecordState"),
        *("ExtractNewRecordState", "ExtractSchemaToNewRecord", "GeometryFormatTransformer"),
        *("HeaderToValue", "Neo4jCudConverter", "SchemaChangeEventFilter", "TimezoneConverter"),
        *("SwapGeometryCoordinates", "ToLogicalTopicRouter", "VectorToJsonConverter"),
        *("openlineage.OpenLineage", "outbox.EventRouter", "partitions.PartitionRouting"),
        "tracing.ActivateTracingSpan",
    ),
    _named(
        "io.debezium.connector.",
        "mongodb.transforms.ExtractNewDocumentState",
        "mongodb.transforms.outbox.MongoEventRouter",
        "mysql.transforms.ReadToInsertEvent",
        "postgresql.transforms.DecodeLogicalDecodingMessageContent",
        "postgresql.transforms.timescaledb.TimescaleDb",
        *("vitess.transforms.FilterTransactionTopicRecords", "vitess.transforms.RemoveField"),
        *("vitess.transforms.ReplaceFieldValue", "vitess.transforms.UseLocalVgtid"),
    ),
)
# 3.5.0 is the newest debezium-scripting that is published for Maven.
_SCRIPT_JARS = (
    "io.debezium:debezium-scripting:3.5.0.Final",
    "org.apache.groovy:groovy:4.0.28",
    "org.apache.groovy:groovy-jsr223:4.0.28",
)

ClassName = Annotated[str, Field(pattern=r"^[\w$]+(\.[\w$]+)*$"), OptionKind.CODE]
Coordinates = Annotated[str, Field(pattern=r"^\w[\w.-]*:\w[\w.-]*:\d[\w.-]*$")]
JavaOptions = dict[str, Annotated[PropertyText | Secret, Field(union_mode="left_to_right")]]


class JavaPredicate(Options):
    """A Kafka Connect predicate."""

    class_: ClassName = Field(alias="class")
    """The predicate's class."""
    options: JavaOptions = Field(default={})
    """Its configuration."""
    negate: bool = False
    """Transform the events for which it does not hold."""


class Java(Transform):
    """Runs a Kafka Connect transform, or a filter script, inside Debezium's engine.

    The engine comes before every other step, so Java steps are listed first, and only `run` can
    run them. What follows one is unknown to a preview or a check. See [Debezium](debezium.md).
    """

    stage: ClassVar[Stage] = Stage.ENGINE
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {
                "class": DEBEZIUM + "Filter",
                "options": {"language": "jsr223.groovy", "condition": "value.after?.qty > 9"},
            },
            row={"qty": 2},
            result=None,
        ),
    )

    type: Literal["Java"]
    class_: ClassName = Field(alias="class")
    """The transform's class."""
    options: JavaOptions = Field(default={})
    """Its configuration. A value may be `{env: NAME}` or `{file: path}`."""
    jars: OneOrMore[Annotated[Coordinates | LocalPath, Field(union_mode="left_to_right")]] = Field(
        default=[]
    )
    """Each jar that it needs, as a file or as Maven's `group:artifact:version`."""
    predicate: JavaPredicate | None = None
    """Which events it is given. The others pass unchanged."""

    @property
    def sees_rows(self) -> bool:
        is_own_predicate = self.predicate and not self.predicate.class_.startswith(CONNECT)
        return self.class_ not in _ROUTERS or bool(is_own_predicate)

    @property
    def withholds(self) -> bool:
        return self.sees_rows or self.class_.endswith(".Filter")

    @property
    def fits_anywhere(self) -> bool:
        """Whether the transform gives the same result before and after Rowtailor's own steps."""
        return self.class_ in _ROUTERS and (not self.predicate or self.predicate.class_ == BY_TOPIC)

    @property
    def class_path(self) -> list[str | Path]:
        return [*self.jars, *(_SCRIPT_JARS if self.class_ in _SCRIPTS else ())]

    @property
    def smt(self) -> Smt:
        when = self.predicate
        predicate = Predicate(when.class_, when.options, when.negate) if when else None
        return Smt(self.class_, self.options, predicate)

    def to_debezium(self, context: Context) -> Equivalent:
        jars = ", ".join(map(str, self.class_path))
        return Equivalent((self.smt,), f"Debezium needs {jars} installed." if jars else None)

    @classmethod
    def running(cls, smt: Smt) -> dict[str, Any]:
        """The options of the step that runs any transform as it is."""
        implied = replace(smt, options={}).truthful_options
        own = {name: text for name, text in smt.options.items() if implied.get(name) != text}
        options: dict[str, Any] = {"class": smt.class_name, "options": own}
        if when := smt.predicate:
            options["predicate"] = {
                "class": when.class_name,
                "options": dict(when.options),
                "negate": when.negate,
            }
        return options

    def compile(self, flow: Flow) -> None:
        if flow.table.is_transformed:
            self._compile_after_engine(flow)
            return
        message = f'"{self.class_}" runs in Java, so what it does cannot be checked.'
        flow.report(Code.CUSTOM_STEP, message, "Try it with `rowtailor run` on a test database.")
        if self.class_ not in _SHIPPED:
            fix = did_you_mean(self.class_, _SHIPPED - {self.class_}, "")
            fix = f"{fix} If it is your own, list its `jars`.".strip()
            message = f'Debezium 3.7 does not ship "{self.class_}".'
            flow.report(Code.CLASS_NOT_SHIPPED, message, fix, "class")
        if not flow.has_taps:
            flow.fail(
                "a Java step needs Debezium's engine, which saved events do not pass through.",
                "Use `rowtailor run` on the database, or take the step out.",
            )
        if self.sees_rows:
            _refuse_hidden_columns(flow)
            if self.class_ not in _SCRIPTS:
                flow.columns, flow.gone, flow.is_open = {}, {}, True
                flow.image_columns = flow.columns

    def _compile_after_engine(self, flow: Flow) -> None:
        if flow.table.row.wire != "struct":
            flow.image_type = flow.table.row
        if self.sees_rows:
            # The connector made the key, from columns that may have other names by now.
            flow.context = replace(flow.context, key_columns=None)


def _refuse_hidden_columns(flow: Flow) -> None:
    """Refuse a Java step that would see a hidden column. Masks apply after the engine, and the
    connector omits an excluded column only if it is not in the key."""
    masked = [name for name, column in flow.columns.items() if column.is_masked]
    in_key = [name for name in flow.gone if flow.table.key and name in flow.table.key.fields]
    for name in (*masked, *in_key):
        flow.report(
            Code.JAVA_POSITION,
            f'This step would see "{name}" of {flow.subject}, which `columns` hides after it.',
            "Exclude the column if it is in no key, or leave the table out of `tables` here.",
        )


def is_reshaped(steps: Iterable[Step], table: TableSchema) -> bool:
    """Whether these events have been through a Java step that may have changed their fields."""
    return table.is_transformed and any(
        isinstance(step, Java) and step.sees_rows and step.applies_to(table) for step in steps
    )


def _only_picks_operations(step: Step) -> bool:
    return isinstance(step, Keep) and not (step.rules or step.when)


def report_misplaced(flow: Flow, steps: Iterable[tuple[SpecPath, Step]]) -> None:
    """Refuse a Java step that is listed after a step whose result it would be meant to see."""
    first: str | None = None
    is_routed = False
    for path, step in steps:
        if not isinstance(step, Transform) or not step.applies_to(flow.table):
            continue
        if not isinstance(step, Java):
            is_routed |= step.stage in ROUTING_STAGES
            if first is None and not _only_picks_operations(step):
                first = f"{to_path_text(path)} ({step.type_name()})"
        elif first and (is_routed or not step.fits_anywhere):
            flow.path = path
            flow.report(
                Code.JAVA_POSITION,
                f"A Java step runs inside Debezium's engine, so it cannot come after {first}.",
                "List it first. If it needs that step's result, make that a Java step too:"
                " `rowtailor export` shows its class and options.",
            )


@dataclass(frozen=True, slots=True)
class EngineStep:
    """A Java step, as a source needs to know it."""

    path: SpecPath
    step: Java
    filters: tuple[Keep, ...]
    """Keep steps that are listed before it."""

    def operations_for(self, table: TableSchema) -> str:
        """The codes of the operations that it is given. A Keep step drops the others later."""
        names = set(OPERATIONS)
        for keep in self.filters:
            if keep.applies_to(table):
                names &= set(keep.operations or OPERATIONS)
        codes = "".join(sorted(OPERATIONS[name] for name in names))
        return codes + TOMBSTONE if "delete" in names else codes


def engine_steps(steps: Iterable[tuple[SpecPath, Step]]) -> Iterator[EngineStep]:
    filters: tuple[Keep, ...] = ()
    for path, step in steps:
        if isinstance(step, Java):
            yield EngineStep(path, step, filters)
        elif isinstance(step, Keep):
            filters += (step,)
