"""The spec's model."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from pydantic import AfterValidator, Field, PrivateAttr

from rowtailor.capture.source import SourceOptions
from rowtailor.compiler.step import Hiding, Step, Transform
from rowtailor.connectors.sink import SinkOptions
from rowtailor.connectors.state.options import StateOptions
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.diagnostics import Diagnostic, RowtailorError, SpecPath, did_you_mean
from rowtailor.events.table import TableSchema, is_table_match
from rowtailor.options import (
    DataName,
    Name,
    OneOrMore,
    OptionKind,
    Options,
    YamlValue,
)
from rowtailor.spec.document import SourceMap
from rowtailor.spec.environments import require_overlay
from rowtailor.spec.examples import SpecTest
from rowtailor.spec.registry import SINKS, SOURCES, TRANSFORMS
from rowtailor.spec.sinks import SCOPED_SINKS, SinkScope, without_scope
from rowtailor.steps.columns import Columns
from rowtailor.steps.imitation import Habit
from rowtailor.steps.values import Values

SPEC_VERSION = 1


def _one_of(models: tuple[type[Options], ...]) -> Any:
    return Annotated[Union[models], Field(discriminator="type")]  # noqa: UP007


if TYPE_CHECKING:
    AnySource = SourceOptions
    AnyTransform = Transform
    AnySink = SinkOptions
    AnyScopedSink = SinkScope
else:
    AnySource, AnyTransform, AnySink = map(_one_of, (SOURCES, TRANSFORMS, SINKS))
    AnyScopedSink = _one_of(SCOPED_SINKS)


def _require_known_version(version: int) -> int:
    if version != SPEC_VERSION:
        raise ValueError(
            f"This Rowtailor does not know version {version} of the spec.",
            f"Write `version: {SPEC_VERSION}`, or upgrade Rowtailor.",
        )
    return version


def _require_label(label: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,49}", label, flags=re.ASCII):
        raise ValueError(
            f"\"{label}\" cannot be part of a destination, a slot's name and a folder's name.",
            "Use up to 50 ASCII letters, digits, dots, dashes and underscores.",
        )
    return label


Label = Annotated[str, AfterValidator(_require_label), OptionKind.DATA]
Overlay = Annotated[dict[str, Any] | None, AfterValidator(require_overlay)]


class Spec(Options):
    """A pipeline: where its events come from, how they are shaped, and where they go."""

    version: Annotated[int, AfterValidator(_require_known_version)] = SPEC_VERSION
    """The version of the spec's format."""
    name: Label
    """Destinations are `<name>.<schema>.<table>`."""
    environment: Label | None = None
    """Picks from `environments`, and keeps the state of one spec's deployments apart."""
    environments: Annotated[dict[Label, Overlay], OptionKind.DATA] = Field(default={})
    """For each environment, what is laid over the rest of the spec. Maps merge, lists replace."""
    source: AnySource | None = None
    state: StateOptions | None = None
    """A PostgreSQL database for the position and all other state, in place of a directory."""
    columns: Columns = Field(default_factory=Columns)
    values: Values = Field(default_factory=Values)
    keys: dict[DataName, Annotated[OneOrMore[Name], Field(min_length=1)]] = Field(default={})
    """The message key's columns, by table. Globs work, and the first entry that fits counts."""
    config: Annotated[dict[str, YamlValue], OptionKind.DATA] = Field(default={})
    """Values for templates."""
    transforms: list[AnyTransform] = Field(default=[])
    on_drift: Literal["stop", "warn"] = "stop"
    """What a run does when a change to a table's schema breaks a step."""
    like_debezium: list[Habit] = Field(default=[])
    """Habits of Debezium to keep for its consumers. A mirror gets the true values all the same."""
    on_error: Literal["stop", "dead_letter"] = "stop"
    """What a run does with an event that a step or the sink cannot handle."""
    sink: AnySink = Field(default_factory=lambda: StdoutOptions(type="stdout"))
    sinks: dict[Label, AnyScopedSink] = Field(default={}, min_length=1)
    """Several sinks by name, in place of `sink`. They share the source and its position."""
    tests: list[SpecTest] = Field(default=[])
    """Examples, which `rowtailor test` runs."""

    _source_map: SourceMap = PrivateAttr(default_factory=SourceMap)
    _sink_tables: Sequence[str] | None = PrivateAttr(default=None)

    @property
    def source_map(self) -> SourceMap:
        return self._source_map

    @property
    def sink_name(self) -> str | None:
        """Which of several sinks this is the spec of. See `for_each_sink`."""
        return self._source_map.sink

    @property
    def sink_tables(self) -> Sequence[str] | None:
        return self._sink_tables

    def for_each_sink(self) -> list["Spec"]:
        """For each sink, the spec as if that were its only `sink`."""
        return list(map(self._for_sink, self.sinks)) or [self]

    def narrowed_to(self, name: str | None) -> "Spec":
        """The spec of the sink that `--sink` names, or without one the whole spec."""
        if name is not None and name not in self.sinks:
            fix = did_you_mean(name, self.sinks, "Name an entry of `sinks`.")
            raise RowtailorError(f'{self.name} has no sink "{name}".', fix)
        return self if name is None else self._for_sink(name)

    def for_one_sink(self, name: str | None) -> "Spec":
        spec, *others = self.narrowed_to(name).for_each_sink()
        if others:
            fix = f"Choose one with --sink: {', '.join(self.sinks)}."
            raise RowtailorError(f"{self.name} has several sinks.", fix)
        return spec

    def _for_sink(self, name: str) -> "Spec":
        sink = self.sinks[name]
        sections = {"values": sink.values, "transforms": sink.transforms}
        own = {key: section for key, section in sections.items() if section is not None}
        spec = self.model_copy(update={**own, "sink": without_scope(sink), "sinks": {}})
        spec._source_map = replace(self._source_map, sink=name, sinks_own=frozenset(own))
        spec._sink_tables = None if sink.tables == ["*"] else sink.tables
        return spec

    def delivers(self, table: TableSchema) -> bool:
        """Whether the sink gets this captured table."""
        return self._sink_tables is None or any(map(table.matches, self._sink_tables))

    @property
    def pipeline_facts(self) -> dict[str, str | None]:
        """What templates see as `pipeline`."""
        return {"name": self.name, "environment": self.environment}

    def steps(self) -> Iterator[tuple[SpecPath, Step]]:
        """The steps in the order listed, each with its path in the spec."""
        yield ("columns",), self.columns
        yield ("values",), self.values
        for index, step in enumerate(self.transforms):
            yield ("transforms", index), self.sink.with_defaults(step)

    def hiding_in(self, table: TableSchema | str) -> Callable[[str], Hiding]:
        """A function that tells how far the spec hides each column of a table, by its name."""
        if self.sinks:
            by_sink = [each.hiding_in(table) for each in self.for_each_sink()]
            return lambda name: max(hiding(name) for hiding in by_sink)
        steps = [self.columns, *(step for step in self.transforms if _applies(step, table))]
        by_step = [(step.hiding_in(table), step.name_after) for step in steps]
        if not any(step.withholds for step in self.transforms):
            return by_step[0][0]

        def hiding(name: str) -> Hiding:
            most = Hiding.NONE
            for hiding_by_step, name_after in by_step:
                most, name = max(most, hiding_by_step(name)), name_after(name)
            return most

        return hiding

    def names_of(self, table: str, column: str) -> list[str]:
        """Each name that a column has on its way through the steps."""
        names = [column]
        for step in (each for each in self.transforms if _applies(each, table)):
            names.append(step.name_after(names[-1]))
        return names

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        return self._source_map.locate(diagnostic)


def _applies(step: Transform, table: TableSchema | str) -> bool:
    if isinstance(table, str):
        return any(is_table_match(table, pattern) for pattern in step.tables)
    return step.applies_to(table)
